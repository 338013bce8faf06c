"""What the census is asked to trace."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

SURVEY_FILE = Path(__file__).with_name("survey.yaml")


@dataclass(frozen=True)
class Entry:
    """All that decides a model's trace. Names and provenance stay out, so twins share one trace."""

    config: dict[str, Any]  # as in a config.json
    generation: dict[str, Any] = field(default_factory=dict)  # one more way to call generate()
    code: Path | None = None  # the folder of the model's own code, set only when it is trusted
    device: str = "cpu"


@dataclass(frozen=True)
class Subject:
    """An entry as it is reported."""

    name: str
    entry: Entry
    widths: str  # where they came from
    stand_in: str | None = None  # how the traced architecture differs from the named model

    @property
    def label(self) -> str:
        """The only name under which results appear, so a stand-in never passes for the model."""
        if self.stand_in:
            return f"{self.name} (stand-in: {self.entry.config.get('model_type')})"
        return self.name


def read_survey() -> dict[str, dict[str, Any]]:
    """The shipped survey, in the form of the config's `ops.models`."""
    survey: dict[str, dict[str, Any]] = yaml.safe_load(SURVEY_FILE.read_bytes())
    return survey
