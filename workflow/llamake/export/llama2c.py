"""Lays out llama2.c's weight files. They equal export.py's wherever stock llama2.c is right."""

import math
from dataclasses import replace

import numpy as np

import llamake.checkpoint.llama2c_layout as layout
from llamake.architecture import Architecture
from llamake.checkpoint.meta_tensors import STOCK_EPS, STOCK_THETA
from llamake.checkpoint.model import Checkpoint
from llamake.errors import LlamakeError
from llamake.export.convert import GROUP_SCALES, GROUP_VALUES, Encoding
from llamake.export.plan import Computed, Encoded, Part, Plan

STOCK_CONTEXT = 2048  # what export.py writes for Meta's checkpoints
STOCK_GROUP = 64
_INT_MAX = 2**31 - 1


def bin_architecture(checkpoint: Checkpoint) -> Architecture:
    """The checkpoint's, with a context that stock `run` can allocate, unless the user chose one."""
    architecture = checkpoint.architecture
    context, window = architecture.context_length, architecture.sliding_window
    too_long = checkpoint.format == "meta" or _cache_overflows(architecture)
    if too_long and checkpoint.overrides.context_length is None:
        context = min(context, STOCK_CONTEXT)
    # A window that covers the whole context hides nothing, and stock llama2.c is then right.
    window = window if window and window < context else None
    return replace(architecture, context_length=context, sliding_window=window)


def group_size(architecture: Architecture) -> int:
    """Stock `runq` needs a group that divides every row; export.py checks only `dim`."""
    return math.gcd(STOCK_GROUP, architecture.dim, architecture.hidden_dim)


def check_fits_layout(architecture: Architecture, origin: object) -> None:
    a = architecture
    lacking = {
        "Q, K and V biases": a.qkv_bias,
        "Q and K norms": a.qk_norm,
        f"a head size of {a.head_size} with dim {a.dim}": a.head_size * a.n_heads != a.dim,
    }
    if features := [feature for feature, needed in lacking.items() if needed]:
        raise LlamakeError(
            f"{origin}: llama2.c's .bin files have no place for {' or '.join(features)}. "
            "Export this model as GGUF."
        )


def plan_bin(checkpoint: Checkpoint, version: int) -> Plan:
    architecture = bin_architecture(checkpoint)
    check_fits_layout(architecture, checkpoint.path)
    group = group_size(architecture) if version == 2 else 0
    tokens = len(checkpoint.vocabulary) if checkpoint.tokenizer_path else checkpoint.token_count
    padded_from = tokens if tokens and tokens < architecture.vocab_size else 0
    wrong = _wrong_in_stock(architecture, padded_from)
    extension = _extension(architecture, padded_from) if wrong else b""

    parts: list[Part] = [_header(architecture, version, group, extension)]
    for name in layout.tensor_order(architecture, version):
        if name == layout.ROPE_TABLES:
            parts += [_rope_table(architecture, function) for function in (np.cos, np.sin)]
        elif group and len(checkpoint.tensors[name].shape) == 2:
            # Reading twice costs less than it seems, and no matrix's scales are held in memory.
            halves = (Encoding(GROUP_VALUES, group), Encoding(GROUP_SCALES, group))
            parts += [Encoded(name, checkpoint.tensors[name], half) for half in halves]
        else:
            parts.append(Encoded(name, checkpoint.tensors[name], Encoding("f32")))
    parts.append(b"" if version else extension)
    parts.append(np.array(architecture.rope_divisors or (), "<f4").tobytes())
    return Plan(parts, _notes(checkpoint, architecture, group, wrong))


def _header(architecture: Architecture, version: int, group: int, extension: bytes) -> bytes:
    a = architecture
    vocab = a.vocab_size if version or a.tied_output else -a.vocab_size
    sizes = layout.SIZES.pack(
        a.dim, a.hidden_dim, a.n_layers, a.n_heads, a.n_kv_heads, vocab, a.context_length
    )
    if version == 0:
        return sizes
    stock = layout.HEADER.pack(layout.MAGIC, version, sizes, a.tied_output, group)
    extended = stock.ljust(layout.EXTENSION_OFFSET, b"\0") + extension
    return extended.ljust(layout.HEADER_BYTES, b"\0")


def _extension(architecture: Architecture, padded_from: int) -> bytes:
    return layout.EXTENSION.pack(
        layout.EXTENSION_MAGIC,
        architecture.rope_theta,
        architecture.norm_eps,
        architecture.rope_linear_factor,
        architecture.sliding_window or 0,
        len(architecture.rope_divisors or ()),
        padded_from,
    )


def _rope_table(architecture: Architecture, function: np.ufunc) -> Computed:
    """Rounds to float32 at each step where export.py does, since positions magnify any change."""
    a, single = architecture, np.float32
    exponents = np.arange(0, a.head_size, 2, dtype=single) / single(a.head_size)
    periods = (a.rope_theta ** exponents.astype(np.float64)).astype(single)
    frequencies = (
        1 / periods / single(a.rope_linear_factor) / np.array(a.rope_divisors or 1, single)
    )

    def rows(start: int, stop: int) -> bytes:
        angles = np.outer(np.arange(start, stop).astype(single), frequencies)
        return bytes(function(angles.astype(np.float64)).astype("<f4").tobytes())

    return Computed(a.context_length, frequencies.nbytes, rows)


def _wrong_in_stock(architecture: Architecture, padded_from: int) -> list[str]:
    a = architecture
    differences = {
        f"rope_theta {STOCK_THETA:.0f}, not {a.rope_theta:.9g}": a.rope_theta != STOCK_THETA,
        f"norm_eps {STOCK_EPS:g}, not {a.norm_eps:g}": a.norm_eps != STOCK_EPS,
        "no RoPE scaling": a.rope_linear_factor != 1 or a.rope_divisors,
        f"no sliding window, not {a.sliding_window}": a.sliding_window,
        f"{a.vocab_size} tokens, not {padded_from}": padded_from,
    }
    return [assumption for assumption, differs in differences.items() if differs]


def _cache_overflows(a: Architecture) -> bool:
    """Stock `run` keeps the size of its KV cache in an int."""
    return a.n_layers * a.context_length * a.n_kv_heads * a.head_size > _INT_MAX


def _notes(
    checkpoint: Checkpoint, written: Architecture, group: int, wrong: list[str]
) -> list[str]:
    notes = []
    if wrong:
        notes.append(
            f"Stock llama2.c gets this model wrong: it assumes {'; '.join(wrong)}. "
            "`llamake run` reads the true values from the file."
        )
    if written.context_length != checkpoint.architecture.context_length:
        notes.append(
            f"The context is {written.context_length}, not {checkpoint.architecture.context_length}"
            ", since stock llama2.c allocates all of it. Set context_length to change that."
        )
    if _cache_overflows(written):
        notes.append(f"Stock llama2.c overflows an int at a context of {written.context_length}.")
    if group not in (0, STOCK_GROUP):
        notes.append(f"Groups hold {group} values, since {STOCK_GROUP} does not divide every row.")
    return notes
