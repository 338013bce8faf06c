"""Finds out which files a source has. What is remote is downloaded only if no cache knows."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from llamake.checkpoint.files import checkpoint_files
from llamake.errors import HubUnreachable, LlamakeError
from llamake.files import json_bytes, read_json, write_file
from llamake.pipeline.job import Job
from llamake.pipeline.source import Source, open_at, setting_files
from llamake.pipeline.steps.describe import describe
from llamake.pipeline.variant import Variant
from llamake.store.code import code_digests
from llamake.store.records import Recipe
from llamake.store.store import Staging

OUTPUT = "digests"
QUICK_HASH_BYTES = 1 << 30


def _digests(job: Job, files: dict[str, Path]) -> dict[str, str]:
    return {role: job.store.memo.digest(file) for role, file in files.items()}


def download_recipe(variant: Variant, commit: str | None) -> Recipe:
    origin = {"urls": variant.urls} if variant.urls else {"hub": variant.hub, "commit": commit}
    return Recipe("download", code_digests("llamake.checkpoint.files"), {}, origin, {})


def _cached_digests(job: Job, commit: str | None, download: Callable[[], Path]) -> dict[str, str]:
    def build(staging: Staging) -> None:
        digests = _digests(job, checkpoint_files(download()))
        staging.output(OUTPUT).write_bytes(json_bytes(digests))

    return dict(read_json(job.obtain(download_recipe(job.variant, commit), build).path(OUTPUT)))


def known_commit(variant: Variant) -> str | None:
    """The pinned commit, or else the one that the revision named at this project's last build."""
    if variant.revision and re.fullmatch("[0-9a-f]{40}", variant.revision):
        return variant.revision
    with suppress(LlamakeError, ValueError, TypeError):
        repo, revision, commit = read_json(variant.revision_note)
        return str(commit) if (repo, revision) == (variant.hub, variant.revision) else None
    return None


def _resolve(job: Job, repo: str) -> str:
    revision, known = job.variant.revision, known_commit(job.variant)
    if known and known == revision:
        return known
    from llamake.sources import hub

    try:
        commit, _ = hub.list_files(repo, revision)
    except HubUnreachable:
        commit = known or hub.list_downloaded_files(repo, revision)[0]
    write_file(job.variant.revision_note, json_bytes([repo, revision, commit]))
    return commit


def _from_hub(job: Job, repo: str) -> tuple[str, dict[str, str]]:
    commit = _resolve(job, repo)

    def download() -> Path:
        from llamake.pipeline.space import require_room_for_download
        from llamake.sources import hub, hub_cache

        wanted = hub.download_settings(repo, commit, hub.list_files(repo, commit)[1])
        require_room_for_download(job, hub_cache.snapshot_folder(repo, commit), wanted)
        return hub.download_files(repo, commit, wanted)

    try:
        return commit, _cached_digests(job, commit, download)
    except HubUnreachable:
        from llamake.sources import hub, hub_cache

        # Files that happen to be here may not be all, so they are not recorded as the commit's.
        hub.list_downloaded_files(repo, commit)
        return commit, _digests(job, checkpoint_files(hub_cache.snapshot_folder(repo, commit)))


def _from_urls(job: Job, sha256s: dict[str, str]) -> dict[str, str]:
    from llamake.sources import urls

    folder = job.variant.state / "downloads"
    return _cached_digests(job, None, lambda: urls.download_files(job.store, sha256s, folder))


def _from_path(job: Job, path: Path) -> dict[str, str]:
    def is_quick_to_hash(file: Path) -> bool:
        return file.stat().st_size < QUICK_HASH_BYTES or bool(job.store.memo.recall(file))

    files = checkpoint_files(path)
    if not all(file.is_file() and is_quick_to_hash(file) for file in files.values()):
        # Refuse a bad checkpoint before hashing gigabytes of it.
        _ = open_at(job.variant, path).vocabulary
    return _digests(job, files)


def identify(job: Job) -> Source:
    variant, commit = job.variant, None
    settings = _digests(job, setting_files(variant))
    if variant.hub:
        commit, files = _from_hub(job, variant.hub)
    elif variant.urls:
        files = _from_urls(job, variant.urls)
    else:
        files = _from_path(job, Path(str(variant.path)))
    source = Source(commit, files | settings, {})
    return source._replace(description=describe(job, source))


def run(job: Job) -> dict[str, Any]:
    source = identify(job)
    for export in job.variant.exports:
        if refusal := source.description["refusals"].get(export):
            raise LlamakeError(f"{refusal} Remove {export} from `exports`.")
    return source._asdict()
