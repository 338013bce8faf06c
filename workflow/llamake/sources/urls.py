"""Files named by URL and SHA-256, kept as objects of the store."""

import os
import shutil
import string
from collections.abc import Mapping
from pathlib import Path

from llamake.errors import LlamakeError
from llamake.files import write_link
from llamake.store.records import Recipe
from llamake.store.store import Staging, Store


class _Address(string.Template):
    """Only ${NAME} is a variable: a bare $ is part of many signed links."""

    pattern = r"\$\{(?P<braced>\w+)\}|(?P<named>(?!))|(?P<escaped>(?!))|(?P<invalid>(?!))"  # type: ignore[assignment]


def address_variable(sha256: str) -> str:
    """Addresses reach jobs through the environment, so that no file or command line holds one."""
    return f"LLAMAKE_URL_{sha256}"


def _address(name: str, sha256: str) -> str:
    try:
        return _Address(os.environ[address_variable(sha256)]).substitute(os.environ)
    except KeyError as missing:
        raise LlamakeError(
            f"The url of {name} uses ${{{missing.args[0]}}}, which is not set. Export it."
        ) from None


def obtain(store: Store, name: str, sha256: str) -> Path:
    recipe = Recipe("download", {}, {"sha256": sha256}, {}, {})

    def build(staging: Staging) -> None:
        from llamake.sources.download import download

        partial = store.writable.downloads / recipe.key
        download(_address(name, sha256), partial, sha256, name)
        partial.replace(staging.output("file"))

    return store.obtain(recipe, build, shared=False).path("file")


def download_files(store: Store, sha256s: Mapping[str, str], parent: Path) -> Path:
    """A folder under `parent` that holds exactly these files, as links into the store."""
    folder = parent / Recipe("folder", {}, sha256s, {}, {}).key[:12]
    for name, sha256 in sha256s.items():
        write_link(folder / name, obtain(store, name, sha256))
    for outdated in set(parent.iterdir()) - {folder}:
        shutil.rmtree(outdated, ignore_errors=True)
    return folder
