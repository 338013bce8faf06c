"""Finds the tensors of a safetensors file. The library maps files and does not give offsets."""

import json
from typing import Any

from llamake.checkpoint.source_file import SourceFile
from llamake.checkpoint.tensor import Stored, Tensor
from llamake.errors import LlamakeError

MAX_HEADER_BYTES = 16 << 20  # about 100,000 tensors
_DTYPES = {"F32": "f32", "F16": "f16", "BF16": "bf16"}


def read_safetensors(file: SourceFile) -> dict[str, Tensor]:
    length = int.from_bytes(file.start[:8], "little")
    file.require(8 + length)
    if length > MAX_HEADER_BYTES:
        raise file.damaged(f"its header claims {length} bytes, of {MAX_HEADER_BYTES} allowed")
    try:
        entries = json.loads(file.read(8, length).tobytes())
        entries.pop("__metadata__", None)
        tensors = {name: _tensor(file, 8 + length, name, entry) for name, entry in entries.items()}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise file.damaged(f"its header is not a list of tensors ({error!r:.100})") from error
    end = 8 + length
    for name, tensor in sorted(tensors.items(), key=lambda item: (item[1].offset, item[1].end)):
        if tensor.offset != end:
            raise file.damaged(f"{name} does not start where the tensor before it ends")
        end = tensor.end
    file.require(end)
    return dict(tensors)


def unsupported_dtype(file: SourceFile, name: str, dtype: str) -> LlamakeError:
    return LlamakeError(
        f"{file.path}: {name} is stored as {dtype}; llamake reads float32, float16 and bfloat16 "
        "checkpoints. Use the model's original, unquantized weights."
    )


def _tensor(file: SourceFile, data_start: int, name: str, entry: Any) -> Stored:
    shape, (start, stop) = tuple(entry["shape"]), entry["data_offsets"]
    if len(shape) > 8 or not all(type(n) is int and 0 <= n < 2**63 for n in (*shape, start, stop)):
        raise file.damaged(f"{name} has an impossible shape or offset")
    if entry["dtype"] not in _DTYPES:
        raise unsupported_dtype(file, name, entry["dtype"])
    tensor = Stored(file, data_start + start, shape, _DTYPES[entry["dtype"]])
    if tensor.end != data_start + stop:
        raise file.damaged(
            f"{name} has {stop - start} bytes, but its shape calls for {tensor.end - tensor.offset}"
        )
    return tensor
