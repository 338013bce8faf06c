"""The small models that the core's tests run."""

from dataclasses import replace

import numpy as np

from llamake.checkpoint.reader import open_checkpoint
from llamake.checkpoint.tensor import Tensor
from llamake.runtime.core import Core
from tests.support.checkpoints import FAMILIES
from tests.support.spec import Spec

SPECS = {
    "llama": Spec(context_length=700),
    "short": Spec(context_length=40),
    "llama3": FAMILIES["llama3"],
    "window": Spec("mistral", sliding_window=270, context_length=700),
    "odd": Spec(
        "qwen3",
        dim=70,
        hidden_dim=1061,
        n_heads=7,
        n_kv_heads=1,
        head_size=82,
        vocab_size=771,
        context_length=700,
    ),
    "wide": Spec(dim=256, hidden_dim=256),
}


def load(path, threads=2):
    return Core(open_checkpoint(path), threads)


def random_ids(count, seed=0):
    return np.random.default_rng(seed).integers(0, 768, count).tolist()


class _Widened(Tensor):
    def __init__(self, tensor):
        super().__init__(tensor.shape, "f32", tensor.files)
        self._tensor = tensor

    def raw_rows(self, start, stop):
        return self._tensor.rows(start, stop).reshape(stop - start, -1).view(np.uint8)


def float32_twin(checkpoint):
    """A float32 core on the same weights, as the gguf package decodes them."""
    tensors = {name: _Widened(tensor) for name, tensor in checkpoint.tensors.items()}
    return Core(replace(checkpoint, tensors=tensors), 1)
