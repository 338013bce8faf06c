"""Checkpoints on the Hugging Face hub, kept in the hub client's own cache."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers, disable_progress_bars

from llamake.checkpoint.files import HF_CONFIG, is_meta_layout, is_weight_file, wanted_files
from llamake.checkpoint.huggingface import read_architecture
from llamake.errors import HubUnreachable, LlamakeError
from llamake.progress import say
from llamake.sources.hub_cache import repository_folder, snapshot_folder
from llamake.store import locks

TIMEOUT_SECONDS = 10
SIGN_IN = "sign in with `hf auth login`, or set HF_TOKEN"


def _unreachable(repo: str) -> HubUnreachable:
    cause = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else "the hub cannot be reached"
    return HubUnreachable(
        f"{repo} is not all on this machine, and {cause}. Go online once, or give a `path` instead."
    )


@contextmanager
def _explained(repo: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError:
        raise LlamakeError(
            f"{repo} is gated. Accept its terms at https://huggingface.co/{repo}, then {SIGN_IN}."
        ) from None
    except errors.RepositoryNotFoundError:
        raise LlamakeError(
            f"{repo} was not found on the hub. Check the name; if it is private, {SIGN_IN}."
        ) from None
    except errors.RevisionNotFoundError:
        raise LlamakeError(f"{repo} has no revision {revision!r}. Check `revision`.") from None
    except errors.HFValidationError:
        raise LlamakeError(f"{repo!r} is not a hub name, which reads owner/model.") from None
    except (errors.HTTPError, ConnectionError, errors.LocalEntryNotFoundError) as error:
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        if status in (401, 403, 404):
            raise LlamakeError(
                f"{repo} was not found on the hub, or is closed to you (HTTP {status}). "
                f"Check the name and the revision; if it is gated or private, {SIGN_IN}."
            ) from None
        raise _unreachable(repo) from None


@cache
def list_files(repo: str, revision: str | None) -> tuple[str, list[str]]:
    """The commit that `revision` names now, and its files."""
    with _explained(repo, revision):
        info = hub.model_info(repo, revision=revision, timeout=TIMEOUT_SECONDS)
    return str(info.sha), [sibling.rfilename for sibling in info.siblings or ()]


def list_downloaded_files(repo: str, revision: str | None) -> tuple[str, list[str]]:
    """`list_files` from what an earlier download left, for use without a network."""
    reference = repository_folder(repo) / "refs" / (revision or "main")
    commit = reference.read_text().strip() if reference.is_file() else revision
    if not commit or not (folder := snapshot_folder(repo, commit)).is_dir():
        raise _unreachable(repo)
    say(f"{repo}: offline, so using the files that were downloaded before")
    return commit, [file.name for file in folder.iterdir() if file.exists()]


def _download_resumably(repo: str, commit: str, name: str) -> None:
    """Put a file where the hub's client will find it. Its own download restarts after a kill."""
    from llamake.sources.download import download

    url = hub.hf_hub_url(repo, name, revision=commit)
    etag = hub.get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS).etag or ""
    if not re.fullmatch("[0-9a-f]{64}", etag):  # only a large file's tag is its SHA-256
        return
    blob = repository_folder(repo) / "blobs" / etag
    partial = blob.with_suffix(".llamake.incomplete")
    with locks.locked(blob.parents[2] / ".locks" / blob.parents[1].name / f"{etag}.lock"):
        if not blob.exists():
            download(url, partial, etag, f"{repo}/{name}", build_hf_headers())
            partial.replace(blob)


def download_files(repo: str, commit: str, names: Iterable[str]) -> Path:
    folder = snapshot_folder(repo, commit)
    disable_progress_bars()  # those of parallel jobs would overwrite each other
    for name in names:
        if not (folder / name).exists():
            with _explained(repo, commit):
                if is_weight_file(name):
                    say(f"download {repo}/{name}")
                    _download_resumably(repo, commit, name)
                hub.hf_hub_download(repo, name, revision=commit)
    return folder


def download_settings(repo: str, commit: str, names: Iterable[str]) -> list[str]:
    """Download all but the weights, refuse an unsupported model, and return the files wanted."""
    wanted = wanted_files(names)
    if not any(map(is_weight_file, wanted)):
        raise LlamakeError(f"{repo} holds no safetensors, pytorch_model.bin or Meta weights.")
    folder = download_files(repo, commit, (name for name in wanted if not is_weight_file(name)))
    if HF_CONFIG in wanted and not is_meta_layout(wanted):
        read_architecture(folder)
    return wanted


def _reachable_files(repo: str, revision: str | None) -> tuple[str, list[str]]:
    try:
        return list_files(repo, revision)
    except HubUnreachable:
        return list_downloaded_files(repo, revision)


def download_chosen(
    repo: str, revision: str | None, choose: Callable[[Collection[str]], list[str]]
) -> Path:
    """The snapshot's folder, holding the files that `choose` picks from the listing."""
    commit, names = _reachable_files(repo, revision)
    return download_files(repo, commit, choose(names))


def download_checkpoint(repo_id: str, revision: str | None = None) -> Path:
    commit, names = _reachable_files(repo_id, revision)
    return download_files(repo_id, commit, download_settings(repo_id, commit, names))
