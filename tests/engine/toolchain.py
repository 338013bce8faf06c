"""Builds the core into test programs, for this processor or another."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from llamake.native import BASE_FLAGS, ENGINE_DIR
from llamake.runtime.unit import CORE, FLAGS

C_TESTS = Path(__file__).parent / "c"


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Toolchain:
    """Compiles all of the core once, with its real flags and warnings as errors."""

    def __init__(self, folder, compiler, *flags):
        self.folder = folder
        self.command = [*compiler, *BASE_FLAGS, *FLAGS, "-Werror", f"-I{ENGINE_DIR}", *flags]
        sources = [file for file in CORE.files() if file.suffix == ".c"]
        with ThreadPoolExecutor(4) as pool:
            self.objects = list(pool.map(self._compile, sources))

    def _compile(self, source):
        target = self.folder / f"{source.stem}.o"
        run(*self.command, "-c", source, "-o", target)
        return target

    def link(self, name, *flags):
        target = self.folder / name
        run(*self.command, *flags, C_TESTS / f"{name}.c", *self.objects, "-lm", "-o", target)
        return target
