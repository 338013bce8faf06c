"""Lazy tensors: places in files, and the joins and reorderings that readers put on top."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from llamake.checkpoint.dtypes import FLOAT_DTYPES, Floats, byte_count, decode
from llamake.checkpoint.source_file import Bytes, SourceFile


class Tensor(ABC):
    """Nothing is read until rows are asked for. The rows of a vector are its elements."""

    def __init__(self, shape: tuple[int, ...], dtype: str, files: Sequence[SourceFile]) -> None:
        self.shape = shape
        self.dtype = dtype
        self.files = tuple(files)
        self.label = ""  # its name in the checkpoint, for messages

    @property
    def path(self) -> Path:
        return self.files[0].path

    @property
    def row_length(self) -> int:
        return math.prod(self.shape[1:])

    @abstractmethod
    def raw_rows(self, start: int, stop: int) -> Bytes:
        """Rows in the stored type, as (rows, bytes of a row). The range must be in bounds."""

    def rows(self, start: int, stop: int) -> Floats:
        """What `array[start:stop]` gives, in float32."""
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        if start >= stop:
            return np.empty((0, *self.shape[1:]), np.float32)
        return self._decode(self.raw_rows(start, stop), start).reshape(-1, *self.shape[1:])

    def read(self) -> Floats:
        return self.rows(0, self.shape[0])

    def row_ranges(self, elements: int) -> Iterator[tuple[int, int]]:
        """Covers the tensor in ranges of about `elements` values."""
        step = max(1, elements // self.row_length)
        for start in range(0, self.shape[0], step):
            yield start, min(start + step, self.shape[0])

    def _decode(self, raw: Bytes, first_row: int) -> Floats:
        return decode(raw, self.dtype)


class Stored(Tensor):
    """Rows that follow each other in one file, so that the core can map them."""

    def __init__(self, file: SourceFile, offset: int, shape: tuple[int, ...], dtype: str) -> None:
        super().__init__(shape, dtype, [file])
        self.offset = offset

    @property
    def row_bytes(self) -> int:
        return byte_count(self.dtype, self.row_length)

    @property
    def end(self) -> int:
        return self.offset + byte_count(self.dtype, math.prod(self.shape))

    def raw_rows(self, start: int, stop: int) -> Bytes:
        data = self.files[0].read(
            self.offset + start * self.row_bytes, (stop - start) * self.row_bytes
        )
        return data.reshape(stop - start, -1)

    def mapped_rows(self) -> Bytes:
        """All of `raw_rows`, in place in the file's mapping."""
        self.files[0].require(self.end)
        data = self.files[0].mapped()[self.offset : self.offset + self.shape[0] * self.row_bytes]
        return data.reshape(self.shape[0], -1)


class Grouped(Stored):
    """llama2.c's Q8_0: int8 values, then a float32 scale per group. Groups may span rows."""

    def __init__(
        self, file: SourceFile, offset: int, shape: tuple[int, ...], group_size: int
    ) -> None:
        super().__init__(file, offset, shape, "q8_grouped")
        self.group_size = group_size
        self.scales_offset = offset + math.prod(shape)

    @property
    def row_bytes(self) -> int:
        return self.row_length

    @property
    def end(self) -> int:
        return self.scales_offset + 4 * (math.prod(self.shape) // self.group_size)

    def _decode(self, raw: Bytes, first_row: int) -> Floats:
        first_group, skipped = divmod(first_row * self.row_length, self.group_size)
        groups = math.ceil((skipped + raw.size) / self.group_size)
        scales = self.files[0].read(self.scales_offset + 4 * first_group, 4 * groups)
        per_value = scales.view(np.float32).repeat(self.group_size)[skipped : skipped + raw.size]
        return per_value * raw.view(np.int8).reshape(-1)


class Strided(Tensor):
    """A matrix saved as a view of another: some of its columns, or its transpose."""

    def __init__(
        self,
        file: SourceFile,
        offset: int,
        shape: tuple[int, ...],
        dtype: str,
        strides: Sequence[int],  # in elements; one of the two is 1
    ) -> None:
        super().__init__(shape, dtype, [file])
        self._offset = offset
        self._strides = strides

    def raw_rows(self, start: int, stop: int) -> Bytes:
        row_stride, column_stride = self._strides
        if column_stride == 1:
            lines = [self._run(row * row_stride, self.row_length) for row in range(start, stop)]
        else:
            starts = range(start, start + self.row_length * column_stride, column_stride)
            lines = [self._run(first, stop - start) for first in starts]
        return np.stack(lines, axis=0 if column_stride == 1 else 1).reshape(stop - start, -1)

    def _run(self, first: int, count: int) -> Bytes:
        size = byte_count(self.dtype, 1)
        return self.files[0].read(self._offset + first * size, count * size).reshape(count, size)


class Joined(Tensor):
    """Equal shards of a matrix, joined along an axis."""

    def __init__(self, parts: Sequence[Tensor], axis: int) -> None:
        shape = list(parts[0].shape)
        shape[axis] *= len(parts)
        super().__init__(tuple(shape), parts[0].dtype, [f for part in parts for f in part.files])
        self._parts = parts
        self._axis = axis

    def raw_rows(self, start: int, stop: int) -> Bytes:
        if self._axis == 1:
            return np.concatenate([part.raw_rows(start, stop) for part in self._parts], axis=1)
        height = self._parts[0].shape[0]
        pieces = [
            self._parts[top // height].raw_rows(max(start - top, 0), min(stop - top, height))
            for top in range(start - start % height, stop, height)
        ]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


class Interleaved(Tensor):
    """Q or K rows taken from Hugging Face's order, two halves to a head, into Meta's pairs."""

    def __init__(self, halves: Tensor, head_size: int) -> None:
        super().__init__(halves.shape, halves.dtype, halves.files)
        self.label = halves.label
        self._halves = halves
        self._head_size = head_size

    def raw_rows(self, start: int, stop: int) -> Bytes:
        size = self._head_size
        first, last = start - start % size, stop + -stop % size
        heads = self._halves.raw_rows(first, last).reshape((last - first) // size, 2, size // 2, -1)
        return heads.swapaxes(1, 2).reshape(last - first, -1)[start - first : stop - first]

    def row_ranges(self, elements: int) -> Iterator[tuple[int, int]]:
        head = self._head_size * self.row_length
        return super().row_ranges(max(1, elements // head) * head)


def same_values(first: Tensor, second: Tensor) -> bool:
    """Compares a little at a time, so that tensors that differ cost one small read."""
    if first.shape != second.shape:
        return False
    if isinstance(first, Stored) and isinstance(second, Stored):
        places = {(tensor.files, tensor.offset, tensor.dtype) for tensor in (first, second)}
        if len(places) == 1:
            return True
    comparable = first.dtype == second.dtype and first.dtype in FLOAT_DTYPES
    return all(
        (comparable and first.raw_rows(*span).tobytes() == second.raw_rows(*span).tobytes())
        or np.array_equal(first.rows(*span), second.rows(*span))
        for span in first.row_ranges(1 << 17)
    )
