import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, and the tests that send it would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """Keeps tests out of the user's store, and compiles the C libraries once for all of them."""
    cache = os.environ.get("LLAMAKE_TEST_CACHE") or tmp_path_factory.mktemp("store")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLAMAKE_CACHE", str(cache))
        patch.delenv("LLAMAKE_REMOTE_CACHE", raising=False)
        yield Path(cache)


@pytest.fixture(scope="session")
def data():
    """The folder of real third-party files."""
    folder = os.environ.get("LLAMAKE_TEST_DATA")
    if not folder:
        pytest.skip("LLAMAKE_TEST_DATA does not name the folder of third-party files")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def program():
    """Finds an outside program on PATH. Its absence skips a test, except in CI."""

    def find(name):
        found = shutil.which(name)
        if not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH")
        return found

    return find


@pytest.fixture(scope="session")
def smollm2():
    """The real checkpoints' folders by variant, for tests marked `real`."""
    from huggingface_hub import snapshot_download

    revisions = {
        "plain": ("SmolLM2-135M", "93efa2f097d58c2a74874c7e644dbc9b0cee75a2"),
        "instruct": ("SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"),
    }
    files = ["*config.json", "model.safetensors", "tokenizer.json", "special_tokens_map.json"]
    return {
        variant: Path(
            snapshot_download(f"HuggingFaceTB/{name}", revision=revision, allow_patterns=files)
        )
        for variant, (name, revision) in revisions.items()
    }
