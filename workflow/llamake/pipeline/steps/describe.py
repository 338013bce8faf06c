"""Opens a checkpoint once, so that later steps and other machines know it without its files."""

from typing import TYPE_CHECKING, Any

from llamake.errors import LlamakeError
from llamake.export.targets import BIN_VERSIONS
from llamake.files import json_bytes, read_json
from llamake.pipeline.job import Job
from llamake.pipeline.source import Source, is_named_instruct, opened_checkpoint
from llamake.pipeline.variant import Variant
from llamake.store.code import code_digests
from llamake.store.digests import digest_bytes
from llamake.store.records import Recipe
from llamake.store.store import Staging

if TYPE_CHECKING:
    from llamake.checkpoint.model import Checkpoint

OUTPUT = "description"


def _refusals(checkpoint: "Checkpoint") -> dict[str, str]:
    """Why llama2.c's files, which hold less than a GGUF, cannot hold this model."""
    from llamake.export.writer import check_exportable

    refusals = {}
    for export in BIN_VERSIONS:
        try:
            check_exportable(checkpoint, export)
        except LlamakeError as error:
            refusals[export] = str(error).replace(str(checkpoint.path), "the checkpoint")
    return refusals


def _description(checkpoint: "Checkpoint") -> dict[str, Any]:
    from dataclasses import asdict

    template = checkpoint.vocabulary.chat_template
    return {
        "format": checkpoint.format,
        "architecture": asdict(checkpoint.architecture),
        "parameters": checkpoint.architecture.parameters,
        "template": template and digest_bytes(template.encode(errors="surrogatepass")),
        "inferred": checkpoint.inferred,
        "refusals": _refusals(checkpoint),
    }


def _overrides(variant: Variant) -> dict[str, Any]:
    return {
        "chat": "file" if variant.chat_file else variant.chat,
        "context_length": variant.context_length,
        "rope_scaling": variant.rope_scaling,
    }


def recipe(variant: Variant, source: Source) -> Recipe:
    parameters = _overrides(variant) | {"named_instruct": is_named_instruct(variant)}
    return Recipe("inspect", code_digests(__name__), source.inputs, parameters, {})


def describe(job: Job, source: Source) -> dict[str, Any]:
    def build(staging: Staging) -> None:
        with opened_checkpoint(job, source) as checkpoint:
            description = _description(checkpoint) | {"overrides": _overrides(job.variant)}
        staging.output(OUTPUT).write_bytes(json_bytes(description))

    return dict(read_json(job.obtain(recipe(job.variant, source), build).path(OUTPUT)))
