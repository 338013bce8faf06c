"""Chooses the next token from logits."""

import math
import random

import numpy as np

from llamake import native
from llamake.errors import LlamakeError
from llamake.runtime.core import Logits, instruction_set_index
from llamake.runtime.unit import CORE

# Outside these the distribution no longer changes, but float32 would overflow.
_COLDEST, _HOTTEST = 1e-30, 1e30


class Sampler:
    """Greedy at temperature 0. As in llama2.c, a `top_p` of 0 or 1 keeps every token."""

    def __init__(
        self, temperature: float = 1.0, top_p: float = 0.9, seed: int | None = None
    ) -> None:
        if not temperature >= 0:
            raise LlamakeError(f"temperature is {temperature}. Use 0 (greedy) or more.")
        if not 0 <= top_p <= 1:
            raise LlamakeError(f"top_p is {top_p}. Use a number from 0 to 1.")
        self._temperature = min(temperature, _HOTTEST)
        self._top_p = top_p or 1.0
        self._random = random.Random(seed)
        self._ffi, self._lib = native.load(CORE)
        self._instruction_set = instruction_set_index()

    def sample(self, logits: Logits) -> int:
        """Uses one random number for each token, however the logits were batched."""
        token = int(logits.argmax()) if self._temperature < _COLDEST else self._draw(logits)
        if token == len(logits) or not math.isfinite(logits[token]):
            raise LlamakeError(
                "The model computed logits that are not numbers, so its weights are damaged. "
                "Export or download it again."
            )
        return token

    def _draw(self, logits: Logits) -> int:
        logits = np.ascontiguousarray(logits, np.float32)
        token: int = self._lib.core_sample(
            self._instruction_set,
            self._ffi.from_buffer("float[]", logits),
            self._ffi.from_buffer("float[]", np.empty_like(logits)),
            len(logits),
            self._temperature,
            self._top_p,
            self._random.getrandbits(64),
        )
        return token
