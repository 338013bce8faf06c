"""Frees space in a store, around what projects link to and what running builds use."""

import os
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from llamake.errors import LlamakeError
from llamake.files import PARTIAL_PATTERN
from llamake.store.digests import DigestMemo
from llamake.store.folder import StoreFolder, is_object_link
from llamake.store.locks import locked
from llamake.store.records import Record


class Collected(NamedTuple):
    entries: list[Record]
    freed_bytes: int
    kept_bytes: int


def linked_digests(folder: StoreFolder) -> dict[Path, set[str]]:
    """The objects that each registered project links to."""

    def refuse_to_guess(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise LlamakeError(
                f"{error.filename} may link to objects of the cache, but cannot be read "
                f"({error.strerror}). Run this as a user who can read it."
            )

    linked: dict[Path, set[str]] = {}
    for registration in folder.projects.glob("[!.]*"):
        project = registration.readlink()
        walk = os.walk(project, onerror=refuse_to_guess)
        files = (Path(parent, name) for parent, _, names in walk for name in names)
        linked[project] = {file.readlink().name for file in files if is_object_link(file)}
    return linked


def _oldest_lease(folder: StoreFolder) -> float:
    """When the longest-running user of the store began. All used since may be in its hands."""
    starts = [float("inf")]
    for lease in folder.leases.glob("*"):
        # Its holder may end, and delete it, at any moment.
        with suppress(FileNotFoundError), locked(lease, wait=False) as abandoned:
            if abandoned:
                lease.unlink()
            else:
                starts.append(lease.stat().st_mtime)
    return min(starts)


def _size(path: Path) -> int:
    return sum(file.lstat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))


def _abandoned_work(folder: StoreFolder, dry_run: bool) -> int:
    """Clear what killed jobs left, and return its size. A live job holds its key's lock."""
    freed = 0
    for key in {
        p.name for area in (folder.staging, folder.downloads, folder.locks) for p in area.glob("*")
    }:
        with locked(folder.locks / key, wait=False) as abandoned:
            if abandoned:
                leftovers = [folder.staging / key, folder.downloads / key]
                freed += sum(_size(path) for path in leftovers if path.exists())
                if not dry_run:
                    shutil.rmtree(folder.staging / key, ignore_errors=True)
                    (folder.downloads / key).unlink(missing_ok=True)
                (folder.locks / key).unlink()
    return freed


def _by_last_use(folder: StoreFolder) -> Iterator[tuple[float, Record]]:
    for used, key in sorted((f.stat().st_mtime, f.name) for f in folder.records.glob("[!.]*")):
        if record := folder.read_record(key):
            yield used, record


def _digests(record: Record) -> set[str]:
    return {blob.digest for blob in record.outputs.values()}


def collect(
    folder: StoreFolder, max_size: int | None, max_age: float | None, dry_run: bool
) -> Collected:
    """Drop what is unused for `max_age` seconds, and the least recently used to `max_size`."""
    # Look-ups and commits wait meanwhile, so no entry can come into use unseen.
    with locked(folder.sweep_lock):
        freed = _abandoned_work(folder, dry_run)
        in_use_since = _oldest_lease(folder)
        linked = set().union(*linked_digests(folder).values())
        records = list(_by_last_use(folder))
        sizes = {file.name: file.stat().st_size for file in folder.objects.glob("*")}
        holders = Counter([*linked, *(d for _, record in records for d in _digests(record))])
        kept = sum(size for digest, size in sizes.items() if holders[digest])

        dropped = []
        for used, record in records:
            too_old = max_age is not None and used < time.time() - max_age
            too_much = max_size is not None and (kept > max_size or max_size == 0)
            is_linked = bool(record.outputs) and _digests(record) <= linked
            if (too_old or too_much) and used < in_use_since and not is_linked:
                dropped.append(record)
                holders.subtract(_digests(record))
                kept -= sum(sizes.get(d, 0) for d in _digests(record) if not holders[d])

        unheld = [digest for digest in sizes if not holders[digest]]
        if not dry_run:
            surviving = {record.key for _, record in records} - {record.key for record in dropped}
            _delete(folder, surviving, unheld)
        return Collected(dropped, freed + sum(sizes[digest] for digest in unheld), kept)


def _delete(folder: StoreFolder, surviving_keys: set[str], digests: list[str]) -> None:
    for record in folder.records.glob("*"):  # damaged and half-written ones too
        if record.name not in surviving_keys:
            record.unlink()
    for digest in digests:
        (folder.objects / digest).unlink()
    for note in [
        *DigestMemo([folder.digests]).outdated_notes(),
        *folder.digests.glob(PARTIAL_PATTERN),
    ]:
        note.unlink(missing_ok=True)
