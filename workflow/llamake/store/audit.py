"""What a store holds, and whether all of it is still what its name says."""

from collections import Counter
from collections.abc import Iterator

from llamake.progress import progress
from llamake.store.digests import hash_file
from llamake.store.folder import StoreFolder
from llamake.store.records import Record


def read_records(folder: StoreFolder) -> dict[str, Record | None]:
    return {file.name: folder.read_record(file.name) for file in folder.records.glob("[!.]*")}


def usage_by_step(folder: StoreFolder) -> dict[str, tuple[int, int]]:
    """Entries and bytes. An object that several entries of a step share counts once."""
    records = list(filter(None, read_records(folder).values()))
    blobs = {(record.step, blob) for record in records for blob in record.outputs.values()}
    return {
        step: (count, sum(blob.size for owner, blob in blobs if owner == step))
        for step, count in sorted(Counter(record.step for record in records).items())
    }


def object_sizes(folder: StoreFolder) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in folder.objects.glob("*")}


def remove_damage(folder: StoreFolder) -> Iterator[str]:
    """Hash every object anew, and yield each fault. What is damaged goes, so that it is rebuilt."""
    writable, sizes = folder.is_writable(), object_sizes(folder)
    with progress("verify", sum(sizes.values())) as advance:
        for digest, size in sizes.items():
            try:
                intact = hash_file(folder.objects / digest) == digest
            except FileNotFoundError:  # collected meanwhile
                continue
            advance(size)
            if not intact:
                yield f"object {digest} does not match its digest"
                if writable:
                    (folder.objects / digest).unlink(missing_ok=True)
    for key, record in read_records(folder).items():
        if record and all((folder.objects / b.digest).exists() for b in record.outputs.values()):
            continue
        yield f"entry {key} " + (f"({record.step}) has lost an object" if record else "is damaged")
        if writable:
            (folder.records / key).unlink(missing_ok=True)
