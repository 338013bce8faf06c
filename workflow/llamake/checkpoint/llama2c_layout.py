"""The layout of llama2.c's weight files, for their reader and their writer.

Stock files have no place for RoPE's settings, eps or a sliding window. A model that differs from
llama2.c's fixed values carries them in an extension, where stock programs do not look: in the spare
header bytes of versions 1 and 2, and after the last tensor of version 0. Llama 3's RoPE divisors
follow at the very end of the file.
"""

import struct

from llamake.architecture import Architecture

MAGIC = b"24ka"  # "ak42" as a little-endian uint32
HEADER_BYTES = 256  # versions 1 and 2
SIZES = struct.Struct("<7i")  # dim, hidden, layers, heads, KV heads, vocabulary, context
HEADER = struct.Struct(f"<4si{SIZES.size}s?i")  # magic, version, sizes, tied, group size

EXTENSION_MAGIC = b"llamake1"
EXTENSION_OFFSET = 64
# magic, theta, eps, linear factor, and three that may be 0: the sliding window, the number of RoPE
# divisors, and the number of tokens if the embedding is padded
EXTENSION = struct.Struct("<8s3f3I")

ROPE_TABLES = "rope tables"  # version 0's cosines and sines, in the place of a tensor's name
_ATTENTION = ("attn_q", "attn_k", "attn_v", "attn_output")
_FEED_FORWARD = ("ffn_gate", "ffn_down", "ffn_up")


def tensor_order(architecture: Architecture, version: int) -> list[str]:
    def layers(*stems: str) -> list[str]:
        return [f"blk.{n}.{stem}.weight" for stem in stems for n in range(architecture.n_layers)]

    embedding, norm = "token_embd.weight", "output_norm.weight"
    output = [] if architecture.tied_output else ["output.weight"]
    if version == 0:
        body = layers("attn_norm", *_ATTENTION, "ffn_norm", *_FEED_FORWARD)
        return [embedding, *body, norm, ROPE_TABLES, *output]
    matrices = layers(*_ATTENTION, *_FEED_FORWARD)
    return [*layers("attn_norm", "ffn_norm"), norm, embedding, *matrices, *output]


def rope_table_bytes(architecture: Architecture) -> int:
    """The size of the cosine table, and of the sine table after it."""
    return 4 * architecture.context_length * (architecture.head_size // 2)
