"""The layout of a store on disk."""

import os
from pathlib import Path

from llamake.files import atomic_output, flush_to_disk
from llamake.store.records import LAYOUT, MAX_RECORD_BYTES, Record, parse_record


class StoreFolder:
    def __init__(self, location: Path) -> None:
        self.location = location
        self.root = location / LAYOUT
        self.objects = self.root / "objects"  # read-only files, named by digest
        self.records = self.root / "records"  # by recipe key; the mtime is the last use
        self.locks = self.root / "locks"  # by recipe key, held while building
        self.staging = self.root / "staging"  # by recipe key: outputs being written
        self.downloads = self.root / "downloads"  # by recipe key: transfers to resume
        self.digests = self.root / "digests"
        self.projects = self.root / "projects"  # links to folders that link to objects
        self.leases = self.root / "leases"  # one locked file per running user of the store
        self.rejected = self.root / "rejected"  # digests whose remote copy was bad
        self.sweep_lock = self.root / "sweep.lock"

    def is_writable(self) -> bool:
        nearest = next(path for path in (self.root, *self.root.parents) if path.exists())
        return os.access(nearest, os.W_OK)

    def read_record(self, key: str) -> Record | None:
        try:
            with (self.records / key).open("rb") as file:
                return parse_record(key, file.read(MAX_RECORD_BYTES))
        except OSError:
            return None

    def write_record(self, record: Record) -> None:
        self.records.mkdir(parents=True, exist_ok=True)
        # No flush: a record that a power cut tears fails its checksum, and is a miss.
        with atomic_output(self.records / record.key) as temporary:
            temporary.write_bytes(record.to_bytes())

    def move_in(self, file: Path, digest: str) -> Path:
        """Make a flushed file the object of that digest, replacing any damaged one."""
        self.objects.mkdir(parents=True, exist_ok=True)
        file.chmod(file.stat().st_mode & 0o444)
        target = file.replace(self.objects / digest)
        flush_to_disk(self.objects)
        return target


def is_object_link(path: Path) -> bool:
    """Whether `path` is a link into some store, dangling or not."""
    return path.is_symlink() and path.readlink().parent.parts[-2:] == (LAYOUT, "objects")
