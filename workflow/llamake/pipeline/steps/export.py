"""Exports one weight file into the store."""

from llamake.machine import require_disk
from llamake.pipeline.job import Job
from llamake.pipeline.source import Source, opened_checkpoint
from llamake.progress import progress
from llamake.store.code import code_digests, engine_digests, tool_versions
from llamake.store.records import Recipe
from llamake.store.store import Entry, Staging

# The quantizer's source and not its binary, so that an export is a hit under any compiler.
QUANTIZER_SOURCES = ("convert.[ch]",)
OUTPUT = "model"


def recipe(source: Source, name: str) -> Recipe:
    code = code_digests(__name__) | engine_digests(QUANTIZER_SOURCES)
    return Recipe(f"export {name}", code, source.inputs, source.settings, tool_versions("gguf"))


def obtain(job: Job, name: str) -> Entry:
    source = Source.read(job.variant)

    def build(staging: Staging) -> None:
        from llamake.export.writer import export, plan_export

        title = f"{job.variant.label}: export {name}"
        with opened_checkpoint(job, source) as checkpoint:
            plan = plan_export(checkpoint, name)
            require_disk(staging.folder, plan.size, title)
            with progress(title, plan.size) as advance:
                exported = export(
                    checkpoint, name, staging.output(OUTPUT), job.threads, advance, plan
                )
        staging.digests[OUTPUT] = exported.digest
        staging.info["notes"] = exported.notes

    return job.obtain(recipe(source, name), build)
