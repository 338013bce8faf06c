"""What a checkpoint computes, kept so that every export can be held against it."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from llamake.verify.agreement import Logits


@dataclass(frozen=True)
class Reference:
    sequences: list[list[int]]  # the fixed passage, then each prompt
    logits: list[Logits]  # of each sequence's last positions
    probe_ids: list[list[int]]  # the source tokenizer's ids for TOKENIZER_PROBES

    def save(self, path: Path) -> None:
        """A line of JSON, then one array in NumPy's format for each sequence."""
        with path.open("wb") as file:
            file.write(json.dumps([self.sequences, self.probe_ids]).encode() + b"\n")
            for logits in self.logits:
                np.save(file, logits)

    @staticmethod
    def load(path: Path) -> "Reference":
        with path.open("rb") as file:
            sequences, probe_ids = json.loads(file.readline())
            return Reference(sequences, [np.load(file) for _ in sequences], probe_ids)
