"""Links verified objects into results/."""

from contextlib import suppress
from pathlib import Path

from llamake.errors import LlamakeError
from llamake.files import read_json, write_link
from llamake.pipeline.job import Job
from llamake.pipeline.steps import export, smoke, tokenizer
from llamake.pipeline.variant import Variant
from llamake.store.folder import is_object_link
from llamake.store.store import Entry

Links = dict[Path, tuple[Entry, str]]  # a result file, and the output that it is


def weight_links(job: Job, name: str) -> Links:
    return {
        job.variant.smoke_file(name): (smoke.obtain(job, name), smoke.OUTPUT),
        job.variant.weight_file(name): (export.obtain(job, name), export.OUTPUT),
    }


def tokenizer_links(job: Job) -> Links:
    entry = tokenizer.obtain(job)
    return {job.variant.results / name: (entry, name) for name in entry.record.outputs}


def _manifest_lists(variant: Variant, links: Links) -> bool:
    with suppress(LlamakeError, KeyError, TypeError):
        listed = read_json(variant.manifest_file)["artifacts"]
        return all(
            listed[str(path.relative_to(variant.results))]["blake3"] == entry.path(name).name
            for path, (entry, name) in links.items()
        )
    return False


def _publish(job: Job, links: Links) -> None:
    # The manifest vouches for the folder as a whole, so it goes before anything in it changes.
    if not _manifest_lists(job.variant, links):
        job.variant.manifest_file.unlink(missing_ok=True)
    for path, (entry, name) in links.items():
        write_link(path, entry.path(name))


def publish_weights(job: Job, name: str) -> None:
    _publish(job, weight_links(job, name))


def publish_tokenizer(job: Job) -> None:
    _publish(job, tokenizer_links(job))


def publish_tokenizer_bin(job: Job) -> None:
    """For the one result that is a target before anyone knows whether it can exist."""
    path, links = job.variant.results / "tokenizer.bin", tokenizer_links(job)
    if path not in links:
        raise LlamakeError(
            f"{path} cannot be built: llama2.c's format holds only sentencepiece tokenizers. "
            "Use tokenizer.gguf."
        )
    _publish(job, {path: links[path]})


def withdraw(job: Job, paths: list[Path]) -> None:
    """Take results back. A file that llamake did not put there is left alone."""
    job.variant.manifest_file.unlink(missing_ok=True)
    for path in filter(is_object_link, paths):
        path.unlink()


def verify_weights(job: Job, name: str) -> Entry:
    """The smoke test, whose failure also ends the claim that an earlier result is verified."""
    try:
        return smoke.obtain(job, name)
    except smoke.SmokeTestFailed:
        withdraw(job, [job.variant.weight_file(name), job.variant.smoke_file(name)])
        raise
