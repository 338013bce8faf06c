"""Finds a known commit's files in the hub client's cache, and mends them if they are not whole."""

from collections.abc import Mapping
from pathlib import Path

from huggingface_hub import constants

from llamake.errors import LlamakeError
from llamake.store.digests import DigestMemo


def repository_folder(repo: str) -> Path:
    # The documented layout. The client's function for it takes a quarter of a second to import.
    return Path(constants.HF_HUB_CACHE) / "--".join(["models", *repo.split("/")])


def snapshot_folder(repo: str, commit: str) -> Path:
    return repository_folder(repo) / "snapshots" / commit


def intact_snapshot(repo: str, commit: str, digests: Mapping[str, str], memo: DigestMemo) -> Path:
    folder = snapshot_folder(repo, commit)

    def unsound() -> list[str]:
        files = {name: folder / name for name in digests}
        return [
            n for n, file in files.items() if not file.exists() or memo.digest(file) != digests[n]
        ]

    if wanted := unsound():
        from llamake.sources.hub import download_files

        download_files(repo, commit, wanted)
        if damaged := unsound():
            raise LlamakeError(
                f"{folder / damaged[0]} differs from the file that {repo} had at this commit. "
                f"Delete {(folder / damaged[0]).resolve()} to have it downloaded again."
            )
    return folder
