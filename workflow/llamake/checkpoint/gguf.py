"""Reads a GGUF model, llamake's or llama.cpp's."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast, get_args

from llamake.architecture import Architecture, Family
from llamake.checkpoint.dtypes import dtype_of_ggml, layout_of
from llamake.checkpoint.model import Checkpoint, Overrides
from llamake.checkpoint.rope import overridden, with_scaling
from llamake.checkpoint.settings import Settings, as_float32
from llamake.checkpoint.source_file import SourceFile
from llamake.checkpoint.tensor import Stored, Tensor
from llamake.checkpoint.validation import check_architecture, match_tensors
from llamake.errors import LlamakeError
from llamake.gguf_file import GgufTensor, read_gguf
from llamake.tokenizer.gguf import vocabulary_from_metadata

ROPE_DIVISORS = "rope_freqs.weight"

# Keys that llama.cpp applies to these families, with the values that change nothing.
_HARMLESS = {
    "expert_count": (0,),
    "attention.causal": (True,),
    "attention.clamp_kqv": (0,),
    "attention.max_alibi_bias": (0,),
    "attention.scale": (0,),
    "attention.sliding_window_pattern": (),
    "rope.scaling.attn_factor": (1,),
    "pooling_type": (0,),
}


def open_gguf(path: Path, overrides: Overrides) -> Checkpoint:
    file, header = SourceFile(path), read_gguf(path)
    metadata = Settings(path, header.metadata)
    metadata.refuse_unless("split.count", 0, 1, remedy="Join the parts: llama-gguf-split --merge.")
    if not header.tensors:
        raise LlamakeError(f"{path} holds no weights, only metadata. Name the model's own file.")
    architecture = _architecture(metadata, header.tensors)
    check_architecture(architecture, path)
    stored = {name: _tensor(file, name, entry) for name, entry in header.tensors.items()}
    file.require(max(tensor.end for tensor in stored.values()))
    found: dict[str, Tensor] = dict(stored)
    architecture = _scaled(architecture, metadata, found.pop(ROPE_DIVISORS, None), overrides)
    tensors = match_tensors(architecture, found, str, path)
    has_vocabulary = "tokenizer.ggml.tokens" in metadata
    return Checkpoint(
        path,
        "gguf",
        architecture,
        tensors,
        own_tokenizer=path if has_vocabulary else None,
        overrides=overrides,
        read_embedded_vocabulary=(
            partial(vocabulary_from_metadata, header.metadata, path) if has_vocabulary else None
        ),
    )


def _architecture(metadata: Settings, tensors: dict[str, GgufTensor]) -> Architecture:
    family = metadata.text("general.architecture")
    if family not in get_args(Family):
        raise metadata.unsupported("general.architecture", "It reads llama, qwen2 and qwen3.")
    for key, harmless in _HARMLESS.items():
        metadata.refuse_unless(f"{family}.{key}", *harmless)

    def count(key: str, default: int | None = None) -> int:
        return metadata.count(f"{family}.{key}", default)

    dim, n_heads = count("embedding_length"), count("attention.head_count")
    head_size = count("attention.key_length", max(1, dim // n_heads))
    for key in ("attention.value_length", "rope.dimension_count"):
        metadata.refuse_unless(f"{family}.{key}", head_size)
    window = metadata.values.get(f"{family}.attention.sliding_window", 0)
    embedding = tensors.get("token_embd.weight")
    return Architecture(
        family=cast(Family, family),
        dim=dim,
        hidden_dim=count("feed_forward_length"),
        n_layers=count("block_count"),
        n_heads=n_heads,
        n_kv_heads=count("attention.head_count_kv", n_heads),
        head_size=head_size,
        vocab_size=max((*embedding.shape[:1], 1)) if embedding else 1,
        context_length=count("context_length"),
        norm_eps=metadata.number(f"{family}.attention.layer_norm_rms_epsilon"),
        rope_theta=metadata.number(f"{family}.rope.freq_base", 1e4),
        tied_output="output.weight" not in tensors,
        sliding_window=None if str(window) == "0" else count("attention.sliding_window"),
    )


def _scaled(
    architecture: Architecture, metadata: Settings, divisors: Tensor | None, overrides: Overrides
) -> Architecture:
    prefix = f"{architecture.family}.rope"
    factor_keys = [f"{prefix}.scaling.factor", f"{prefix}.scale_linear"]  # today's, and 2023's
    given = [key for key in factor_keys if str(metadata.values.get(key, 0.0)) != "0.0"]
    recorded = {
        "rope_type": metadata.text(f"{prefix}.scaling.type", "linear" if given else "default"),
        "factor": metadata.number(given[0]) if given else 1.0,
    }
    scaling = overridden(Settings(metadata.origin, recorded), overrides.rope_scaling)
    architecture = with_scaling(architecture, scaling)
    if divisors is None or overrides.rope_scaling is not None:
        return architecture
    pairs = architecture.head_size // 2
    values = divisors.read().tolist() if divisors.shape == (pairs,) else [0.0]
    if not all(0 < value < math.inf for value in values):
        raise divisors.files[0].damaged(f"{ROPE_DIVISORS} is not {pairs} positive numbers")
    return replace(architecture, rope_divisors=tuple(map(as_float32, values)))


def _tensor(file: SourceFile, name: str, entry: GgufTensor) -> Stored:
    dtype = dtype_of_ggml(entry.ggml_type)
    if dtype is None:
        raise LlamakeError(
            f"{file.path}: {name} has the GGML type {entry.ggml_type}, which llamake cannot "
            "read. Use an F32, F16, BF16, Q8_0 or Q4_0 file."
        )
    if math.prod(entry.shape[1:]) % layout_of(dtype).block_elements:
        raise file.damaged(f"the rows of {name} are not whole {dtype} blocks")
    return Stored(file, entry.offset, entry.shape, dtype)
