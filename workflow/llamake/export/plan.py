"""A weight file before it is written: what goes into it, in order."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from llamake.checkpoint.dtypes import layout_of
from llamake.checkpoint.source_file import Bytes
from llamake.checkpoint.tensor import Tensor
from llamake.export.convert import Encoding, encode_rows

# Large enough that Python's share is small, and small enough to stay in the processor's cache.
PIECE_ELEMENTS = 1 << 18


class Piece(NamedTuple):
    """A stretch of the file that can be made apart from all others."""

    size: int
    fill: Callable[[Bytes], None]


@dataclass(frozen=True)
class Encoded:
    name: str
    tensor: Tensor
    encoding: Encoding

    def __len__(self) -> int:
        return self.encoding.size(math.prod(self.tensor.shape))

    def pieces(self) -> Iterator[Piece]:
        for start, stop in self.tensor.row_ranges(PIECE_ELEMENTS):
            size = self.encoding.size((stop - start) * self.tensor.row_length)
            fill = partial(encode_rows, self.name, self.tensor, start, stop, self.encoding)
            yield Piece(size, fill)


@dataclass(frozen=True)
class Computed:
    """A table that is not in the checkpoint, and may be too large to hold."""

    n_rows: int
    row_bytes: int
    rows: Callable[[int, int], bytes]

    def __len__(self) -> int:
        return self.n_rows * self.row_bytes

    def pieces(self) -> Iterator[Piece]:
        step = max(1, PIECE_ELEMENTS // self.row_bytes)
        for start in range(0, self.n_rows, step):
            yield _literal(self.rows(start, min(start + step, self.n_rows)))


Part = bytes | Encoded | Computed


@dataclass(frozen=True)
class Plan:
    parts: list[Part]
    notes: list[str]  # what the user should know about this file

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))

    def pieces(self) -> Iterator[Piece]:
        for part in filter(len, self.parts):
            yield from [_literal(part)] if isinstance(part, bytes) else part.pieces()


def _literal(data: bytes) -> Piece:
    return Piece(len(data), lambda out: np.copyto(out, np.frombuffer(data, np.uint8)))


def tensor_dtype(shape: tuple[int, ...], precision: str) -> str:
    """In a GGUF, norms and biases stay float32, and rows that are not whole blocks float16."""
    if len(shape) == 1:
        return "f32"
    return "f16" if shape[-1] % layout_of(precision).block_elements else precision
