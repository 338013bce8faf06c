"""One variant of a model: its settings, and where its files go in a project."""

from pathlib import Path
from typing import Any, NamedTuple

from llamake.locations import DIST_DIR, RESULTS_DIR, STATE_DIR

VARIANTS_DIR = STATE_DIR / "variants"


class Variant(NamedTuple):
    """Settings as jobs get them: paths are absolute, and no address with a secret is among them."""

    model: str
    name: str
    exports: list[str]
    hub: str | None = None
    revision: str | None = None
    path: str | None = None
    urls: dict[str, str] | None = None  # SHA-256 by file name
    smoke: dict[str, Any] | None = None
    tokenizer: str | None = None
    chat: str | None = None  # "none", a known template's name, or an absolute path
    context_length: int | None = None
    rope_scaling: dict[str, Any] | None = None
    verify_checklist: bool = True

    @property
    def label(self) -> str:
        return f"{self.model}/{self.name}"

    @property
    def chat_file(self) -> Path | None:
        return Path(self.chat) if self.chat and Path(self.chat).is_absolute() else None

    @property
    def results(self) -> Path:
        return RESULTS_DIR / self.label

    @property
    def dist(self) -> Path:
        return DIST_DIR / self.label

    @property
    def state(self) -> Path:
        return VARIANTS_DIR / self.label

    @property
    def request_file(self) -> Path:
        """Every job's input: rewritten when anything that the variant depends on has changed."""
        return self.state / "request.json"

    @property
    def source_file(self) -> Path:
        return self.receipt("fetch")

    @property
    def revision_note(self) -> Path:
        """What an unpinned revision was last resolved to."""
        return self.state / "revision.json"

    @property
    def manifest_file(self) -> Path:
        return self.results / "manifest.json"

    @property
    def manifest_copy(self) -> Path:
        """What the manifest held when it was written, to notice an edit."""
        return self.state / "manifest.json"

    @property
    def dist_record(self) -> Path:
        """The files that were copied to dist/, as they were then."""
        return self.state / "dist.json"

    @property
    def report_page(self) -> Path:
        return self.state / "report.html"

    def receipt(self, job_name: str) -> Path:
        """What a job leaves to tell Snakemake that it is done."""
        return self.state / "done" / f"{job_name}.json"

    def step_file(self, step: str) -> Path:
        """A step's last recipe and outcome. Unlike a receipt, it outlives the start of a rerun."""
        return self.state / "steps" / f"{step}.json"

    @property
    def steps(self) -> list[str]:
        """The names of the cached steps that this variant may have, in order."""
        per_export = [f"{kind} {export}" for export in self.exports for kind in ("export", "smoke")]
        return [
            "download",
            "inspect",
            "checklist",
            "tokenizer",
            "reference",
            *per_export,
            "licence",
        ]

    @property
    def artifacts(self) -> list[Path]:
        """The results that are known before the source is read."""
        files = (self.weight_file, self.smoke_file)
        return [self.results / "tokenizer.gguf", *(f(e) for e in self.exports for f in files)]

    def weight_file(self, export: str) -> Path:
        return self.results / f"model.{export}"

    def smoke_file(self, export: str) -> Path:
        return self.results / "smoke" / f"{export}.json"
