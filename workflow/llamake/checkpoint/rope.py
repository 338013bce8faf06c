"""RoPE scaling, from the dictionary that both config.json and llamake's own config use."""

import math
from dataclasses import replace

from llamake.architecture import Architecture
from llamake.checkpoint.settings import Settings, as_float32
from llamake.errors import LlamakeError

_TYPE_KEYS = ("rope_type", "type")
_OVERRIDE_KEYS = (
    *_TYPE_KEYS,
    "factor",
    "low_freq_factor",
    "high_freq_factor",
    "original_max_position_embeddings",
)


def scaling_type(scaling: Settings) -> str | None:
    return next((scaling.text(key) for key in _TYPE_KEYS if key in scaling), None)


def overridden(recorded: Settings, override: object) -> Settings:
    """The user's `rope_scaling`. One that names no type amends the checkpoint's own scaling."""
    if override is None:
        return recorded
    given = Settings("rope_scaling", override)
    for key in given.values:
        if key not in _OVERRIDE_KEYS:
            raise given.unsupported(key, f"The keys are {', '.join(_OVERRIDE_KEYS)}.")
    if scaling_type(given):
        return given
    if scaling_type(recorded) in (None, "default"):
        raise LlamakeError("rope_scaling has no rope_type. Set it to linear, llama3 or none.")
    return Settings(given.origin, {**recorded.values, **given.values})


def with_scaling(architecture: Architecture, scaling: Settings) -> Architecture:
    """`architecture` with this scaling in place of any that it had."""
    plain = replace(architecture, rope_linear_factor=1.0, rope_divisors=None)
    kind = scaling_type(scaling)
    if kind is None and "factor" in scaling:
        raise scaling.invalid("rope_type", "linear or llama3, since a factor is given")
    if kind in (None, "default", "none"):
        return plain
    if kind == "linear":
        return replace(plain, rope_linear_factor=scaling.number("factor"))
    if kind == "llama3":
        return replace(plain, rope_divisors=_llama3_divisors(plain, scaling))
    raise LlamakeError(
        f"{scaling.origin}: {kind} RoPE scaling is not implemented; linear and llama3 are. "
        "To run the model unscaled, within its original context, set rope_scaling to "
        "{rope_type: none}."
    )


def _llama3_divisors(plain: Architecture, scaling: Settings) -> tuple[float, ...]:
    """Slows the pairs that turn fewer than `low` times in the original context by `factor`,
    keeps those that turn more than `high` times, and blends between the two."""
    factor = scaling.number("factor")
    low, high = scaling.number("low_freq_factor", 1.0), scaling.number("high_freq_factor", 4.0)
    original_context = scaling.count("original_max_position_embeddings", 8192)
    if high < low:
        raise scaling.invalid("high_freq_factor", "at least low_freq_factor")

    def divisor(frequency: float) -> float:
        turns = original_context * frequency / math.tau
        if turns >= high:
            return 1.0
        kept = 0.0 if turns <= low else (turns - low) / (high - low)
        return as_float32(1 / ((1 - kept) / factor + kept))

    return tuple(map(divisor, plain.rope_frequencies()))
