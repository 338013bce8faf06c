"""What each artifact needs, by the figures that schedule a build, and whether it fits."""

from dataclasses import dataclass
from pathlib import Path

from llamake.checkpoint.files import is_weight_file
from llamake.doctor.findings import Findings
from llamake.errors import HubUnreachable
from llamake.export.writer import check_exportable
from llamake.machine import available_memory, free_disk, require_disk
from llamake.pipeline.inventory import cached_exports
from llamake.pipeline.preview import NotKnownYet, preview
from llamake.pipeline.sizing import MB, export_bytes, job_needs
from llamake.pipeline.source import open_at, setting_files
from llamake.pipeline.space import SOURCE_BYTES_PER_WEIGHT
from llamake.pipeline.variant import Variant
from llamake.progress import format_size
from llamake.store.store import Store


@dataclass
class Artifact:
    name: str
    disk: int
    memory: int  # to build it, or to run it without paging, whichever is more
    present: bool
    fits_disk: bool = True
    fits_memory: bool = True


def examine_artifacts(variants: list[Variant], store: Store, findings: Findings) -> list[Artifact]:
    placed: list[tuple[Artifact, Path]] = []
    for variant in variants:
        with findings.blocking(variant.label):
            try:
                placed += _artifacts(variant, store)
            except (HubUnreachable, NotKnownYet) as error:
                findings.warn(f"{variant.label}: its size is unknown: {error}")
    _check_disks(placed, findings)
    artifacts = [artifact for artifact, _ in placed]
    _check_memory(artifacts, findings)
    return artifacts


def _artifacts(variant: Variant, store: Store) -> list[tuple[Artifact, Path]]:
    """Each with the folder that it goes to."""
    setting_files(variant)
    if variant.path:
        checkpoint = open_at(variant, Path(variant.path))
        for export in variant.exports:
            check_exportable(checkpoint, export)
    parameters, cache = preview(variant, store).architecture.parameters, store.writable.location
    placed, cached = [], cached_exports(variant, store)
    for export in variant.exports:
        steps = ("export", "reference", "smoke")
        memory = MB * max(job_needs(step, parameters, export).mem_mb for step in steps)
        name, size = str(variant.weight_file(export)), export_bytes(parameters, export)
        placed.append((Artifact(name, size, memory, export in cached), cache))
    if variant.path or all(artifact.present for artifact, _ in placed):
        return placed
    folder, downloaded = _download(variant, cache)
    size = SOURCE_BYTES_PER_WEIGHT * parameters
    return [(Artifact(f"download of {variant.label}", size, 0, downloaded), folder), *placed]


def _download(variant: Variant, cache: Path) -> tuple[Path, bool]:
    """Where the source's weights are kept, and whether they are there."""
    if not variant.hub:
        return cache, variant.source_file.exists()
    from llamake.sources.hub_cache import repository_folder

    folder = repository_folder(variant.hub)
    return folder, any(is_weight_file(file.name) for file in folder.glob("snapshots/*/*"))


def _check_disks(placed: list[tuple[Artifact, Path]], findings: Findings) -> None:
    """Artifacts on one disk share its room, so each fits only beside those before it."""
    needed: dict[int, tuple[Path, int]] = {}
    for artifact, folder in placed:
        if not artifact.present:
            disk = next(each for each in (folder, *folder.parents) if each.exists()).stat().st_dev
            total = needed.get(disk, (folder, 0))[1] + artifact.disk
            needed[disk] = folder, total
            artifact.fits_disk = total <= free_disk(folder)
    for folder, total in needed.values():
        with findings.blocking():
            require_disk(folder, total, "this build")


def _check_memory(artifacts: list[Artifact], findings: Findings) -> None:
    """Too little memory slows a build but does not stop it: weights are streamed or mapped."""
    available = available_memory()
    for artifact in artifacts:
        artifact.fits_memory = artifact.memory <= available
        if not artifact.fits_memory:
            findings.warn(
                f"{artifact.name} wants {format_size(artifact.memory)} of memory, and "
                f"{format_size(available)} is available, so it will be read from disk for every "
                "token. Close other programs, or choose a smaller precision such as q4_0.gguf."
            )
