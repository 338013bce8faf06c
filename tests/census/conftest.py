import pytest

from llamake.census.cached import take_census
from llamake.census.entry import Entry, Subject
from llamake.store.store import Store
from tests.census.small_models import SMALL


@pytest.fixture(scope="session")
def census_file(session_cache):
    """A census of small models that between them call most kinds of operator."""
    subjects = [
        Subject(name, Entry(SMALL[name]), "a test") for name in ("llama", "gpt2", "mixtral")
    ]
    files = take_census(Store(), subjects, {"absent": "no such model"}, workers=2)
    return files.path("operators.json")
