"""The jobs that need PyTorch. The fork server imports this once, and each job is a fork of it."""

import warnings
from pathlib import Path
from typing import Any

import torch

# What every trace would otherwise import for itself, on first use.
import transformers.generation.utils
import transformers.modeling_layers
import transformers.modeling_utils  # noqa: F401

from llamake.census.decompose import decompositions
from llamake.census.entry import Entry
from llamake.census.summary import calls_of
from llamake.census.trace import trace
from llamake.files import read_json


def trace_on_one_thread(entry: Entry) -> dict[str, Any]:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")  # again, as importing transformers puts its own filters first
    return trace(entry)


def decompose_traces(traces: list[Path]) -> dict[str, Any]:
    return decompositions(call for path in traces for call in calls_of(read_json(path)))
