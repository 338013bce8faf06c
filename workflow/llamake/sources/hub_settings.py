"""A few small files of a hub repository, without its weights."""

from collections.abc import Callable, Collection
from pathlib import Path

from llamake.errors import HubUnreachable
from llamake.sources import hub


def download_chosen(
    repo: str, revision: str | None, choose: Callable[[Collection[str]], list[str]]
) -> Path:
    """The snapshot's folder, holding the files that `choose` picks from the listing."""
    try:
        commit, names = hub.list_files(repo, revision)
    except HubUnreachable:
        commit, names = hub.list_downloaded_files(repo, revision)
    return hub.download_files(repo, commit, choose(names))
