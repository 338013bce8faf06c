"""Writing files whole or not at all, and reading JSON."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from llamake.errors import LlamakeError

PARTIAL_PATTERN = ".*.????????.partial"  # the temporary names below


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Yield an unused name beside `path`, and rename it over `path` if the block succeeds."""
    temporary = path.with_name(f".{path.name[:60]}.{os.urandom(4).hex()}.partial")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_output(path) as temporary:
        temporary.write_bytes(content)


def write_link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_output(path) as temporary:
        temporary.symlink_to(target)


def json_bytes(value: object) -> bytes:
    return (json.dumps(value, indent=2, sort_keys=True) + "\n").encode()


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise LlamakeError(f"{path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise LlamakeError(f"{path} is not valid JSON ({error}). Mend or replace it.") from error


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
