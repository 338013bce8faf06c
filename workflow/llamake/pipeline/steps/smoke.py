"""Runs an export in the core and judges it. Only a pass is cached."""

from llamake.errors import LlamakeError
from llamake.files import json_bytes
from llamake.pipeline.job import Job
from llamake.pipeline.source import Source, opened_checkpoint
from llamake.pipeline.steps import export, reference
from llamake.pipeline.steps.tokenizer import CODEC_TOOLS
from llamake.store.code import code_digests, engine_digests, tool_versions
from llamake.store.records import Recipe
from llamake.store.store import Entry, Staging

OUTPUT = "report"


class SmokeTestFailed(LlamakeError):
    """The test ran to its end, and the verdict was a fail."""


def obtain(job: Job, name: str) -> Entry:
    variant = job.variant
    source, exported = Source.read(variant), export.obtain(job, name)

    def build(staging: Staging) -> None:
        from llamake.verify.settings import SmokeSettings
        from llamake.verify.smoke import require_pass, smoke_test

        logits = reference.obtain(job).path(reference.OUTPUT)
        settings = SmokeSettings.from_config(variant.smoke or {})
        with opened_checkpoint(job, source) as checkpoint:
            model = exported.path(export.OUTPUT)
            report = smoke_test(checkpoint, name, model, logits, settings, job.threads)
        job.log(json_bytes(report).decode())
        try:
            require_pass(report, str(variant.weight_file(name)))
        except LlamakeError as error:
            raise SmokeTestFailed(str(error)) from None
        staging.output(OUTPUT).write_bytes(json_bytes(report))

    smoke = dict(variant.smoke or {})
    limits = smoke.pop("limits", {}).get(name.partition(".")[0], {})
    inputs = {
        f"model.{name}": exported.record.outputs[export.OUTPUT].digest,
        # Its key and not its digest: logits differ in their last bits between processors.
        "reference": reference.recipe(job, source).key,
    }
    code = code_digests(__name__) | engine_digests(["**/*.[ch]"])
    recipe = Recipe(f"smoke {name}", code, inputs, smoke | limits, tool_versions(*CODEC_TOOLS))
    return job.obtain(recipe, build)
