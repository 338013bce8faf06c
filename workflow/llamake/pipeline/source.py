"""A variant's source as later steps see it: digests always, the files only when asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from llamake.checkpoint.files import (
    CHECKLIST,
    TOKENIZER_CHECKLIST,
    checkpoint_files,
    is_instruct_name,
    is_weight_file,
    wanted_files,
)
from llamake.errors import LlamakeError
from llamake.files import read_json
from llamake.pipeline.job import Job
from llamake.pipeline.variant import Variant
from llamake.store.digests import signature

if TYPE_CHECKING:
    from llamake.checkpoint.model import Checkpoint

CHECKLISTS = (CHECKLIST, TOKENIZER_CHECKLIST)
SETTING_ROLE = "config:"  # marks the files that the config names beside the checkpoint


class Source(NamedTuple):
    commit: str | None  # on the hub
    files: dict[str, str]  # digests by role
    description: dict[str, Any]  # see steps.describe

    @classmethod
    def read(cls, variant: Variant) -> "Source":
        return cls(**read_json(variant.source_file)["result"])

    @property
    def inputs(self) -> dict[str, str]:
        """The digests that decide what is built. A checklist only vouches for the others."""
        return {role: digest for role, digest in self.files.items() if role not in CHECKLISTS}

    @property
    def settings(self) -> dict[str, Any]:
        """What the config and inference made of the files. Names enter keys only through this."""
        return {name: self.description[name] for name in ("architecture", "overrides", "template")}


def setting_files(variant: Variant) -> dict[str, Path]:
    """The files that `tokenizer` and `chat` name, by role."""
    files = {}
    if variant.chat_file:
        files["chat"] = variant.chat_file
    if variant.tokenizer and (folder := Path(variant.tokenizer)).is_dir():
        names = wanted_files(file.name for file in folder.iterdir())
        files |= {f"tokenizer/{name}": folder / name for name in names if not is_weight_file(name)}
    elif variant.tokenizer:
        files["tokenizer"] = Path(variant.tokenizer)
    for key, file in files.items():
        if not file.is_file():
            raise LlamakeError(f"{file}, which `{key}` of {variant.label} names, does not exist.")
    return {SETTING_ROLE + role: file for role, file in files.items()}


def source_files(variant: Variant, root: Path) -> dict[str, Path]:
    return checkpoint_files(root) | setting_files(variant)


def is_named_instruct(variant: Variant) -> bool:
    origin = Path(variant.path or variant.hub or "")
    return is_instruct_name(variant.name) or is_instruct_name(origin.name)


def open_at(variant: Variant, root: Path) -> "Checkpoint":
    from llamake.checkpoint.model import Overrides
    from llamake.checkpoint.reader import open_checkpoint

    overrides = Overrides(
        tokenizer=Path(variant.tokenizer) if variant.tokenizer else None,
        chat=variant.chat,
        context_length=variant.context_length,
        rope_scaling=variant.rope_scaling,
        named_instruct=is_named_instruct(variant),
    )
    return open_checkpoint(root, overrides)


def locate(job: Job, source: Source) -> Path:
    """The source's folder or file, downloaded if need be."""
    variant = job.variant
    if variant.path:
        return Path(variant.path)
    if variant.urls:
        from llamake.sources import urls

        return urls.download_files(job.store, variant.urls, variant.state / "downloads")
    from llamake.sources import hub_cache

    digests = {role: d for role, d in source.files.items() if not role.startswith(SETTING_ROLE)}
    return hub_cache.intact_snapshot(str(variant.hub), str(source.commit), digests, job.store.memo)


@contextmanager
def unchanged_root(job: Job, source: Source) -> Iterator[Path]:
    """Yield the source's place, and fail unless it holds the described content throughout."""
    root = locate(job, source)

    def signatures() -> dict[str, str]:
        return {role: signature(file) for role, file in source_files(job.variant, root).items()}

    def refuse_changes(before: dict[str, str], after: dict[str, str]) -> None:
        if changed := sorted({role for role, _ in before.items() ^ after.items()}):
            raise LlamakeError(
                f"{root}: {changed[0]} changed during the build, and nothing made from it was "
                "kept. Run the same command again once the source is complete."
            )

    before = signatures()
    files = source_files(job.variant, root)
    refuse_changes(
        source.files, {role: job.store.memo.digest(file) for role, file in files.items()}
    )
    try:
        yield root
    finally:
        # Also after an error, of which the change is then the likelier cause.
        refuse_changes(before, signatures())


@contextmanager
def opened_checkpoint(job: Job, source: Source) -> Iterator["Checkpoint"]:
    with unchanged_root(job, source) as root:
        yield open_at(job.variant, root)
