"""The jobs that need PyTorch. The fork server imports this once, and each job is a fork of it."""

import logging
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


def trace_quietly(entry: Entry) -> dict[str, Any]:
    _settle()
    return trace(entry)


def decompose_quietly(traces: list[Path]) -> dict[str, Any]:
    _settle()
    calls = (call for path in traces for call in calls_of(read_json(path)))
    return decompositions(calls)


def _settle() -> None:
    """Both libraries log errors that a trace handles, such as a value asked of a fake."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
