"""Finds the tensors of torch.save files, which are then read in place like any others."""

import json
import struct
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import llamake.checkpoint.pickle_index as pickle_index
from llamake.checkpoint.dtypes import byte_count
from llamake.checkpoint.safetensors_file import unsupported_dtype
from llamake.checkpoint.source_file import SourceFile
from llamake.checkpoint.tensor import Stored, Strided, Tensor
from llamake.errors import LlamakeError

PICKLE_MAGIC = b"\x80"
MAX_INDEX_BYTES = 16 << 20  # the pickle itself, without tensor data: about 100 kB for a 70B model
TIME_LIMIT_S = 300  # importing torch from a cold network disk can take minutes
_DTYPES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_SAVE_AGAIN = "If you trust it, load it with torch and save its state_dict again with torch.save."


@dataclass(frozen=True)
class Pickled:
    tensors: dict[str, Tensor]
    model_args: dict[str, Any] | None  # llama2.c's training checkpoints have them


def read_pickles(files: Sequence[SourceFile]) -> list[Pickled]:
    """Takes all of a checkpoint's files at once, to import torch once."""
    records = [_data_records(file) for file in files]
    indexes = _index([str(file.path) for file in files])
    return [_located(*each) for each in zip(files, indexes, records, strict=True)]


def _index(paths: list[str]) -> list[dict[str, Any]]:
    if "torch" in sys.modules:  # nothing to save by a second process
        return [pickle_index.index_file(path) for path in paths]
    # -P keeps the user's folder off the module path.
    command = [sys.executable, "-P", pickle_index.__file__, *paths]
    try:
        done = subprocess.run(command, capture_output=True, timeout=TIME_LIMIT_S, check=True)
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        last_words = (error.stderr or b"").decode(errors="replace").strip().rpartition("\n")[2]
        raise LlamakeError(
            f"torch could not read {', '.join(paths)}: {last_words or 'it crashed or hung'}. "
            "Check that torch is installed, or download the checkpoint again."
        ) from error
    indexes: list[dict[str, Any]] = json.loads(done.stdout.splitlines()[-1])
    return indexes


def _data_records(file: SourceFile) -> dict[int, int]:
    """The size of each uncompressed member of the archive, by where its data starts."""
    if file.start.startswith(PICKLE_MAGIC):
        raise LlamakeError(
            f"{file.path} is a bare pickle, as torch wrote before version 1.6. It was not "
            f"loaded, since it could run code and cannot be read in parts. {_SAVE_AGAIN}"
        )
    try:
        with zipfile.ZipFile(file.path) as archive:
            members = archive.infolist()
            if any(m.file_size > MAX_INDEX_BYTES for m in members if not _is_storage(m)):
                raise file.damaged(f"its index is larger than {MAX_INDEX_BYTES >> 20} MiB")
            orders = [archive.read(m) for m in members if m.filename.endswith("/byteorder")]
    except LlamakeError:
        raise
    except Exception as error:  # zipfile raises a dozen kinds
        raise LlamakeError(
            f"{file.path} is truncated or damaged: its {file.size} bytes are not a whole "
            f"PyTorch archive ({error}). Download it again."
        ) from error
    if b"big" in orders:
        raise LlamakeError(f"{file.path} holds big-endian numbers. {_SAVE_AGAIN}")
    return {
        _data_start(file, member): member.file_size
        for member in members
        if _is_storage(member) and member.compress_type == zipfile.ZIP_STORED
    }


def _is_storage(member: zipfile.ZipInfo) -> bool:
    return member.filename.split("/")[-2:-1] == ["data"] and member.filename[-1].isdigit()


def _data_start(file: SourceFile, member: zipfile.ZipInfo) -> int:
    if member.header_offset < 0:
        raise file.damaged(f"{member.filename} lies before the start of the file")
    name_length, extra_length = struct.unpack("<26xHH", file.read(member.header_offset, 30).data)
    return int(member.header_offset + 30 + name_length + extra_length)


def _located(file: SourceFile, index: dict[str, Any], records: dict[int, int]) -> Pickled:
    if "error" in index:
        raise LlamakeError(f"{file.path} is refused: {index['error']}. {_SAVE_AGAIN}")
    tensors = {
        name: _tensor(file, name, entry, records) for name, entry in index["tensors"].items()
    }
    return Pickled(tensors, index["model_args"])


def _tensor(file: SourceFile, name: str, entry: dict[str, Any], records: dict[int, int]) -> Tensor:
    if entry["dtype"] not in _DTYPES:
        raise unsupported_dtype(file, name, entry["dtype"])
    dtype, shape, strides = _DTYPES[entry["dtype"]], tuple(entry["shape"]), entry["strides"]
    # torch works offsets out from how it writes archives, which a repacked one does not follow.
    start, size = entry["storage"]
    if records.get(start) != size:
        raise LlamakeError(
            f"{file.path}: the data of {name} is not where torch.save puts it, so the archive is "
            f"damaged, or was repacked or compressed. {_SAVE_AGAIN}"
        )
    file.require(start + size)
    offset = start + entry["offset"]
    tensor: Tensor
    if strides is None:
        tensor = Stored(file, offset, shape, dtype)
        end = tensor.end
    elif len(strides) == 2 and min(strides) == 1:
        tensor = Strided(file, offset, shape, dtype, strides)
        last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        end = offset + byte_count(dtype, last + 1)
    else:
        raise LlamakeError(
            f"{file.path}: {name} was saved as a view with strides {strides}. "
            "Save it again after calling contiguous() on it."
        )
    if not start <= offset <= end <= start + size:
        raise file.damaged(f"{name} reaches outside its data")
    return tensor
