"""Reads a Hugging Face config.json. Absent keys mean what they mean to transformers."""

from typing import NamedTuple

from llamake.architecture import Architecture, Family
from llamake.checkpoint.model import Overrides
from llamake.checkpoint.rope import overridden, with_scaling
from llamake.checkpoint.settings import Settings
from llamake.checkpoint.validation import check_architecture
from llamake.errors import LlamakeError


class _ModelType(NamedTuple):
    family: Family
    context_length: int
    head_size: int | None = None


_MODEL_TYPES = {
    "llama": _ModelType("llama", 2048),
    "mistral": _ModelType("llama", 131072),
    "qwen2": _ModelType("qwen2", 32768),
    "qwen3": _ModelType("qwen3", 32768, head_size=128),
}
_SUPPORTED = "It reads Llama, Mistral, Qwen2 and Qwen3 text-generation models."

# Settings that change the result, with the values that leave it as llamake computes it.
_HARMLESS = {
    "hidden_act": ("silu", "swish"),
    "mlp_bias": (False,),
    "partial_rotary_factor": (1,),
    "rope_interleaved": (False,),
    "rope_traditional": (False,),
    "use_mrope": (False,),
    "is_causal": (True,),
    "dual_chunk_attention_config": (),
    "attention_chunk_size": (),
}


def parse_config(config: Settings, overrides: Overrides) -> Architecture:
    """A vocab_size of 0 stands for one that the config does not give."""
    _refuse_quantized(config)
    model_type = _model_type(config)
    defaults = _MODEL_TYPES[model_type]
    for key, harmless in _HARMLESS.items():
        config.refuse_unless(key, *harmless)
    config.refuse_unless("attention_bias", defaults.family == "qwen2")

    dim, n_heads = config.count("hidden_size"), config.count("num_attention_heads")
    rope = config.section(
        "rope_scaling" if config.values.get("rope_scaling") else "rope_parameters"
    )
    rope.refuse_unless("partial_rotary_factor", 1)
    for key in ("mrope_section", "full_attention", "sliding_attention"):
        rope.refuse_unless(key)
    has_vocab_size = config.values.get("vocab_size") not in (None, -1)
    architecture = Architecture(
        family=defaults.family,
        dim=dim,
        hidden_dim=config.count("intermediate_size"),
        n_layers=config.count("num_hidden_layers"),
        n_heads=n_heads,
        n_kv_heads=config.count("num_key_value_heads", n_heads),
        head_size=config.count("head_dim", defaults.head_size or max(1, dim // n_heads)),
        vocab_size=config.count("vocab_size") if has_vocab_size else 0,
        context_length=_context_length(config, defaults),
        norm_eps=config.number("rms_norm_eps", 1e-6),
        rope_theta=_theta(config, rope),
        tied_output=config.flag("tie_word_embeddings"),
        sliding_window=_sliding_window(config, model_type),
    )
    check_architecture(architecture, config.origin)
    # Where transformers looks for llama3 scaling's original context, last choice first.
    key = "original_max_position_embeddings"
    scaling = {key: architecture.context_length, **rope.values}
    scaling |= {key: config.count(key)} if key in config else {}
    return with_scaling(
        architecture, overridden(Settings(rope.origin, scaling), overrides.rope_scaling)
    )


def _refuse_quantized(config: Settings) -> None:
    for key in ("quantization_config", "quantization", "compression_config"):
        if config.values.get(key):
            method = config.section(key).text("quant_method", key)
            raise LlamakeError(
                f"{config.origin}: the checkpoint is already quantized, with {method.upper()}. "
                "Use the model's original, unquantized weights."
            )


def _model_type(config: Settings) -> str:
    model_type = config.text("model_type")
    if model_type not in _MODEL_TYPES:
        raise config.unsupported("model_type", _SUPPORTED)
    classes = config.values.get("architectures") or []
    known = (f"{model_type}forcausallm", f"{model_type}model", "llamaforcausallm")
    if any(
        str(name).lower() not in known for name in (classes if type(classes) is list else [classes])
    ):
        raise config.unsupported("architectures", _SUPPORTED)
    return model_type


def _context_length(config: Settings, defaults: _ModelType) -> int:
    llama1 = config.count("max_sequence_length", defaults.context_length)
    return config.count("max_position_embeddings", llama1)


def _theta(config: Settings, rope: Settings) -> float:
    """transformers 4 writes theta at the top, and 5 under rope_parameters."""
    places = (rope, config, config.section("rope_parameters"))
    return next((each for each in places if "rope_theta" in each), config).number("rope_theta", 1e4)


def _sliding_window(config: Settings, model_type: str) -> int | None:
    """The window of every layer. A model whose layers differ is refused."""
    is_qwen = model_type.startswith("qwen")
    enabled = config.flag("use_sliding_window") if is_qwen else model_type == "mistral"
    if not enabled or config.values.get("sliding_window", 4096) is None:
        return None
    if "layer_types" in config:
        key = "layer_types"
        if type(layers := config.values[key]) is not list:
            raise config.invalid(key, "a list")
        kinds = set(map(str, layers))
    else:
        key = "max_window_layers"
        full = config.values.get(key, 28) if is_qwen else 0
        if type(full) is not int:
            raise config.invalid(key, "a whole number")
        kinds = {"full_attention"} if full > 0 else set()
        kinds |= {"sliding_attention"} if full < config.count("num_hidden_layers") else set()
    if is_qwen and kinds == {"full_attention"}:
        return None
    if kinds != {"sliding_attention"}:
        raise config.unsupported(key, "A sliding window must apply to all layers or to none.")
    return config.count("sliding_window", 4096)
