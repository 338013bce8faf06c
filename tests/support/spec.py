"""A random model's description, and how each checkpoint format spells it."""

from dataclasses import dataclass
from typing import Any

LINEAR_SCALING = {"rope_type": "linear", "factor": 4.0}
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}

EMBEDDING = "model.embed_tokens.weight"
FINAL_NORM = "model.norm.weight"
OUTPUT = "lm_head.weight"
EMBEDDING_STD = 0.02  # small, so that the first norm depends on eps

# Hugging Face's name -> Meta's, and the axis on which Meta's shards split the tensor.
META_NAMES = {
    "embed_tokens": ("tok_embeddings", 1),
    "norm": ("norm", None),
    "lm_head": ("output", 0),
    "input_layernorm": ("attention_norm", None),
    "post_attention_layernorm": ("ffn_norm", None),
    "q_proj": ("attention.wq", 0),
    "k_proj": ("attention.wk", 0),
    "v_proj": ("attention.wv", 0),
    "o_proj": ("attention.wo", 1),
    "gate_proj": ("feed_forward.w1", 0),
    "down_proj": ("feed_forward.w2", 1),
    "up_proj": ("feed_forward.w3", 0),
}


@dataclass(frozen=True)
class Spec:
    family: str = "llama"  # or mistral, qwen2, qwen3
    dim: int = 128
    hidden_dim: int = 192
    n_layers: int = 2
    n_heads: int = 8  # not n_kv_heads squared, which would hide a wrong permutation of K
    n_kv_heads: int = 2
    head_size: int | None = None  # dim / n_heads
    vocab_size: int = 768  # embedding rows
    context_length: int = 256
    norm_eps: float = 1e-5
    rope_theta: float = 1e4
    rope_scaling: dict[str, Any] | None = None
    sliding_window: int | None = None
    tied: bool = False
    dtype: str = "bfloat16"
    logit_std: float = 2.0  # about 0.2 gives the near-flat logits of an untrained model
    seed: int = 0

    @property
    def head_dim(self) -> int:
        return self.head_size or self.dim // self.n_heads

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor under its Hugging Face name."""
        q_dim, kv_dim = self.n_heads * self.head_dim, self.n_kv_heads * self.head_dim
        layer: dict[str, tuple[int, ...]] = {
            "input_layernorm.weight": (self.dim,),
            "self_attn.q_proj.weight": (q_dim, self.dim),
            "self_attn.k_proj.weight": (kv_dim, self.dim),
            "self_attn.v_proj.weight": (kv_dim, self.dim),
            "self_attn.o_proj.weight": (self.dim, q_dim),
            "post_attention_layernorm.weight": (self.dim,),
            "mlp.gate_proj.weight": (self.hidden_dim, self.dim),
            "mlp.up_proj.weight": (self.hidden_dim, self.dim),
            "mlp.down_proj.weight": (self.dim, self.hidden_dim),
        }
        if self.family == "qwen2":
            widths = {"q": q_dim, "k": kv_dim, "v": kv_dim}
            layer |= {f"self_attn.{kind}_proj.bias": (width,) for kind, width in widths.items()}
        if self.family == "qwen3":
            layer |= {f"self_attn.{kind}_norm.weight": (self.head_dim,) for kind in "qk"}
        shapes: dict[str, tuple[int, ...]] = {EMBEDDING: (self.vocab_size, self.dim)}
        for index in range(self.n_layers):
            shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
        shapes[FINAL_NORM] = (self.dim,)
        return shapes if self.tied else shapes | {OUTPUT: (self.vocab_size, self.dim)}

    def mean_and_std(self, name: str, shape: tuple[int, ...]) -> tuple[float, float]:
        """Scales at which every tensor matters, attention is peaked and depth is safe."""
        if name in (EMBEDDING, OUTPUT):
            return 0.0, EMBEDDING_STD
        if name.endswith("norm.weight"):
            gain = self.logit_std / (EMBEDDING_STD * self.dim**0.5) if name == FINAL_NORM else 1.0
            return gain, gain / 5
        if name.endswith("bias"):
            return 0.0, 0.5
        gain = 1.25 if "q_proj" in name or "k_proj" in name else 1.0
        return 0.0, gain * shape[1] ** -0.5

    def hf_config(self) -> dict[str, Any]:
        """config.json as transformers 4 wrote it, less the token ids."""
        config = {
            "architectures": [f"{self.family.capitalize()}ForCausalLM"],
            "model_type": self.family,
            "hidden_act": "silu",
            "hidden_size": self.dim,
            "intermediate_size": self.hidden_dim,
            "num_hidden_layers": self.n_layers,
            "num_attention_heads": self.n_heads,
            "num_key_value_heads": self.n_kv_heads,
            "vocab_size": self.vocab_size,
            "max_position_embeddings": self.context_length,
            "rms_norm_eps": self.norm_eps,
            "rope_theta": self.rope_theta,
            "rope_scaling": self.rope_scaling,
            "tie_word_embeddings": self.tied,
            "torch_dtype": self.dtype,
        }
        if self.head_size or self.family == "qwen3":
            config["head_dim"] = self.head_dim
        if self.family == "mistral":
            config["sliding_window"] = self.sliding_window
        return config

    def meta_params(self) -> dict[str, Any]:
        """params.json. Meta derives the hidden width by rounding 8/3 of dim up to a multiple."""
        return {
            "dim": self.dim,
            "n_layers": self.n_layers,
            "n_heads": self.n_heads,
            **({"n_kv_heads": self.n_kv_heads} if self.n_kv_heads != self.n_heads else {}),
            "multiple_of": self.hidden_dim,
            "ffn_dim_multiplier": round(self.hidden_dim / (3 * self.dim), 2),
            "norm_eps": self.norm_eps,
            "rope_theta": self.rope_theta,
        }


def meta_name(name: str, embedding_axis: int = 1) -> tuple[str, int | None]:
    """Meta's name for a Hugging Face tensor, and the axis that shards split."""
    parts = name.split(".")
    stem, axis = META_NAMES[parts[-2]]
    prefix = f"layers.{parts[2]}." if parts[1] == "layers" else ""
    return f"{prefix}{stem}.weight", embedding_axis if name == EMBEDDING else axis
