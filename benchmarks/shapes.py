"""Writes random checkpoints in the shapes of large models, quickly and in little memory.

    python -m benchmarks.shapes 7b FOLDER --layout meta --tokenizer tokenizer.model

A shape and a seed give the same model in both layouts.
"""

import argparse
import hashlib
import json
import math
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tests.support.spec import Spec, meta_name
from tests.support.vocabularies import sentencepiece_model, write_tokenizer

_CODE_LLAMA = Spec(vocab_size=32016, context_length=16384, rope_theta=1e6)
_OTHER = Spec(vocab_size=32000, context_length=4096)
_QWEN = Spec("qwen2", vocab_size=150000, context_length=4096, rope_theta=1e6, tied=True)
SHAPES = {
    "1.2b": replace(_OTHER, dim=2048, hidden_dim=5632, n_layers=20, n_heads=16, n_kv_heads=16),
    "7b": replace(_CODE_LLAMA, dim=4096, hidden_dim=11008, n_layers=32, n_heads=32, n_kv_heads=32),
    "13b": replace(_CODE_LLAMA, dim=5120, hidden_dim=13824, n_layers=40, n_heads=40, n_kv_heads=40),
    # Multiples of 32 and of nothing larger; then a hidden width that Q8_0's blocks do not divide.
    "odd": replace(_OTHER, dim=1120, hidden_dim=3040, n_layers=13, n_heads=14, n_kv_heads=2),
    "ragged": replace(_OTHER, dim=1120, hidden_dim=3004, n_layers=13, n_heads=14, n_kv_heads=2),
    "vocab150k": replace(_QWEN, dim=896, hidden_dim=4864, n_layers=24, n_heads=14, n_kv_heads=2),
}
META_SHARDS = {"13b": 2}

_POOL_SIZE = 1 << 22
_BLOCK_BYTES = 1 << 22
_ZIP_ALIGNMENT = 64  # as torch.save aligns its records


def write_shape(
    name: str,
    folder: Path,
    layout: str = "hf",
    layers: int | None = None,
    tokenizer: Path | None = None,
    seed: int = 0,
) -> Path:
    """Writes a bfloat16 checkpoint. `tokenizer` is a sentencepiece model; else one is made."""
    spec = replace(SHAPES[name], n_layers=layers or SHAPES[name].n_layers, seed=seed)
    if layout == "meta" and spec.family != "llama":
        raise SystemExit(f"Meta's layout cannot hold {name}: use --layout hf")
    folder.mkdir(parents=True, exist_ok=True)
    if layout == "meta":
        _write_meta(folder, spec, META_SHARDS.get(name, 1), tokenizer)
    else:
        _write_hf(folder, spec, tokenizer)
    return folder


