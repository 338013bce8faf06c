import subprocess
from pathlib import Path

import pytest

from llamake.machine import find_compiler


@pytest.fixture(scope="session")
def compile_runtimes(tmp_path_factory):
    """Makes a folder that holds stand-ins for the libraries of CANN and CUDA."""

    def build(*flags):
        folder = tmp_path_factory.mktemp("runtimes")
        source, library = Path(__file__).with_name("runtimes.c"), folder / "libascendcl.so"
        options = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o", library]
        subprocess.run([*find_compiler(), *options, source, *flags], check=True)
        (folder / "libcuda.so.1").symlink_to(library)
        return folder

    return build


@pytest.fixture(scope="session")
def runtimes_folder(compile_runtimes):
    return compile_runtimes()


@pytest.fixture
def stand_in(runtimes_folder, monkeypatch):
    """Puts the stand-ins on the library path, with the behaviour that the keywords choose."""

    def install(**settings):
        for name, value in ({"LD_LIBRARY_PATH": runtimes_folder} | settings).items():
            monkeypatch.setenv(name, str(value))

    return install
