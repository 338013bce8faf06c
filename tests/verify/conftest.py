from dataclasses import dataclass, field
from pathlib import Path

import pytest

from llamake.checkpoint.model import Checkpoint, Overrides
from llamake.checkpoint.reader import open_checkpoint
from llamake.export.writer import export
from llamake.verify.reference import write_reference
from llamake.verify.settings import SmokeSettings
from llamake.verify.smoke import smoke_test


@dataclass
class Gate:
    """One source with its reference, and an export that a test may spoil before it is judged."""

    source: Checkpoint
    folder: Path
    settings: SmokeSettings = field(default_factory=SmokeSettings)

    def __post_init__(self):
        write_reference(self.source, self.settings.prompts, self.folder / "reference", 1)

    def export(self, name, checkpoint=None):
        """Exports `checkpoint` in the source's place. Like a store object, it lies alone."""
        self.name, self.file = name, self.folder / name / "object"
        self.file.parent.mkdir(exist_ok=True)
        export(checkpoint or self.source, name, self.file, 1)
        return self

    def report(self):
        reference = self.folder / "reference"
        return smoke_test(self.source, self.name, self.file, reference, self.settings, 1)

    def failures(self):
        report = self.report()
        failed = {c["name"]: c["detail"] for c in report["checks"] if not c["passed"]}
        assert report["verdict"] == ("fail" if failed else "pass")
        return failed


@pytest.fixture
def gate(tmp_path_factory):
    def build(source, smoke=None, **overrides):
        checkpoint = open_checkpoint(source, Overrides(**overrides))
        settings = SmokeSettings.from_config(smoke or {})
        return Gate(checkpoint, tmp_path_factory.mktemp("gate"), settings)

    return build
