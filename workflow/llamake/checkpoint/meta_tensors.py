"""What Meta's checkpoints and llama2.c's training checkpoints share: names, settings, shapes."""

from collections.abc import Mapping
from pathlib import Path

from llamake.architecture import Architecture
from llamake.checkpoint.settings import Settings
from llamake.checkpoint.tensor import Tensor
from llamake.checkpoint.validation import (
    check_architecture,
    match_tensors,
    rename,
    tie_equal_output,
)
from llamake.errors import LlamakeError

EMBEDDING = "tok_embeddings.weight"
STOCK_THETA, STOCK_EPS = 1e4, 1e-5  # Llama 2's, and fixed in llama2.c

_KEYS_READ = {
    *("dim", "n_layers", "n_heads", "n_kv_heads", "head_dim", "vocab_size", "norm_eps"),
    *("rope_theta", "use_scaled_rope", "rope_scale_factor", "sliding_window", "max_seq_len"),
}
# The tensors' shapes say the same, or it concerns training or serving only.
_KEYS_UNNEEDED = {"hidden_dim", "multiple_of", "ffn_dim_multiplier", "max_batch_size", "dropout"}

_name_in_source = rename(
    "layers",
    {
        "token_embd": "tok_embeddings",
        "output_norm": "norm",
        "output": "output",
        "attn_norm": "attention_norm",
        "attn_q": "attention.wq",
        "attn_k": "attention.wk",
        "attn_v": "attention.wv",
        "attn_output": "attention.wo",
        "ffn_norm": "ffn_norm",
        "ffn_gate": "feed_forward.w1",
        "ffn_down": "feed_forward.w2",
        "ffn_up": "feed_forward.w3",
    },
)


def refuse_unknown_keys(params: Settings) -> None:
    """These files name no architecture, so a strange key is the only sign of another one."""
    for key in sorted(params.values.keys() - _KEYS_READ - _KEYS_UNNEEDED):
        params.refuse_unless(key, False)


def read_model(
    params: Settings, found: Mapping[str, Tensor], origin: Path, context_length: int, theta: float
) -> tuple[Architecture, dict[str, Tensor]]:
    """The architecture, unscaled, and its tensors. Sizes left unstated come from the shapes."""
    dim, n_heads = params.count("dim"), params.count("n_heads")
    head_size = params.count("head_dim", max(1, dim // n_heads))
    key_rows = rows_of(found, "layers.0.attention.wk.weight", origin)
    has_vocab_size = params.values.get("vocab_size") not in (None, -1)
    architecture = Architecture(
        family="llama",
        dim=dim,
        hidden_dim=rows_of(found, "layers.0.feed_forward.w1.weight", origin),
        n_layers=params.count("n_layers"),
        n_heads=n_heads,
        n_kv_heads=params.count("n_kv_heads", max(1, key_rows // head_size)),
        head_size=head_size,
        vocab_size=rows_of(found, EMBEDDING, origin),
        context_length=context_length,
        norm_eps=params.number("norm_eps", STOCK_EPS),
        rope_theta=theta,
        tied_output=False,
        sliding_window=params.count("sliding_window") if "sliding_window" in params else None,
    )
    check_architecture(architecture, params.origin)
    tensors = match_tensors(architecture, found, _name_in_source, origin)
    if has_vocab_size and params.count("vocab_size") != architecture.vocab_size:
        raise params.invalid("vocab_size", f"{architecture.vocab_size}, as {EMBEDDING} has, or -1")
    return tie_equal_output(architecture, tensors)


def rows_of(found: Mapping[str, Tensor], name: str, origin: Path) -> int:
    if name not in found or len(found[name].shape) != 2 or 0 in found[name].shape:
        raise LlamakeError(
            f"{origin} lacks the matrix {name}. The checkpoint is incomplete, or is not a Llama "
            "model: download it again."
        )
    return found[name].shape[0]
