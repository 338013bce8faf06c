"""Refuses a build that cannot fit on the disk, before it starts."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from llamake.checkpoint.files import HF_CONFIG, checkpoint_files, is_meta_layout, is_weight_file
from llamake.errors import LlamakeError
from llamake.machine import free_disk, require_disk
from llamake.pipeline.job import Job
from llamake.pipeline.sizing import export_bytes
from llamake.pipeline.source import Source
from llamake.pipeline.steps import export
from llamake.pipeline.steps.fetch import identify

SOURCE_BYTES_PER_WEIGHT = 2


def _most_bytes(path: Path, exports: Iterable[str]) -> int:
    """A quick bound that takes no export for cached."""
    try:
        size = sum(file.stat().st_size for file in checkpoint_files(path).values())
    except (LlamakeError, OSError):
        return 0  # fetch will say what is wrong with it
    return sum(export_bytes(size // SOURCE_BYTES_PER_WEIGHT, name) for name in exports)


def _missing_bytes(job: Job, source: Source, exports: Iterable[str], counted: set[str]) -> int:
    total = 0
    for name in exports:
        key = export.recipe(source, name).key
        if key not in counted and not job.store.lookup(key):
            total += export_bytes(source.description["parameters"], name)
        counted.add(key)
    return total


def require_room(planned: Mapping[Job, list[str]]) -> None:
    """For the exports that each job's variant is about to need, from sources on this machine."""
    local = {job: exports for job, exports in planned.items() if job.variant.path}
    if not local:
        return
    place = next(iter(local)).store.writable.location
    if sum(_most_bytes(Path(str(j.variant.path)), e) for j, e in local.items()) <= free_disk(place):
        return
    counted: set[str] = set()
    needed = sum(_missing_bytes(job, identify(job), e, counted) for job, e in local.items())
    names = ", ".join(job.variant.label for job in local)
    require_disk(place, needed, f"the exports of {names}")


def require_room_for_download(job: Job, snapshot: Path, wanted: list[str]) -> None:
    """For a hub checkpoint, of which only the settings are here yet, and for its exports."""
    if HF_CONFIG not in wanted or is_meta_layout(wanted):
        return  # params.json does not give the size; each download and export checks for itself
    from llamake.checkpoint.huggingface import read_architecture

    parameters = read_architecture(snapshot).parameters
    weights = [name for name in wanted if is_weight_file(name)]
    absent = sum(not (snapshot / name).exists() for name in weights) / len(weights)
    download = int(absent * SOURCE_BYTES_PER_WEIGHT * parameters)
    require_disk(snapshot, download, f"the download of {job.variant.hub}")
    place = job.store.writable.location
    needed = sum(export_bytes(parameters, name) for name in job.variant.exports)
    needed += download if place.stat().st_dev == snapshot.stat().st_dev else 0
    require_disk(place, needed, f"{job.variant.hub} and its exports")
