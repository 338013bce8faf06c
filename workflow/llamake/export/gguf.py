"""Lays out a GGUF model to llama.cpp's conventions."""

import gguf
import numpy as np

from llamake.architecture import Architecture
from llamake.checkpoint.dtypes import layout_of
from llamake.checkpoint.gguf import ROPE_DIVISORS
from llamake.checkpoint.model import Checkpoint
from llamake.export.convert import Encoding
from llamake.export.plan import Encoded, Part, Plan, tensor_dtype
from llamake.gguf_header import HeaderWriter
from llamake.tokenizer.gguf import add_vocabulary


def plan_gguf(checkpoint: Checkpoint, precision: str) -> Plan:
    architecture = checkpoint.architecture
    header = HeaderWriter(architecture.family)
    _add_architecture(header, architecture, precision)
    add_vocabulary(header, checkpoint.vocabulary, architecture.vocab_size)
    parts: list[Part] = []

    def add(name: str, shape: tuple[int, ...], dtype: str, data: Part) -> None:
        ggml_type = gguf.GGMLQuantizationType(layout_of(dtype).ggml_type)
        header.add_tensor_info(name, shape, np.dtype(np.float32), len(data), raw_dtype=ggml_type)
        parts.extend([data, bytes(-len(data) % header.data_alignment)])

    if divisors := architecture.rope_divisors:
        add(ROPE_DIVISORS, (len(divisors),), "f32", np.array(divisors, "<f4").tobytes())
    for name, shape in architecture.tensor_shapes().items():
        dtype = tensor_dtype(shape, precision)
        add(name, shape, dtype, Encoded(name, checkpoint.tensors[name], Encoding(dtype)))
    return Plan([header.to_bytes(), *parts], _notes(architecture, precision))


def _add_architecture(header: HeaderWriter, architecture: Architecture, precision: str) -> None:
    # No general.name: it could only come from a path, and the bytes must not.
    header.add_type(gguf.GGUFType.MODEL)
    file_type = "ALL_F32" if precision == "f32" else f"MOSTLY_{precision.upper()}"
    header.add_file_type(gguf.LlamaFileType[file_type])
    header.add_quantization_version(gguf.GGML_QUANT_VERSION)
    header.add_vocab_size(architecture.vocab_size)
    header.add_context_length(architecture.context_length)
    header.add_embedding_length(architecture.dim)
    header.add_feed_forward_length(architecture.hidden_dim)
    header.add_block_count(architecture.n_layers)
    header.add_head_count(architecture.n_heads)
    header.add_head_count_kv(architecture.n_kv_heads)
    header.add_key_length(architecture.head_size)
    header.add_value_length(architecture.head_size)
    header.add_layer_norm_rms_eps(architecture.norm_eps)
    header.add_rope_dimension_count(architecture.head_size)
    header.add_rope_freq_base(architecture.rope_theta)
    if architecture.rope_linear_factor != 1:
        header.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        header.add_rope_scaling_factor(architecture.rope_linear_factor)
    if architecture.sliding_window:
        header.add_sliding_window(architecture.sliding_window)


def _notes(architecture: Architecture, precision: str) -> list[str]:
    notes = []
    matrices = [shape for shape in architecture.tensor_shapes().values() if len(shape) == 2]
    if widths := {shape[1] for shape in matrices if tensor_dtype(shape, precision) != precision}:
        listed = " or ".join(map(str, sorted(widths)))
        notes.append(f"Matrices with rows of {listed} stay float16: 32 does not divide that.")
    window = architecture.sliding_window
    if window and window < architecture.context_length:
        notes.append(
            f"llama.cpp ignores this model's sliding window, and differs past {window} tokens."
        )
    return notes
