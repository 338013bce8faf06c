"""Reads llama2.c's training checkpoints, and its weight files of versions 0, 1 and 2."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

import llamake.checkpoint.llama2c_layout as layout
from llamake.architecture import Architecture
from llamake.checkpoint.files import tokenizer_beside
from llamake.checkpoint.meta_tensors import STOCK_EPS, STOCK_THETA, read_model, refuse_unknown_keys
from llamake.checkpoint.model import Checkpoint, Format, Overrides
from llamake.checkpoint.pickle_file import read_pickles
from llamake.checkpoint.rope import overridden, with_scaling
from llamake.checkpoint.settings import Settings, as_float32
from llamake.checkpoint.source_file import SourceFile
from llamake.checkpoint.tensor import Grouped, Stored, Tensor
from llamake.checkpoint.validation import LIMITS, check_architecture
from llamake.errors import LlamakeError


def open_training_checkpoint(path: Path, overrides: Overrides) -> Checkpoint:
    (pickled,) = read_pickles([SourceFile(path)])
    if pickled.model_args is None:
        raise LlamakeError(
            f"{path} has no model_args, so it is not a llama2.c training checkpoint. For a Meta or "
            "Hugging Face checkpoint, name the folder that holds params.json or config.json."
        )
    args = Settings(f"{path}: model_args", pickled.model_args)
    refuse_unknown_keys(args)
    args.refuse_unless("use_scaled_rope", False)
    found = {
        name.removeprefix("_orig_mod."): tensor  # torch.compile's prefix
        for name, tensor in pickled.tensors.items()
        if not name.endswith(".attention.mask")  # saved where torch has no fused attention
    }
    context_length, theta = args.count("max_seq_len", 2048), args.number("rope_theta", STOCK_THETA)
    architecture, tensors = read_model(args, found, path, context_length, theta)
    return _checkpoint(path, "llama2c-pt", architecture, tensors, overrides)


def open_weight_file(path: Path, overrides: Overrides) -> Checkpoint:
    file = SourceFile(path)
    version, architecture, group_size = _read_header(file)
    tensors, tables_offset, end = _locate(file, architecture, version, group_size)
    file.require(end)
    extension_offset = layout.EXTENSION_OFFSET if version else end
    marker = file.read(extension_offset, min(8, file.size - extension_offset)).tobytes()
    inferred: dict[str, str] = {}
    token_count = 0
    if marker == layout.EXTENSION_MAGIC:
        end += 0 if version else layout.EXTENSION.size
        architecture, token_count = _extended(file, architecture, extension_offset, end)
        end += 4 * len(architecture.rope_divisors or ())
    elif tables_offset and (theta := _theta_of_tables(file, architecture, tables_offset)):
        architecture = replace(architecture, rope_theta=theta)
        inferred["rope_theta"] = f"{theta:g}: from the file's cosine and sine tables"
    if end != file.size:
        raise file.damaged(f"its header calls for {end} bytes, but the file has {file.size}")
    checkpoint = _checkpoint(path, "llama2c-bin", architecture, tensors, overrides)
    return replace(checkpoint, inferred=inferred, token_count=token_count or None)


def _checkpoint(
    path: Path,
    kind: Format,
    architecture: Architecture,
    tensors: dict[str, Tensor],
    overrides: Overrides,
) -> Checkpoint:
    if overrides.rope_scaling is not None:
        scaling = overridden(Settings(path, {}), overrides.rope_scaling)
        architecture = with_scaling(architecture, scaling)
    tokenizer = tokenizer_beside(path, architecture.vocab_size)
    return Checkpoint(path, kind, architecture, tensors, tokenizer, overrides)


def _read_header(file: SourceFile) -> tuple[int, Architecture, int]:
    """The version, the architecture with llama2.c's fixed constants, and the group size."""
    version, sizes, tied, group_size = 0, file.start.ljust(layout.SIZES.size, b"\0"), None, 0
    if file.start.startswith(layout.MAGIC):
        file.require(layout.HEADER_BYTES)
        _, version, sizes, tied, group_size = layout.HEADER.unpack_from(file.start)
        if version not in (1, 2):
            raise file.damaged(f"it claims version {version}, and llama2.c has only 0, 1 and 2")
    dim, hidden_dim, n_layers, n_heads, n_kv_heads, vocab, context = layout.SIZES.unpack_from(sizes)
    counts = (dim, hidden_dim, n_layers, n_heads, n_kv_heads, abs(vocab), context)
    if min(counts) < 1 or dim % n_heads or n_layers > LIMITS["n_layers"]:
        if version:
            raise file.damaged(f"its header gives the impossible sizes {counts}")
        raise LlamakeError(  # version 0 has no magic number, so every other file ends up here
            f"{file.path} is not a model that llamake reads. Name a GGUF file, a llama2.c .bin or "
            ".pt file, or the folder of a Hugging Face or Meta checkpoint."
        )
    architecture = Architecture(
        family="llama",
        dim=dim,
        hidden_dim=hidden_dim,
        n_layers=n_layers,
        n_heads=n_heads,
        n_kv_heads=n_kv_heads,
        head_size=dim // n_heads,
        vocab_size=abs(vocab),
        context_length=context,
        norm_eps=STOCK_EPS,
        rope_theta=STOCK_THETA,
        tied_output=vocab > 0 if tied is None else tied,
    )
    check_architecture(architecture, file.path)
    if version == 2 and (group_size < 1 or dim % group_size):
        raise file.damaged(f"its group size, {group_size}, does not divide its width, {dim}")
    return version, architecture, group_size


