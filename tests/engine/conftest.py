import pytest

from tests.engine.toolchain import Toolchain


@pytest.fixture(scope="session")
def arm(tmp_path_factory, program):
    return Toolchain(tmp_path_factory.mktemp("arm"), [program("aarch64-linux-gnu-gcc")], "-static")
