"""Writes manifest.json, which says that all in a variant's folder is verified, and from what."""

from typing import Any

from llamake import __version__
from llamake.files import json_bytes, write_file
from llamake.pipeline.job import Job
from llamake.pipeline.report import render_page
from llamake.pipeline.source import Source
from llamake.pipeline.steps import publish
from llamake.store.code import tool_versions

FORMAT_VERSION = 1
TOOLS = ("cffi", "gguf", "numpy", "sentencepiece", "tokenizers", "torch")


def _origin(job: Job, source: Source) -> dict[str, Any]:
    # Neither a path nor an address is recorded: one is private, the other may be signed.
    if job.variant.hub:
        return {"kind": "hub", "hub": job.variant.hub, "revision": source.commit}
    return {"kind": "urls", "sha256": job.variant.urls} if job.variant.urls else {"kind": "path"}


def run(job: Job) -> None:
    variant, source = job.variant, Source.read(job.variant)
    links = publish.tokenizer_links(job)
    for name in variant.exports:
        links |= publish.weight_links(job, name)
    artifacts = {
        str(path.relative_to(variant.results)): {
            "blake3": entry.record.outputs[name].digest,
            "size": entry.record.outputs[name].size,
            "notes": entry.record.info.get("notes", []),
        }
        for path, (entry, name) in links.items()
    }
    publish.withdraw(job, [path for path in variant.results.rglob("*") if path not in links])
    manifest = {
        "format_version": FORMAT_VERSION,
        "model": variant.model,
        "variant": variant.name,
        "source": _origin(job, source)
        | {"format": source.description["format"], "blake3": source.files},
        **{key: source.description[key] for key in ("architecture", "parameters", "inferred")},
        "artifacts": artifacts,
        "tools": {"llamake": __version__, **tool_versions(*TOOLS)},
    }
    write_file(variant.report_page, render_page(variant, manifest).encode(errors="replace"))
    write_file(variant.manifest_copy, json_bytes(manifest))
    write_file(variant.manifest_file, json_bytes(manifest))