def _locate(
    file: SourceFile, architecture: Architecture, version: int, group_size: int
) -> tuple[dict[str, Tensor], int | None, int]:
    """The tensors, where the RoPE tables start, and where the stock layout ends."""
    shapes = architecture.tensor_shapes()
    offset, tables_offset = layout.HEADER_BYTES if version else layout.SIZES.size, None
    placed: dict[str, Stored] = {}
    for name in layout.tensor_order(architecture, version):
        if name == layout.ROPE_TABLES:
            tables_offset, offset = offset, offset + 2 * layout.rope_table_bytes(architecture)
            continue
        if version == 2 and len(shapes[name]) == 2:
            placed[name] = Grouped(file, offset, shapes[name], group_size)
        else:
            placed[name] = Stored(file, offset, shapes[name], "f32")
        offset = placed[name].end
    return {name: placed[name] for name in shapes}, tables_offset, offset


def _extended(
    file: SourceFile, stock: Architecture, offset: int, divisors_offset: int
) -> tuple[Architecture, int]:
    """The true architecture, and the number of tokens or 0."""
    record = file.read(offset, layout.EXTENSION.size).data
    _, theta, eps, factor, window, n_divisors, token_count = layout.EXTENSION.unpack(record)
    if n_divisors not in (0, stock.head_size // 2):
        raise file.damaged(f"it claims {n_divisors} RoPE divisors for heads of {stock.head_size}")
    divisors = file.read(divisors_offset, 4 * n_divisors).view(np.float32).tolist()
    if not all(0 < value < math.inf for value in (theta, eps, factor, *divisors)):
        raise file.damaged("its RoPE settings or its eps are not positive numbers")
    architecture = replace(
        stock,
        rope_theta=as_float32(theta),
        norm_eps=as_float32(eps),
        rope_linear_factor=as_float32(factor),
        sliding_window=window or None,
        rope_divisors=tuple(map(as_float32, divisors)) or None,
    )
    return architecture, token_count


def _theta_of_tables(file: SourceFile, stock: Architecture, offset: int) -> float | None:
    """The theta of a version 0 file whose exporter was patched for it; None for the stock one."""
    pairs = stock.head_size // 2
    if stock.context_length < 2 or pairs < 2:
        return None
    cos, sin = (  # at position 1, where each angle is the frequency itself
        file.read(start + 4 * pairs, 4 * pairs).view(np.float32)
        for start in (offset, offset + layout.rope_table_bytes(stock))
    )
    with np.errstate(all="ignore"):
        if not np.allclose(np.hypot(cos, sin), 1, atol=1e-2):
            return None  # stock `run` skips the tables, so other exporters leave them blank
        angles = np.arctan2(sin, cos).astype(np.float64)
        if np.allclose(angles, stock.rope_frequencies(), rtol=2e-2, atol=0):
            return None
        theta = float(f"{angles[-1] ** (-pairs / (pairs - 1)):.5g}")
    if 1 < theta < 1e30:
        frequencies = replace(stock, rope_theta=theta).rope_frequencies()
        if np.allclose(angles, frequencies, rtol=1e-4, atol=0):
            return theta
    raise file.damaged("its tables show RoPE scaling, but the settings at its end are cut off")
