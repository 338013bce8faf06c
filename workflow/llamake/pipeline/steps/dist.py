"""Copies a variant's results to dist/ as real files, with checksums and the source's licence."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from llamake.checkpoint.files import META_PARAMS
from llamake.files import PARTIAL_PATTERN, atomic_output, json_bytes, read_json, write_file
from llamake.machine import require_disk
from llamake.pipeline.job import Job
from llamake.pipeline.source import Source
from llamake.progress import progress, say
from llamake.store.digests import CHUNK_BYTES, signature
from llamake.store.records import Recipe
from llamake.store.store import Staging

SUMS = "SHA256SUMS"
LICENCE = re.compile(r"(licen[cs]e|notice|copying|use_policy)([-_.][\w.-]*)?", re.IGNORECASE)
MODEL_CARD = "README.md"


def _licence_names(names: Iterable[str]) -> list[str]:
    return sorted(filter(LICENCE.fullmatch, names))


def _hub_licences(job: Job, repo: str, commit: str) -> dict[str, Path]:
    def build(staging: Staging) -> None:
        from llamake.sources import hub

        names = hub.list_files(repo, commit)[1]
        # A repository without a licence file names its licence in the model card.
        wanted = _licence_names(names) or [name for name in names if name == MODEL_CARD]
        folder = hub.download_files(repo, commit, wanted)
        for name in wanted:
            staging.output(name).write_bytes((folder / name).read_bytes())

    recipe = Recipe(
        "licence", {}, {}, {"hub": repo, "commit": commit, "names": LICENCE.pattern}, {}
    )
    entry = job.obtain(recipe, build)
    return {name: entry.path(name) for name in entry.record.outputs}


def _licences(job: Job) -> dict[str, Path]:
    variant = job.variant
    if variant.hub:
        return _hub_licences(job, variant.hub, str(Source.read(variant).commit))
    if variant.urls:
        from llamake.sources import urls

        return {
            name: urls.obtain(job.store, name, variant.urls[name])
            for name in _licence_names(variant.urls)
        }
    path = Path(str(variant.path))
    folder = path if path.is_dir() else path.parent
    # Meta's download keeps one licence above the folders of all its models.
    for place in (folder, folder.parent) if (folder / META_PARAMS).exists() else (folder,):
        if names := _licence_names(file.name for file in place.iterdir() if file.is_file()):
            return {name: place / name for name in names}
    return {}


def _copy(source: Path, target: Path) -> str:
    """Copy a file whole or not at all, and return its SHA-256."""
    digest = hashlib.sha256()
    target.parent.mkdir(parents=True, exist_ok=True)
    with (
        atomic_output(target) as temporary,
        source.open("rb") as reader,
        temporary.open("wb") as writer,
        progress(str(target), source.stat().st_size) as advance,
    ):
        while chunk := reader.read(CHUNK_BYTES):
            digest.update(chunk)
            advance(writer.write(chunk))
    return digest.hexdigest()


def checksum_lines(copies: dict[str, list[str]]) -> bytes:
    return "".join(f"{copies[name][1]}  {name}\n" for name in sorted(copies)).encode()


def run(job: Job) -> None:
    variant = job.variant
    if not (licences := _licences(job)):
        say(f"Warning: {variant.label} has no licence file to put in {variant.dist}.")
    artifacts = [*read_json(variant.manifest_file)["artifacts"], variant.manifest_file.name]
    files = licences | {name: variant.results / name for name in artifacts}
    digests = {name: job.store.memo.digest(file) for name, file in files.items()}

    # By name: the BLAKE3, SHA-256 and signature of each copy that an earlier run made.
    copies = read_json(variant.dist_record) if variant.dist_record.exists() else {}
    for name, (digest, _, as_copied) in list(copies.items()):
        target = variant.dist / name
        if not (target.exists() and signature(target) == as_copied and digests.get(name) == digest):
            target.unlink(missing_ok=True)
            del copies[name]
    for leftover in variant.dist.rglob(PARTIAL_PATTERN):
        leftover.unlink()

    wanted = [name for name in files if name not in copies]
    require_disk(
        variant.dist, sum(files[name].stat().st_size for name in wanted), str(variant.dist)
    )
    for name in wanted:
        sha256 = _copy(files[name], variant.dist / name)
        copies[name] = [digests[name], sha256, signature(variant.dist / name)]
    write_file(variant.dist_record, json_bytes(copies))
    write_file(variant.dist / SUMS, checksum_lines(copies))
