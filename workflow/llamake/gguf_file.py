"""Parses a GGUF header: its metadata, and where its tensors lie.

The gguf package's reader takes seconds over a vocabulary and trusts the sizes that it reads.
"""

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from llamake.errors import LlamakeError
from llamake.file_kinds import refuse_placeholder

GGUF_MAGIC = b"GGUF"
DEFAULT_ALIGNMENT = 32

# The largest vocabularies take about 15 MB and 500,000 strings; Llama 405B has 1,138 tensors.
MAX_HEADER_BYTES = 128 << 20
MAX_STRINGS = 2_000_000
MAX_ENTRIES = 100_000
MAX_DIMENSIONS = 4

_STRING, _ARRAY = 8, 9
_NUMBERS = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}


@dataclass(frozen=True)
class GgufTensor:
    shape: tuple[int, ...]  # slowest axis first, as in numpy
    ggml_type: int
    offset: int  # from the start of the file


@dataclass(frozen=True)
class GgufFile:
    metadata: dict[str, Any]  # number arrays are ndarrays; strings keep bad UTF-8 as surrogates
    tensors: dict[str, GgufTensor]


def read_gguf(path: Path) -> GgufFile:
    if not refuse_placeholder(path).startswith(GGUF_MAGIC):
        raise LlamakeError(f"{path} is not a GGUF file: it does not start with GGUF.")
    with path.open("rb", buffering=1 << 18) as file:
        return _Parser(path, file).parse()


class _Parser:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path = path
        self._file = file
        self._size = os.fstat(file.fileno()).st_size
        self._bytes_left = min(self._size, MAX_HEADER_BYTES)
        self._strings_left = MAX_STRINGS

    def parse(self) -> GgufFile:
        _, version, n_tensors, n_keys = struct.unpack("<4sIQQ", self._take(24))
        if version not in (2, 3):
            raise LlamakeError(
                f"{self._path} is GGUF version {version}; llamake reads little-endian versions "
                "2 and 3. Export it again from its checkpoint."
            )
        if max(n_tensors, n_keys) > MAX_ENTRIES:
            raise self._damaged(f"it claims {n_tensors} tensors and {n_keys} keys")
        metadata = {self._string(): self._value(self._number("I")) for _ in range(n_keys)}
        entries = {self._string(): self._tensor_entry() for _ in range(n_tensors)}
        if len(metadata) < n_keys or len(entries) < n_tensors:
            raise self._damaged("a name occurs twice")
        alignment = metadata.get("general.alignment", DEFAULT_ALIGNMENT)
        if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
            raise self._damaged("general.alignment is not a power of two")
        start = self._file.tell() + -self._file.tell() % alignment
        tensors = {
            name: GgufTensor(shape, ggml_type, start + offset)
            for name, (shape, ggml_type, offset) in entries.items()
        }
        return GgufFile(metadata, tensors)

    def _tensor_entry(self) -> tuple[tuple[int, ...], int, int]:
        rank = self._number("I")
        if rank > MAX_DIMENSIONS:
            raise self._damaged(f"a tensor claims {rank} dimensions")
        sizes = [self._number("Q") for _ in range(rank)]
        return tuple(reversed(sizes)), self._number("I"), self._number("Q")

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._number(self._number_code(kind))
        kind, count = self._number("I"), self._number("Q")
        if kind != _STRING:
            dtype = np.dtype("<" + self._number_code(kind))
            return np.frombuffer(self._take(count * dtype.itemsize), dtype)
        self._strings_left -= count
        if self._strings_left < 0:
            raise self._damaged(f"it claims more than {MAX_STRINGS} strings")
        return self._strings(count)

    def _number_code(self, kind: int) -> str:
        if kind not in _NUMBERS:
            raise self._damaged(f"a value has the unknown type {kind}")
        return _NUMBERS[kind]

    def _number(self, code: str) -> Any:
        return struct.unpack("<" + code, self._take(struct.calcsize("<" + code)))[0]

    def _string(self) -> str:
        return self._strings(1)[0]

    def _strings(self, count: int) -> list[str]:
        """`_take`, unrolled: a vocabulary is read on the way to every first token."""
        read, from_bytes, left = self._file.read, int.from_bytes, self._bytes_left
        strings = []
        for _ in range(count):
            length = from_bytes(read(8), "little")
            left -= 8 + length
            if left < 0:
                raise self._too_short(length)
            strings.append(read(length).decode("utf-8", "surrogateescape"))
        self._bytes_left = left
        return strings

    def _take(self, count: int) -> bytes:
        self._bytes_left -= count
        if self._bytes_left < 0 or len(data := self._file.read(count)) < count:
            raise self._too_short(count)
        return data

    def _too_short(self, wanted: int) -> LlamakeError:
        return self._damaged(
            f"its header needs at least {self._file.tell() + wanted} bytes; the file has "
            f"{self._size}, and a header may take {MAX_HEADER_BYTES >> 20} MiB"
        )

    def _damaged(self, cause: str) -> LlamakeError:
        return LlamakeError(
            f"{self._path} is truncated or damaged: {cause}. Download or export it again."
        )
