"""The jobs that need PyTorch. The fork server imports this once, and each job is a fork of it."""

import json
import warnings
from pathlib import Path

import torch
import transformers

# What every trace would otherwise import for itself, on first use.
import transformers.generation.utils
import transformers.modeling_layers
import transformers.modeling_utils

from llamake.census.decompose import decompositions
from llamake.census.entry import Entry
from llamake.census.summary import calls_of
from llamake.census.trace import trace
from llamake.files import read_json


def write_trace(entry: Entry, out: Path) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    out.write_text(json.dumps(trace(entry)))


def write_decompositions(traces: list[Path], out: Path) -> None:
    calls = (call for path in traces for call in calls_of(read_json(path)))
    out.write_text(json.dumps(decompositions(calls)))
