"""Decides, by content, whether a variant is up to date. Snakemake alone would go by mtimes.

Every job of a variant has the variant's request file as an input. Rewriting that file makes
Snakemake run the jobs again, and the store then skips those whose recipe is unchanged. So no good
result is ever removed here, whatever the target and also in a dry run.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from llamake import native
from llamake.errors import LlamakeError
from llamake.files import PARTIAL_PATTERN, json_bytes, read_json, write_file
from llamake.locations import PACKAGE_DIR
from llamake.pipeline.job import StepRun, project_receipt
from llamake.pipeline.source import setting_files, source_files
from llamake.pipeline.steps import manifest
from llamake.pipeline.steps.dist import SUMS, checksum_lines
from llamake.pipeline.steps.tokenizer import CODEC_TOOLS
from llamake.pipeline.variant import Variant
from llamake.runtime.unit import CORE
from llamake.store.code import code_digests, engine_digests, tool_versions
from llamake.store.digests import digest_bytes, signature
from llamake.store.folder import is_object_link
from llamake.store.store import Store


@cache
def software_digest() -> str:
    """Of all the code and libraries that any step's key may cover."""
    steps = (
        f"llamake.pipeline.steps.{f.stem}" for f in PACKAGE_DIR.glob("pipeline/steps/[!_]*.py")
    )
    code = code_digests(*steps) | engine_digests(["**/*.[ch]"])
    return digest_bytes(json_bytes([code, tool_versions(*manifest.TOOLS, *CODEC_TOOLS)]))


def source_signatures(variant: Variant) -> dict[str, str] | None:
    try:
        files = (
            source_files(variant, Path(variant.path)) if variant.path else setting_files(variant)
        )
        return {role: signature(file) for role, file in files.items()}
    except (LlamakeError, OSError):
        return None  # fetch will say why, if this variant is asked for


def _request(variant: Variant, store: Store) -> dict[str, Any]:
    return {
        "variant": variant._asdict(),
        "files": source_signatures(variant),
        "software": software_digest(),
        "store": str(store.folders[-1].location),
    }


def _published_objects(variant: Variant, store: Store) -> dict[Path, Path]:
    """The intact object that each result should link to. Looking them up also marks them used."""
    objects: dict[Path, Path] = {}
    steps: dict[str, Path | None] = {"tokenizer": None}
    for export in variant.exports:
        steps[f"export {export}"] = variant.weight_file(export)
        steps[f"smoke {export}"] = variant.smoke_file(export)
    for step, result in steps.items():
        run = StepRun.read(variant.step_file(step))
        if run and (entry := store.lookup(run.recipe.key, rehash=False)):
            objects |= {result or variant.results / n: entry.path(n) for n in entry.record.outputs}
    return objects


def _links_to(link: Path, target: Path | None) -> bool:
    return link.is_symlink() and link.readlink() == target


def _verdicts(variant: Variant, generation: str, store: Store) -> Iterator[bool]:
    """Whether each output that Snakemake would take for up to date really is."""
    requested = variant.request_file.stat().st_mtime_ns

    def looks_current(path: Path) -> bool:
        return os.path.lexists(path) and path.lstat().st_mtime_ns >= requested

    for file in filter(looks_current, variant.source_file.parent.glob("[!.]*")):
        receipt = read_json(file)
        yield receipt["generation"] == generation
        if file.name.startswith(("export-", "smoke-", "tokenizer.")):
            yield store.lookup(receipt["key"], rehash=False) is not None

    objects = _published_objects(variant, store)
    results = {*variant.artifacts, *objects}
    for result in filter(looks_current, results):
        yield _links_to(result, objects.get(result))
    if looks_current(variant.manifest_file):
        yield variant.manifest_file.read_bytes() == variant.manifest_copy.read_bytes()
        yield all(_links_to(result, objects.get(result)) for result in results)
    if looks_current(variant.dist / SUMS):
        copies = read_json(variant.dist_record)
        yield all(signature(variant.dist / name) == copy[-1] for name, copy in copies.items())
        yield (variant.dist / SUMS).read_bytes() == checksum_lines(copies)


def _is_up_to_date(variant: Variant, request: dict[str, Any], store: Store) -> bool:
    with suppress(LlamakeError, OSError, KeyError, TypeError, AttributeError):  # damaged state
        last = read_json(variant.request_file)
        generation = last.pop("generation")
        return last == json.loads(json.dumps(request)) and all(
            _verdicts(variant, generation, store)
        )
    return False


def reconcile(variant: Variant, store: Store) -> None:
    """The caller holds the project's lock."""
    request = _request(variant, store)
    if not _is_up_to_date(variant, request, store):
        # Snakemake skips an input that is newer but has its old content.
        write_file(variant.request_file, json_bytes({**request, "generation": os.urandom(8).hex()}))
    for path in variant.results.rglob("*"):
        if is_object_link(path) and not path.exists():  # Snakemake would stop at it
            variant.manifest_file.unlink(missing_ok=True)
            path.unlink()
        elif path.match(PARTIAL_PATTERN):  # what a killed job left
            path.unlink()


def reconcile_core(store: Store) -> None:
    receipt = project_receipt("core")
    try:
        key = native.recipe(CORE, store).key
    except LlamakeError:
        return  # no compiler, which matters only if the core has yet to be built
    with suppress(LlamakeError, KeyError, TypeError):
        if read_json(receipt)["key"] == key and store.lookup(key):
            return
    receipt.unlink(missing_ok=True)
