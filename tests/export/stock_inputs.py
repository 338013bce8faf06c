"""Checkpoints that stock llama2.c computes correctly, with the same bits on every machine."""

import hashlib
import struct
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch

from tests.support import checkpoints
from tests.support.spec import Spec

BASE = Spec(dim=128, hidden_dim=192, n_layers=2, n_heads=8, n_kv_heads=2, vocab_size=768)
# export.py cannot read a Hugging Face model with grouped queries.
PLAIN = replace(BASE, n_kv_heads=8, context_length=4096)
WRITERS = {
    "training": lambda folder: checkpoints.write_llama2c(
        folder, replace(BASE, tied=True, dtype="float32", context_length=256), compiled=True
    ),
    "meta": lambda folder: checkpoints.write_meta(folder, BASE, shards=2),
    "meta-tied": lambda folder: checkpoints.write_meta(folder, replace(BASE, tied=True)),
    "hf": lambda folder: checkpoints.write_hf(folder, replace(PLAIN, dtype="float16"), shards=2),
    "hf-narrow": lambda folder: checkpoints.write_hf(  # groups of 32, since 64 does not divide 96
        folder, replace(PLAIN, dim=96, hidden_dim=160, tied=True)
    ),
}


def write_input(name, folder):
    with patch.object(checkpoints, "hf_tensors", _tensors):
        return WRITERS[name](folder)


def _tensors(spec):
    """From a hash, since random generators may differ between versions and processors."""
    tensors = {}
    for name, shape in spec.shapes().items():
        noise = hashlib.shake_128(name.encode()).digest(4 * int(np.prod(shape)))
        values = np.frombuffer(noise, "<i4").astype(np.float32) / np.float32(2**33)
        if len(shape) == 2:
            values[:64] = 0  # a group with no scale
            values[64:128] = np.arange(64) + 0.5  # halves, to be rounded at a scale of 1
            values[64] = values[96] = 127
        tensors[name] = torch.from_numpy(values.reshape(shape)).to(getattr(torch, spec.dtype))
    return tensors


def split_tables(content):
    """A version 0 file without its cosine and sine tables, and the tables."""
    dim, _, _, heads, _, vocab, context = struct.unpack_from("<7i", content)
    stop = len(content) - (4 * -vocab * dim if vocab < 0 else 0)
    start = stop - 4 * context * (dim // heads)
    return content[:start] + content[stop:], np.frombuffer(content[start:stop], "<f4")
