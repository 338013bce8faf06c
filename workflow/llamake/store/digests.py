"""BLAKE3 digests of files, remembered for as long as a file is untouched."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from blake3 import blake3

from llamake.errors import LlamakeError
from llamake.files import write_file

CHUNK_BYTES = 4 << 20


def digest_bytes(content: bytes) -> str:
    return blake3(content).hexdigest()


def hash_file(path: Path) -> str:
    # Reads instead of mapping: mapped pages count as RSS, and a truncation would be a SIGBUS.
    hasher = blake3(max_threads=blake3.AUTO if path.stat().st_size > 1 << 30 else 1)
    with path.open("rb", buffering=0) as file:
        buffer = memoryview(bytearray(CHUNK_BYTES))
        while count := file.readinto(buffer):
            hasher.update(buffer[:count])
    return hasher.hexdigest()


def signature(path: Path) -> str:
    """Changes whenever the content does: programs can set a file's mtime, but not its ctime."""
    stat = path.stat()
    return f"{stat.st_dev}-{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def _has_settled(stat: os.stat_result) -> bool:
    """Whether a write from now on would get another timestamp than the file has."""
    tick_ns = 20_000_000 if stat.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    return time.time_ns() - stat.st_ctime_ns > tick_ns


class DigestMemo:
    """One small file per inode. Reads from all `folders`, and writes to the first."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = folders

    def recall(self, path: Path) -> str | None:
        current = signature(path)
        for folder in self.folders:
            with suppress(OSError, ValueError):
                remembered, digest, _ = (folder / current.split()[0]).read_bytes().split(b"\n", 2)
                if remembered == current.encode() and len(bytes.fromhex(digest.decode())) == 32:
                    return digest.decode()
        return None

    def remember(self, path: Path, current: str, digest: str) -> None:
        # The path lets garbage collection tell when the note has outlived its file.
        note = f"{current}\n{digest}\n".encode() + os.fsencode(path.absolute())
        with suppress(OSError):
            write_file(self.folders[0] / current.split()[0], note)

    def digest(self, path: Path) -> str:
        if known := self.recall(path):
            return known
        settled, before = _has_settled(path.stat()), signature(path)
        digest = hash_file(path)
        if signature(path) != before:
            raise LlamakeError(f"{path} changed while it was read. Run again once it is complete.")
        if settled:
            self.remember(path, before, digest)
        return digest

    def outdated_notes(self) -> list[Path]:
        def is_current(note: Path) -> bool:
            with suppress(OSError, ValueError):
                remembered, _, path = note.read_bytes().split(b"\n", 2)
                return remembered == signature(Path(os.fsdecode(path))).encode()
            return False

        return [note for note in self.folders[0].glob("[!.]*") if not is_current(note)]
