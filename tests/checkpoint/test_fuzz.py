"""Damaged files either open or give a clear error, in little memory.

LLAMAKE_FUZZ_ROUNDS sets a longer run.
"""

import json
import os
import random
import struct
import tracemalloc
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from llamake.checkpoint.checklist import read_checklist
from llamake.checkpoint.files import checkpoint_files
from llamake.checkpoint.reader import open_checkpoint
from llamake.errors import LlamakeError
from llamake.export.writer import plan_export
from tests.support.checkpoints import FAMILIES, write_hf, write_llama2c, write_meta
from tests.support.exports import exported

ROUNDS = int(os.environ.get("LLAMAKE_FUZZ_ROUNDS", 100))
TINY = replace(FAMILIES["llama3"], dim=32, hidden_dim=32, n_layers=1, n_heads=4, vocab_size=352)
STOCK = replace(TINY, rope_theta=1e4, rope_scaling=None)
NUMBERS = [0, 1, 2, 3, 8, 9, 255, 2**16, 2**24, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**64 - 1]
VALUES = [*NUMBERS, -1, -(10**400), 0.5, 1e-300, 1e38, float("nan"), float("inf"), True, None]
VALUES += ["", "linear", "\ud800", "x" * 300, [], [[]], [0, 0], [2**62] * 3, {}, {"a": {}}]
KEYS = ["head_dim", "layer_types", "sliding_window", "rope_parameters", "quantization_config"]
KEYS += ["use_scaled_rope", "max_seq_len", "architectures", "high_freq_factor", "vocab_size"]


def damage_bytes(content, rng):
    """Headers lie at the start of these files, and directories and trailers at the end."""
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        depth = rng.randrange(min(len(content), rng.choice([48, 300, 1500, 12000])))
        at = depth if rng.random() < 0.7 else len(content) - 1 - depth
        number = struct.pack("<Q", rng.choice(NUMBERS))[: rng.choice([1, 4, 8])]
        match rng.randrange(10):
            case 0:
                del content[at + 1 :]
            case 1:
                content[at:at] = number
            case 2 | 3 | 4:
                content[at] ^= 1 << rng.randrange(8)
            case _:
                content[at : at + len(number)] = number
    return bytes(content)


def damage_value(value, rng):
    if isinstance(value, dict) and value and rng.random() < 0.95:
        key = rng.choice(KEYS if rng.random() < 0.2 else list(value))
        if rng.random() < 0.1:
            return {other: value[other] for other in value if other != key}
        return value | {key: damage_value(value.get(key), rng)}
    if isinstance(value, list) and value and rng.random() < 0.7:
        return [*value[:-1], damage_value(value[-1], rng)]
    return rng.choice(VALUES)


def damage_json(content, rng):
    return json.dumps(damage_value(json.loads(content), rng)).encode()


def damage_safetensors_header(content, rng):
    end = 8 + int.from_bytes(content[:8], "little")
    header = damage_json(content[8:end], rng)
    return struct.pack("<Q", len(header)) + header + content[end:]


def hf(folder, spec=TINY, **options):
    return write_hf(folder, spec, tokenizer="sentencepiece", **options)


def meta(folder):
    return write_meta(folder, TINY, shards=2)


CASES = {
    "config": (hf, "config.json", damage_json),
    "config bytes": (hf, "config.json", damage_bytes),
    "index": (lambda folder: hf(folder, shards=2), "model.safetensors.index.json", damage_json),
    "safetensors": (hf, "model.safetensors", damage_bytes),
    "safetensors header": (hf, "model.safetensors", damage_safetensors_header),
    "params": (meta, "params.json", damage_json),
    "checklist": (meta, "checklist.chk", damage_bytes),
    "shard": (meta, "consolidated.00.pth", damage_bytes),
    "training": (lambda folder: write_llama2c(folder, STOCK), "ckpt.pt", damage_bytes),
    "stock v0": (
        lambda f: exported(hf(f / "hf", STOCK), "f32.bin", f),
        "model.f32.bin",
        damage_bytes,
    ),
    **{
        name: (lambda f, name=name: exported(hf(f / "hf"), name, f), f"model.{name}", damage_bytes)
        for name in ("f32.bin", "q8_0.bin", "q4_0.gguf")
    },
}


def use(path):
    checkpoint_files(path)
    read_checklist(path)
    checkpoint = open_checkpoint(path)
    for name, shape in checkpoint.architecture.tensor_shapes().items():
        with np.errstate(all="ignore"):  # the weights themselves may be what was hit
            assert checkpoint.tensors[name].read().shape == shape
    for name in ("q8_0.gguf", "f32.bin"):
        plan_export(checkpoint, name)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", CASES)
def test_damage(tmp_path, case):
    write, name, damage = CASES[case]
    path, file = write(tmp_path), tmp_path / name
    use(path)
    intact, refused = file.read_bytes(), ROUNDS
    tracemalloc.start()
    try:
        for seed in range(ROUNDS):
            file.write_bytes(damage(intact, random.Random(seed)))
            with suppress(LlamakeError):
                use(path)
                refused -= 1
            assert tracemalloc.get_traced_memory()[1] < 64 << 20, seed
    finally:
        tracemalloc.stop()
    assert refused > ROUNDS // 10
