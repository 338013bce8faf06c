"""The parts of a recipe that describe software: our code, and the installed libraries."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from llamake.locations import ENGINE_DIR, PACKAGE_DIR
from llamake.store.digests import digest_bytes

# Modules that move or report bytes but cannot change them. Editing these rebuilds nothing.
PLUMBING = re.compile(
    r"llamake\.(store|errors|progress|machine|locations|sources|pipeline\.(job|variant))\b"
)
# A pattern and not `ast`, which would take longer than the rest of a cache hit.
IMPORT = re.compile(r"(?:from (llamake[\w.]*) import (\([^)]*\)|.*)|import (llamake[\w.]*))")


def _module_file(module: str) -> Path | None:
    stem = PACKAGE_DIR.joinpath(*module.split(".")[1:])
    return next((f for f in (stem.with_suffix(".py"), stem / "__init__.py") if f.is_file()), None)


@cache
def _is_package(module: str) -> bool:
    return PACKAGE_DIR.joinpath(*module.split(".")[1:]).is_dir()


def _imported_names(source: str) -> Iterator[str]:
    for package, names, module in IMPORT.findall(source):
        yield package or module
        if package and _is_package(package):
            yield from (f"{package}.{name}" for name in re.findall(r"\w+", names))


@cache
def _scan(module: str) -> tuple[str, str, set[str]] | None:
    """A module's file name, its digest and what it may import; None for other names."""
    # The top package only offers the public API, which no step calls.
    if module == "llamake" or PLUMBING.match(module) or not (file := _module_file(module)):
        return None
    source = file.read_bytes()
    imports = {module.rpartition(".")[0], *_imported_names(source.decode())}
    return str(file).removeprefix(f"{PACKAGE_DIR}/"), digest_bytes(source), imports


def code_digests(*modules: str) -> dict[str, str]:
    """Digests, by file name, of these modules and all that they import from llamake."""
    digests, seen, pending = {}, set(), set(modules)
    while pending:
        seen.add(module := pending.pop())
        if scanned := _scan(module):
            name, digests[name], imports = scanned
            pending |= imports - seen
    return digests


def engine_digests(patterns: Iterable[str]) -> dict[str, str]:
    files = {file for pattern in patterns for file in ENGINE_DIR.glob(pattern)}
    return {f"engine/{f.relative_to(ENGINE_DIR)}": digest_bytes(f.read_bytes()) for f in files}


@cache
def _installed_versions() -> dict[str, str]:
    # Read off folder names, since importing importlib.metadata would double a cache hit's time.
    folders = [folder for folder in reversed(sys.path) if folder and Path(folder).is_dir()]
    names = (name for folder in folders for name in os.listdir(folder))  # noqa: PTH208
    found = (re.fullmatch(r"([^-]+)-([^-]+).*\.(?:dist|egg)-info", name) for name in names)
    return {match[1].lower(): match[2] for match in found if match}


def tool_versions(*names: str) -> dict[str, str]:
    return {name: _installed_versions().get(name, "absent") for name in names}
