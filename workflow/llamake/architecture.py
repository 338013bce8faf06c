"""Every property of a model that changes what it computes."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

# GGUF's architecture names. Mistral is "llama" with a sliding window.
Family = Literal["llama", "qwen2", "qwen3"]


@dataclass(frozen=True)
class Architecture:
    family: Family
    dim: int
    hidden_dim: int
    n_layers: int
    n_heads: int
    n_kv_heads: int
    head_size: int
    vocab_size: int  # rows of the embedding and of the output matrix
    context_length: int
    norm_eps: float
    rope_theta: float
    tied_output: bool
    rope_linear_factor: float = 1.0
    rope_divisors: tuple[float, ...] | None = None  # one per frequency: Llama 3's scaling
    sliding_window: int | None = None  # positions that a token sees, itself included

    @property
    def qkv_bias(self) -> bool:
        return self.family == "qwen2"

    @property
    def qk_norm(self) -> bool:
        return self.family == "qwen3"

    @property
    def rope_interleaved(self) -> bool:
        """Whether RoPE pairs rows (0, 1) of a head, Meta's order, or rows (0, head_size / 2)."""
        return self.family == "llama"

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.tensor_shapes().values()))

    def rope_frequencies(self) -> NDArray[np.float64]:
        """Radians per position for each of the head_size / 2 pairs, scaling included."""
        exponents = np.arange(0, self.head_size, 2, dtype=np.float64) / self.head_size
        divisors = np.asarray(self.rope_divisors or 1.0) * self.rope_linear_factor
        return np.asarray(self.rope_theta**-exponents / divisors, dtype=np.float64)

    def layer_shapes(self) -> dict[str, tuple[int, ...]]:
        """One layer's tensors. Matrices are (outputs, inputs)."""
        q_dim, kv_dim = self.n_heads * self.head_size, self.n_kv_heads * self.head_size
        shapes: dict[str, tuple[int, ...]] = {
            "attn_norm.weight": (self.dim,),
            "attn_q.weight": (q_dim, self.dim),
            "attn_k.weight": (kv_dim, self.dim),
            "attn_v.weight": (kv_dim, self.dim),
            "attn_output.weight": (self.dim, q_dim),
            "ffn_norm.weight": (self.dim,),
            "ffn_gate.weight": (self.hidden_dim, self.dim),
            "ffn_up.weight": (self.hidden_dim, self.dim),
            "ffn_down.weight": (self.dim, self.hidden_dim),
        }
        if self.qkv_bias:
            shapes |= {"attn_q.bias": (q_dim,), "attn_k.bias": (kv_dim,), "attn_v.bias": (kv_dim,)}
        if self.qk_norm:
            shapes |= {f"attn_{kind}_norm.weight": (self.head_size,) for kind in "qk"}
        return shapes

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor of the model under its GGUF name, in the order of use."""
        shapes: dict[str, tuple[int, ...]] = {"token_embd.weight": (self.vocab_size, self.dim)}
        layer_shapes = self.layer_shapes()
        for layer in range(self.n_layers):
            shapes |= {f"blk.{layer}.{name}": shape for name, shape in layer_shapes.items()}
        shapes["output_norm.weight"] = (self.dim,)
        if not self.tied_output:
            shapes["output.weight"] = (self.vocab_size, self.dim)
        return shapes
