from functools import cache

import pytest

from llamake.runtime.core import instruction_sets
from tests.engine.models import SPECS
from tests.engine.toolchain import Toolchain
from tests.support.checkpoints import write_hf
from tests.support.exports import exported


@pytest.fixture(scope="session")
def arm(tmp_path_factory, program):
    return Toolchain(tmp_path_factory.mktemp("arm"), [program("aarch64-linux-gnu-gcc")], "-static")


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """Exports a Spec once. Its Hugging Face folder is `source`, beside the file."""

    @cache
    def source(name):
        return write_hf(tmp_path_factory.mktemp(name) / "source", SPECS[name])

    @cache
    def make(name, export):
        return exported(source(name), export, source(name).parent)

    return make


@pytest.fixture
def each_instruction_set(monkeypatch):
    """Iterating over it puts each of this processor's instruction sets in use."""

    def switch():
        for name in instruction_sets()[0]:
            monkeypatch.setenv("LLAMAKE_ISA", name)
            yield name

    return switch()
