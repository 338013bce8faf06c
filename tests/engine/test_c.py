"""The C tests: natively under the sanitizers, and on 64-bit Arm under qemu."""

import pytest

from llamake.machine import find_compiler
from llamake.runtime.core import instruction_sets
from tests.engine.toolchain import Toolchain, run


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    flags = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    return Toolchain(tmp_path_factory.mktemp("sanitized"), find_compiler(), *flags)


@pytest.mark.parametrize("name", ["kernels", "forward"])
def test_under_sanitizers(sanitized, name):
    assert run(sanitized.link(name)).split() == instruction_sets()[0]


@pytest.mark.parametrize("name", ["kernels", "forward"])
def test_on_arm(arm, program, name):
    checked = run(program("qemu-aarch64"), "-cpu", "neoverse-n1", arm.link(name))
    assert checked.split() == ["plain", "neon", "neon-dot"]
