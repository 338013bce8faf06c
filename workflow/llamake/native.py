"""Compiles a unit of engine/ once, through the store, and loads it with cffi."""

import os
import platform
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from llamake.errors import LlamakeError
from llamake.locations import ENGINE_DIR
from llamake.machine import COMPILER_REMEDY, find_compiler, usable_cores
from llamake.store.code import code_digests, engine_digests, tool_versions
from llamake.store.records import Recipe
from llamake.store.store import Entry, Staging, Store

__all__ = ["BASE_FLAGS", "ENGINE_DIR", "Unit", "load", "obtain", "recipe"]

BASE_FLAGS = ("-std=c11", "-O2", "-fPIC", "-pthread", "-Wall", "-Wextra")
LIBRARY, BINDINGS = "library", "bindings"


class Unit(NamedTuple):
    name: str
    header: str  # what Python may call
    sources: tuple[str, ...]  # patterns under engine/ that cover every .c and .h file
    flags: tuple[str, ...] = ()

    def files(self) -> list[Path]:
        patterns = (self.header, *self.sources)
        return sorted({file for pattern in patterns for file in ENGINE_DIR.glob(pattern)})


def recipe(unit: Unit, store: Store) -> Recipe:
    program, *arguments = find_compiler()
    return Recipe(
        step=f"compile {unit.name}",
        code=code_digests(__name__) | engine_digests((unit.header, *unit.sources)),
        inputs={"compiler": store.memo.digest(Path(program))},
        parameters={
            "flags": [*arguments, *unit.flags],
            "platform": [platform.system(), platform.machine(), *platform.libc_ver()],
        },
        tools=tool_versions("cffi"),
    )


def _run_compiler(arguments: list[str]) -> None:
    import subprocess

    command = [*find_compiler(), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise LlamakeError(f"{command[0]} failed:\n{done.stderr[-4000:]}\n{COMPILER_REMEDY}")


def _write_bindings(unit: Unit, path: Path) -> None:
    """Parse the header now, so that loading needs no C parser."""
    from cffi import FFI
    from cffi.recompiler import make_py_source

    header = (ENGINE_DIR / unit.header).read_text(encoding="utf-8")
    ffi = FFI()
    ffi.cdef(re.sub(r"(?m)^#(?!define \w+ \d).*$", "", header))
    make_py_source(ffi, unit.name, str(path))


def compile_unit(unit: Unit, staging: Staging) -> None:
    from concurrent.futures import ThreadPoolExecutor

    flags = [*BASE_FLAGS, *unit.flags]
    sources = [file for file in unit.files() if file.suffix == ".c"]
    objects = [str(staging.folder / f"{index}.o") for index in range(len(sources))]
    commands = [
        [*flags, f"-I{ENGINE_DIR}", "-pipe", "-c", str(source), "-o", target]
        for source, target in zip(sources, objects, strict=True)
    ]
    with ThreadPoolExecutor(usable_cores()) as pool:
        compiled = pool.map(_run_compiler, commands)
        _write_bindings(unit, staging.output(BINDINGS))
        list(compiled)
    _run_compiler([*flags, "-shared", *objects, "-lm", "-o", str(staging.output(LIBRARY))])


def obtain(unit: Unit, store: Store) -> Entry:
    # Machine code is never taken from a remote cache.
    return store.obtain(recipe(unit, store), lambda out: compile_unit(unit, out), shared=False)


@cache
def load(unit: Unit) -> tuple[Any, Any]:
    """The unit's cffi handle and library."""
    store = Store()
    store.lease()
    entry = obtain(unit, store)
    bindings: dict[str, Any] = {}
    exec(entry.path(BINDINGS).read_bytes(), bindings)
    return bindings["ffi"], bindings["ffi"].dlopen(os.fspath(entry.path(LIBRARY)))
