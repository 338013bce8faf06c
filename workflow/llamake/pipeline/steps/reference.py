"""Computes the source checkpoint's own logits, once for all of a variant's exports."""

from llamake.pipeline.job import Job
from llamake.pipeline.source import Source, opened_checkpoint
from llamake.store.code import code_digests, tool_versions
from llamake.store.records import Recipe
from llamake.store.store import Entry, Staging

OUTPUT = "logits"


def recipe(job: Job, source: Source) -> Recipe:
    parameters = source.settings | {"prompts": (job.variant.smoke or {}).get("prompts")}
    tools = tool_versions("numpy", "sentencepiece", "tokenizers", "jinja2")
    return Recipe("reference", code_digests(__name__), source.inputs, parameters, tools)


def obtain(job: Job) -> Entry:
    source = Source.read(job.variant)

    def build(staging: Staging) -> None:
        from llamake.verify.reference import write_reference
        from llamake.verify.settings import SmokeSettings

        prompts = SmokeSettings.from_config(job.variant.smoke or {}).prompts
        with opened_checkpoint(job, source) as checkpoint:
            write_reference(checkpoint, prompts, staging.output(OUTPUT), job.threads)

    return job.obtain(recipe(job, source), build)
