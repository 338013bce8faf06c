"""Reads every weight of an export back, and holds it to the bound of its type."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from llamake import native
from llamake.checkpoint.dtypes import Floats
from llamake.checkpoint.source_file import Bytes
from llamake.checkpoint.tensor import Grouped, Stored, Tensor
from llamake.errors import LlamakeError
from llamake.verify.unit import COMPARE

_BLOCK_WEIGHTS = 1 << 17  # both copies stay in the caches
_NAMED = 3

Reader = Callable[[int, int], Bytes]  # as Tensor.raw_rows

# Rounding to nearest moves a value by at most this share of it; below the normal range, this far.
_F16_SHARE, _F16_TINY = 2.0**-11, 2.0**-25
_BF16_SHARE, _F32_TINY = 2.0**-8, 2.0**-126
_F32_SLACK = 2.0**-20  # for the float32 arithmetic of the quantizer, and of this check


class Bound(NamedTuple):
    """See engine/compare.h."""

    absolute: float = 0.0
    of_weight: float = 0.0
    of_peak: float = 0.0
    reach: float = 1.0


# An integer type is off by half a step, and by its scale's rounding at the largest step count.
_BOUNDS = {
    "f32": Bound(),
    "f16": Bound(_F16_TINY, of_weight=_F16_SHARE),
    "bf16": Bound(_F32_TINY, of_weight=_BF16_SHARE),
    "q8_0": Bound(127 * _F16_TINY, _F16_SHARE, of_peak=0.5 / 127 * 1.001 + _F32_SLACK),
    "q8_grouped": Bound(127 * _F32_TINY, of_peak=0.5 / 127 + _F32_SLACK),
    # Steps run from -8 to 7, so a weight opposite the peak is clipped past 7.5.
    "q4_0": Bound(8 * _F16_TINY, _F16_SHARE, of_peak=0.5 / 8 * 1.001, reach=7.5 / 8),
}
_GGUF_GROUP = 32


@dataclass(frozen=True)
class Deviation:
    outside: int  # weights beyond the bound
    error_squares: float
    source_squares: float


def measure_tensors(
    source: Mapping[str, Tensor], stored: Mapping[str, Tensor], threads: int, mapped: bool = False
) -> dict[str, Deviation]:
    """The two have the same shapes, but either may lack an output matrix that it ties.

    `mapped` reads the stored file in place, which is faster if it fits in memory, and else slower.
    """

    def measure(name: str) -> Deviation:
        expected, found = (side.get(name, side["token_embd.weight"]) for side in (source, stored))
        return _measure(expected, found, _in_place(found) if mapped else found.raw_rows)

    names = list({**source, **stored})
    with ThreadPoolExecutor(threads) as pool:
        return dict(zip(names, pool.map(measure, names), strict=True))


def check_bounds(deviations: Mapping[str, Deviation]) -> str:
    bad = [f"{name} ({found.outside})" for name, found in deviations.items() if found.outside]
    if bad:
        others = f" and {len(bad) - _NAMED} more tensors" if len(bad) > _NAMED else ""
        raise LlamakeError(
            "weights differ from the source's by more than rounding allows in "
            f"{', '.join(bad[:_NAMED])}{others}"
        )
    return f"every weight of {len(deviations)} tensors is within its rounding bound"


def error_by_layer(deviations: Mapping[str, Deviation]) -> list[float | None]:
    """Each layer's RMS error over its RMS weight; None where the file holds no numbers."""
    layers = defaultdict(list)
    for name, deviation in deviations.items():
        if name.startswith("blk.") and "norm" not in name and name.endswith(".weight"):
            layers[int(name.split(".")[1])].append(deviation)
    return [_relative_error(layers[layer]) for layer in sorted(layers)]


def _relative_error(deviations: list[Deviation]) -> float | None:
    error = sum(deviation.error_squares for deviation in deviations)
    size = sum(deviation.source_squares for deviation in deviations)
    return math.sqrt(error / (size or 1)) if math.isfinite(error) else None


def _measure(source: Tensor, stored: Tensor, read_stored: Reader) -> Deviation:
    ffi, lib = native.load(COMPARE)
    total, bound = ffi.new("Deviation *"), ffi.new("Bound *", _BOUNDS[stored.dtype])
    spans, group = list(source.row_ranges(_BLOCK_WEIGHTS)), _group_size(stored)
    sides = _blocks(source, source.raw_rows, spans), _blocks(stored, read_stored, spans)
    for blocks in zip(*sides, strict=True):
        pointers = [ffi.from_buffer("float[]", block) for block in blocks]
        lib.add_deviation(total, *pointers, blocks[0].size // group, group, bound)
    return Deviation(total.outside, total.error_squares, total.source_squares)


def _in_place(stored: Tensor) -> Reader:
    if not isinstance(stored, Stored):
        return stored.raw_rows
    rows = stored.mapped_rows()
    return lambda start, stop: rows[start:stop]


def _blocks(tensor: Tensor, read: Reader, spans: list[tuple[int, int]]) -> Iterator[Floats]:
    """Each span's rows, valid until the next. Fresh arrays would cost more than the comparison."""
    ffi, lib = native.load(COMPARE)
    widen = getattr(lib, f"widen_{tensor.dtype}", None)
    buffer = np.empty((spans[0][1], tensor.row_length), np.float32)
    for start, stop in spans:
        if tensor.dtype == "f32":
            yield read(start, stop).view(np.float32)
        elif widen is None:
            yield tensor.rows(start, stop)
        else:
            block, data = buffer[: stop - start], read(start, stop).ravel()
            widen(ffi.from_buffer("float[]", block), ffi.from_buffer("uint8_t[]", data), block.size)
            yield block


def _group_size(stored: Tensor) -> int:
    """The weights that share a scale. Float types have none, and go a row at a time."""
    if isinstance(stored, Grouped):
        return stored.group_size
    return _GGUF_GROUP if _BOUNDS[stored.dtype].of_peak else stored.row_length
