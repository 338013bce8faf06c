from functools import cache

import pytest

from tests.support.checkpoints import FAMILIES, write_hf
from tests.support.peers import LlamaCpp


@pytest.fixture(scope="session")
def family_folder(tmp_path_factory):
    """A family's Hugging Face checkpoint. Tests only read it."""
    return cache(lambda name: write_hf(tmp_path_factory.mktemp(name), FAMILIES[name]))


@pytest.fixture(scope="session")
def llama_cpp(program):
    return LlamaCpp(program)
