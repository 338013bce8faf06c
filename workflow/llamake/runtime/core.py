"""The C core behind a Python interface: token ids in, logits out."""

import itertools
import math
import operator
import os
import threading
import weakref
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from llamake import native
from llamake.checkpoint.model import Checkpoint
from llamake.errors import LlamakeError
from llamake.machine import usable_cores
from llamake.runtime.binding import Binding
from llamake.runtime.unit import CORE

Logits = NDArray[np.float32]

MAX_THREADS = 1024
# Python sees Ctrl-C only between calls into C, so one call multiplies about this many weights.
_PRODUCTS_PER_CALL = 1 << 33


def instruction_sets() -> tuple[list[str], str]:
    """Those that this processor runs, slowest first, and the one in use."""
    ffi, lib = native.load(CORE)
    names = itertools.takewhile(bool, map(lib.core_instruction_set, itertools.count()))
    available = [ffi.string(name).decode() for name in names]
    chosen = os.environ.get("LLAMAKE_ISA", "").lower() or available[-1]
    if chosen not in available:
        raise LlamakeError(
            f"LLAMAKE_ISA is {chosen!r}, but this processor runs only {', '.join(available)}. "
            "Set it to one of those, or unset it."
        )
    return available, chosen


def instruction_set_index() -> int:
    available, chosen = instruction_sets()
    return available.index(chosen)


class Core:
    """One model and one KV cache. Threads may share it: their calls take turns."""

    def __init__(self, checkpoint: Checkpoint, threads: int | None = None) -> None:
        self.architecture = checkpoint.architecture
        self.threads = min(usable_cores(), MAX_THREADS) if threads is None else threads
        if not 1 <= self.threads <= MAX_THREADS:
            raise LlamakeError(f"threads is {threads}. Use 1 to {MAX_THREADS}.")
        self._path = checkpoint.path
        self._ffi, self._lib = native.load(CORE)
        self._binding = Binding(checkpoint)
        core = self._lib.core_create(self._binding.model, instruction_set_index(), self.threads)
        if not core:
            raise self._out_of_memory("its working buffers")
        self._core = self._ffi.gc(core, self._lib.core_destroy)
        self._layer_weights = sum(map(math.prod, self.architecture.layer_shapes().values()))
        self._tokens: list[int] = []
        self._pages: list[NDArray[np.uint8]] = []
        self._page_table = self._ffi.NULL
        self._lock = threading.Lock()
        _CORES.add(self)

    @property
    def tokens(self) -> list[int]:
        """What the KV cache holds."""
        return self._tokens.copy()

    def truncate(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""
        with self._lock:
            del self._tokens[length:]

    def forward(self, tokens: Sequence[int], all_logits: bool = False) -> Logits:
        """Appends `tokens`. Returns the logits that follow the last, or that follow each."""
        with self._lock:
            return self._append(tokens, len(tokens) if all_logits else 1)

    def evaluate(self, tokens: list[int], n_logits: int = 1) -> Logits:
        """The logits that follow the last `n_logits` of a whole sequence.

        Whatever the cache shares with it is reused, so callers need not know who used it last.
        """
        with self._lock:
            del self._tokens[max(0, len(tokens) - n_logits) :]
            if self._tokens != tokens[: len(self._tokens)]:
                differs = map(operator.ne, self._tokens, tokens)
                del self._tokens[operator.indexOf(differs, True) :]
            return self._append(tokens[len(self._tokens) :], min(n_logits, len(tokens)))

    def _append(self, tokens: Sequence[int], n_logits: int) -> Logits:
        ids = self._checked(tokens)
        self._binding.check_unchanged()
        self._reserve(len(self._tokens) + len(ids))
        logits = np.empty((n_logits, self.architecture.vocab_size), np.float32)
        silent = len(ids) - n_logits
        size = math.ceil(len(ids) / math.ceil(len(ids) / self._lib.MAX_BATCH))
        for start in range(0, len(ids), size):
            rows = logits[max(0, start - silent) : max(0, start + size - silent)]
            self._run_batch(ids[start : start + size], len(self._tokens) + start, rows)
        self._tokens += ids
        return logits

    def _run_batch(self, ids: list[int], position: int, logits: Logits) -> None:
        tokens, out = self._ffi.new("int32_t[]", ids), self._ffi.from_buffer("float[]", logits)
        fields = (tokens, len(ids), position, self._page_table, len(logits), out)
        batch = self._ffi.new("Batch *", fields)
        layers = self.architecture.n_layers
        attention = 2 * position * self.architecture.n_heads * self.architecture.head_size
        step = max(1, _PRODUCTS_PER_CALL // (len(ids) * (self._layer_weights + attention)))
        for first in range(0, layers, step):
            self._lib.core_forward(self._core, batch, first, min(first + step, layers))

    def _checked(self, tokens: Sequence[int]) -> list[int]:
        ids = list(map(operator.index, tokens))
        vocabulary, context = self.architecture.vocab_size, self.architecture.context_length
        if not ids:
            raise LlamakeError("There are no tokens to run the model on. Give at least one.")
        if min(ids) < 0 or max(ids) >= vocabulary:
            stray = next(token for token in ids if not 0 <= token < vocabulary)
            raise LlamakeError(
                f"Token id {stray} is not one of the {vocabulary} that {self._path} has "
                "embeddings for. Use the model's own tokenizer."
            )
        if (length := len(self._tokens) + len(ids)) > context:
            raise LlamakeError(
                f"The prompt has {length} tokens, but the context of {self._path} holds "
                f"{context}. Shorten it."
            )
        return ids

    def _reserve(self, positions: int) -> None:
        """Grows the KV cache by whole pages, so that nothing is ever copied."""
        missing = math.ceil(positions / self._lib.PAGE_POSITIONS) - len(self._pages)
        if missing <= 0:
            return
        size, alignment = self._lib.core_page_bytes(self._binding.model), self._lib.PAGE_ALIGNMENT
        try:
            pages = self._pages + [np.zeros(size + alignment, np.uint8) for _ in range(missing)]
        except MemoryError:
            raise self._out_of_memory(f"a context of {positions} tokens") from None
        starts = [page.ctypes.data + -page.ctypes.data % alignment for page in pages]
        table = self._ffi.new("uint8_t *[]", [self._ffi.cast("uint8_t *", at) for at in starts])
        self._pages, self._page_table = pages, table

    def _out_of_memory(self, what: str) -> LlamakeError:
        return LlamakeError(f"{self._path}: there is no memory for {what}. Free some, or use less.")


def _unlock_after_fork() -> None:
    """The thread that held a lock does not exist in the child. Its call added no tokens."""
    for core in _CORES:
        core._lock = threading.Lock()


_CORES: weakref.WeakSet[Core] = weakref.WeakSet()
os.register_at_fork(after_in_child=_unlock_after_fork)
