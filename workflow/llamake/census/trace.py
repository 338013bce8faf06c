"""One model's trace: every phase, on every route through the model's code."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch

from llamake.census import phases
from llamake.census.entry import Entry
from llamake.census.failure import explain
from llamake.census.models import Config, Model, empty_model, fake_model, load_config, real_model
from llamake.census.shrink import fewest_layers, narrowed
from llamake.errors import LlamakeError

TOKENS = 512
NARROW_TOKENS = 12

Run = Callable[[Model, int], phases.Recordings]
Route = dict[str, str]  # transformers' keywords that choose between implementations


def trace(entry: Entry) -> dict[str, Any]:
    """Each route's phases, with their distinct calls, and the forward FLOPs at full depth."""
    if entry.device == "cuda" and not torch.cuda.is_available():
        raise LlamakeError("ops.device is cuda, but PyTorch finds no CUDA device: set it to cpu")
    config, repeats = fewest_layers(entry, load_config(entry))
    return {
        "layers": round(sum(repeats.values())),
        "traced_layers": len(repeats),
        "tokens": sequence_length(config),
        "routes": {
            name: _trace_route(entry, config, repeats, route)
            for name, route in _routes(empty_model(entry, config)).items()
        },
    }


def sequence_length(config: Config) -> int:
    # Half of a short context, as some models spend positions on an offset.
    context = getattr(config, "max_position_embeddings", None) or TOKENS
    return TOKENS if context >= TOKENS else context // 2


def _routes(model: Model) -> dict[str, Route]:
    """A back end needs only one of these. The first is the one that transformers picks."""
    attention = {"eager attention": {"attn_implementation": "eager"}}
    if model.config._attn_implementation == "sdpa":
        attention = {"fused attention": {"attn_implementation": "sdpa"}} | attention
    if getattr(model.config, "_experts_implementation", None) in (None, "eager"):
        return attention
    experts: dict[str, Route] = {
        "grouped experts": {},
        "eager experts": {"experts_implementation": "eager"},
    }
    return {
        f"{first}, {second}": attention[first] | experts[second]
        for first, second in itertools.product(attention, experts)
    }


def _trace_route(
    entry: Entry, config: Config, repeats: dict[str, float], route: Route
) -> dict[str, Any]:
    fake = fake_model(entry, config, **route)
    narrow = cache(lambda: real_model(entry, narrowed(config), **route))

    def on_real_tensors(run: Run) -> dict[str, Any]:
        return _describe(run(narrow(), NARROW_TOKENS), narrow=True)

    def at_true_width(run: Run) -> dict[str, Any]:
        # Code asks for values in many ways (item, nonzero, tolist, numpy), each with its own error.
        with suppress(RuntimeError, TypeError):
            return _describe(run(fake, sequence_length(config)), narrow=False)
        return on_real_tensors(run)

    traced = at_true_width(partial(phases.run_forward, repeats=repeats))
    if fake.can_generate():
        generate = partial(phases.run_generate, settings=entry.generation)
        traced |= _attempt("decode", lambda: at_true_width(phases.run_decode))
        traced |= _attempt("generate", lambda: on_real_tensors(generate))
    return traced | _attempt("backward", lambda: at_true_width(phases.run_training))


def _attempt(phase: str, run: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """A model's own code often runs forward and no further. That much is worth reporting."""
    try:
        return run()
    except Exception as error:
        return {phase: {"failure": explain(error), "narrow": False, "calls": []}}


def _describe(recordings: phases.Recordings, narrow: bool) -> dict[str, Any]:
    described: dict[str, Any] = {}
    for phase, recorder in recordings.items():
        described[phase] = {"narrow": narrow, "calls": recorder.calls()}
        if phase == "forward" and not narrow:
            described[phase]["flops"] = dict(+recorder.flops)
    return described
