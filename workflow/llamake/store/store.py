"""Looks a recipe up, and builds it, once, if nobody has."""

import atexit
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from llamake.files import flush_to_disk, write_link
from llamake.locations import STATE_DIR
from llamake.store import locks
from llamake.store.digests import DigestMemo, digest_bytes, hash_file, signature
from llamake.store.folder import StoreFolder
from llamake.store.records import Blob, Recipe, Record

if TYPE_CHECKING:
    from llamake.store.remote import Remote

Origin = Literal["built", "cached", "remote"]


class Entry(NamedTuple):
    record: Record
    folder: StoreFolder
    origin: Origin

    def path(self, name: str) -> Path:
        return self.folder.objects / self.record.outputs[name].digest


class Staging:
    """Where a build puts its outputs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.outputs: list[str] = []
        self.digests: dict[str, str] = {}  # set for outputs that were hashed as written
        self.info: dict[str, Any] = {}

    def output(self, name: str) -> Path:
        self.outputs.append(name)
        return self.folder / name


def store_location(configured: str | None = None) -> Path:
    if chosen := os.environ.get("LLAMAKE_CACHE") or configured:
        return Path(chosen).expanduser().resolve()
    from platformdirs import user_cache_path

    return user_cache_path("llamake").resolve()


class Store:
    def __init__(self, location: Path | None = None, remote: "Remote | None" = None) -> None:
        chosen = StoreFolder(location or store_location())
        # A read-only store still serves hits, and what it lacks is kept in the project.
        overflow = [] if chosen.is_writable() else [StoreFolder(STATE_DIR.resolve() / "store")]
        self.folders = [*overflow, chosen]
        self.writable = self.folders[0]
        self.memo = DigestMemo([folder.digests for folder in self.folders])
        self.remote = remote

    def lease(self) -> None:
        """Keep garbage collection off all that is used from now until this process ends."""
        path = self.writable.leases / os.urandom(8).hex()
        locks.acquire(path)
        atexit.register(path.unlink, missing_ok=True)

    def register(self, folder: Path) -> None:
        """Keep garbage collection off every object that a link under `folder` names."""
        folder = folder.resolve()
        link = self.writable.projects / digest_bytes(os.fsencode(folder))
        with locks.locked(self.writable.sweep_lock, shared=True):
            if not link.is_symlink():
                write_link(link, folder)

    def lookup(self, key: str, *, rehash: bool = True) -> Entry | None:
        """The entry, if all its objects are intact. Without `rehash`, a touched one is not."""
        for folder in self.folders:
            with locks.locked(self.writable.sweep_lock, shared=True):
                with suppress(OSError):
                    os.utime(folder.records / key)
                record = folder.read_record(key)
            if record and all(self._holds(folder, b, rehash) for b in record.outputs.values()):
                return Entry(record, folder, "cached")
        return None

    def obtain(
        self, recipe: Recipe, build: Callable[[Staging], None], *, shared: bool = True
    ) -> Entry:
        """The recipe's entry: from here, else from the remote if `shared`, else from `build`."""
        key = recipe.key
        if entry := self.lookup(key):
            return entry
        with locks.locked(self.writable.locks / key):
            entry = self.lookup(key) or (self._pull(key) if shared else None)
            return entry or self._build(key, recipe.step, build)

    def _holds(self, folder: StoreFolder, blob: Blob, rehash: bool) -> bool:
        path = folder.objects / blob.digest
        try:
            if path.stat().st_size != blob.size:
                return False
            return (self.memo.digest(path) if rehash else self.memo.recall(path)) == blob.digest
        except OSError:
            return False

    @contextmanager
    def _staging(self, key: str) -> Iterator[Staging]:
        folder = self.writable.staging / key
        shutil.rmtree(folder, ignore_errors=True)  # left by a killed job
        folder.mkdir(parents=True)
        try:
            yield Staging(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _build(self, key: str, step: str, build: Callable[[Staging], None]) -> Entry:
        with self._staging(key) as staging:
            started = time.monotonic()
            build(staging)
            staging.info["seconds"] = round(time.monotonic() - started, 2)
            files = {name: staging.folder / name for name in staging.outputs}
            outputs = {
                name: Blob(staging.digests.get(name) or hash_file(file), file.stat().st_size)
                for name, file in files.items()
            }
            return self._commit(Record(key, step, outputs, staging.info), files, "built")

    def _pull(self, key: str) -> Entry | None:
        if not self.remote or not (record := self.remote.read_record(key)):
            return None
        with self._staging(key) as staging:
            files: dict[str, Path] = {}
            for name, blob in record.outputs.items():
                files[name] = staging.folder / str(len(files))
                if not self.remote.download(blob, files[name], self.writable):
                    return None
            return self._commit(record, files, "remote")

    def _commit(self, record: Record, files: dict[str, Path], origin: Origin) -> Entry:
        for file in files.values():
            flush_to_disk(file)
        with locks.locked(self.writable.sweep_lock, shared=True):
            for name, blob in record.outputs.items():
                # Replacing an intact twin would make other builds hash it again.
                if not self._holds(self.writable, blob, rehash=False):
                    path = self.writable.move_in(files[name], blob.digest)
                    self.memo.remember(path, signature(path), blob.digest)
            self.writable.write_record(record)
        return Entry(record, self.writable, origin)