@dataclass(frozen=True)
class _Weight:
    """Each row is a window on one pool of random numbers: drawing them all would take minutes."""

    shape: tuple[int, ...]
    pool: NDArray[np.uint16]
    starts: NDArray[np.int64]

    @staticmethod
    def draw(spec: Spec, name: str, shape: tuple[int, ...]) -> "_Weight":
        rng = np.random.default_rng([spec.seed, zlib.crc32(name.encode())])
        starts = rng.choice(_POOL_SIZE - shape[-1], math.prod(shape[:-1]), replace=False)
        return _Weight(shape, _pool(*spec.mean_and_std(name, shape)), starts)

    def interleaved(self, head_size: int) -> "_Weight":
        return replace(self, starts=self.starts.reshape(-1, 2, head_size // 2).mT.ravel())

    def shard(self, axis: int | None, index: int, count: int) -> "_Weight":
        if axis is None:
            return self
        rows, width = self.shape
        if axis == 0:
            return _Weight((rows // count, width), self.pool, np.split(self.starts, count)[index])
        return _Weight((rows, width // count), self.pool, self.starts + index * (width // count))

    def blocks(self) -> Iterator[memoryview]:
        windows = sliding_window_view(self.pool, self.shape[-1])
        step = _BLOCK_BYTES // windows[0].nbytes
        for row in range(0, len(self.starts), step):
            yield windows[self.starts[row : row + step]].data.cast("B")


@cache
def _pool(mean: float, std: float) -> NDArray[np.uint16]:
    values = np.random.default_rng(0).normal(mean, std, _POOL_SIZE).astype(np.float32)
    return (values.view(np.uint32) >> 16).astype(np.uint16)


def _write_hf(folder: Path, spec: Spec, tokenizer: Path | None) -> None:
    kind = "qwen2" if spec.family == "qwen2" and not tokenizer else "sentencepiece"
    ids = write_tokenizer(folder, kind, 512 if tokenizer else spec.vocab_size)
    if tokenizer:
        shutil.copyfile(tokenizer, folder / "tokenizer.model")
    (folder / "config.json").write_text(json.dumps(spec.hf_config() | ids, indent=2))

    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in spec.shapes().items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, shape in spec.shapes().items():
            file.writelines(_Weight.draw(spec, name, shape).blocks())


def _write_meta(folder: Path, spec: Spec, shards: int, tokenizer: Path | None) -> None:
    files = {
        "params.json": json.dumps(spec.meta_params(), indent=4).encode(),
        "tokenizer.model": (
            tokenizer.read_bytes() if tokenizer else sentencepiece_model(spec.vocab_size)
        ),
    }
    digests = {}
    for name, content in files.items():
        (folder / name).write_bytes(content)
        digests[name] = hashlib.md5(content).hexdigest()
    for shard in range(shards):
        name = f"consolidated.{shard:02}.pth"
        with (folder / name).open("wb") as file:
            stream = _Md5Stream(file)
            _write_pth(stream, dict(_meta_shard(spec, shard, shards)))
        digests[name] = stream.md5.hexdigest()
    lines = [f"{digest}  {name}\n" for name, digest in sorted(digests.items())]
    (folder / "checklist.chk").write_text("".join(lines))


def _meta_shard(spec: Spec, index: int, count: int) -> Iterator[tuple[str, _Weight]]:
    for name, shape in spec.shapes().items():
        weight = _Weight.draw(spec, name, shape)
        if "q_proj" in name or "k_proj" in name:
            weight = weight.interleaved(spec.head_dim)
        key, axis = meta_name(name)
        yield key, weight.shard(axis, index, count)


class _Md5Stream:
    """Hashes what passes. It cannot seek, so zipfile never goes back to patch a header."""

    def __init__(self, file: BinaryIO) -> None:
        self.md5 = hashlib.md5()
        self.tell, self.flush, self._write = file.tell, file.flush, file.write

    def write(self, data: bytes) -> int:
        self.md5.update(data)
        return self._write(data)


def _write_pth(stream: Any, weights: dict[str, _Weight]) -> None:
    """torch.save's format, without the tensors ever being in memory."""
    records: dict[str, Any] = {"data.pkl": [_pickled_index(weights)], "version": [b"3\n"]}
    records |= {f"data/{key}": weight.blocks() for key, weight in enumerate(weights.values())}
    with zipfile.ZipFile(stream, "w") as archive:
        for name, blocks in records.items():
            info = zipfile.ZipInfo(f"consolidated/{name}")
            info.CRC = 0
            padding = -(stream.tell() + len(info.FileHeader(zip64=True)) + 4) % _ZIP_ALIGNMENT
            info.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
            with archive.open(info, "w", force_zip64=True) as record:
                record.writelines(blocks)


def _pickled_index(weights: dict[str, _Weight]) -> bytes:
    """The pickle that torch itself writes for these shapes. Untouched tensors take no memory."""
    import torch

    with tempfile.TemporaryDirectory() as scratch, torch.serialization.skip_data():
        hollow = Path(scratch, "hollow.pth")
        shapes = {name: weight.shape for name, weight in weights.items()}
        torch.save({k: torch.empty(v, dtype=torch.bfloat16) for k, v in shapes.items()}, hollow)
        with zipfile.ZipFile(hollow) as archive:
            return archive.read("hollow/data.pkl")


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a random bfloat16 checkpoint.")
    parser.add_argument("name", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layout", choices=["hf", "meta"], default="hf")
    parser.add_argument("--layers", type=int, help="fewer layers than the real model has")
    parser.add_argument("--tokenizer", type=Path, help="a sentencepiece tokenizer.model to copy")
    parser.add_argument("--seed", type=int, default=0)
    write_shape(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
