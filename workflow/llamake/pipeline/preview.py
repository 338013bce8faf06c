"""A variant's architecture without its weights, for the census and the doctor."""

import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from llamake.architecture import Architecture
from llamake.checkpoint import files
from llamake.checkpoint.huggingface import read_architecture
from llamake.checkpoint.meta_tensors import STOCK_EPS, STOCK_THETA, refuse_unknown_keys
from llamake.checkpoint.model import Overrides
from llamake.checkpoint.settings import Settings
from llamake.errors import LlamakeError
from llamake.files import read_json
from llamake.pipeline.source import Source, open_at
from llamake.pipeline.variant import Variant
from llamake.sources import urls
from llamake.store.store import Store

DTYPES = {"f16": "float16", "bf16": "bfloat16"}


class NotKnownYet(LlamakeError):
    """The source is one file, which has not been downloaded."""


class Preview(NamedTuple):
    architecture: Architecture
    dtype: str  # PyTorch's name for the type of the weights
    origin: str  # where the figures came from


def preview(variant: Variant, store: Store) -> Preview:
    if variant.hub:
        from llamake.sources.hub import download_chosen

        folder = download_chosen(variant.hub, variant.revision, _settings_among)
        return _from_settings(variant, folder)
    if variant.urls:
        if wanted := {name: variant.urls[name] for name in _settings_among(variant.urls)}:
            with tempfile.TemporaryDirectory() as parent:
                return _from_settings(variant, urls.download_files(store, wanted, Path(parent)))
        return _from_last_build(variant)
    root = files.checkpoint_root(Path(str(variant.path)))
    names = files.list_folder(root) if root.is_dir() else None
    if names is not None and not (files.is_meta_layout(names) and files.meta_shards(names)):
        return _from_settings(variant, root)
    checkpoint = open_at(variant, root)
    dtype = DTYPES.get(checkpoint.tensors["blk.0.attn_q.weight"].dtype, "float32")
    return Preview(checkpoint.architecture, dtype, "the checkpoint")


def _settings_among(names: Collection[str]) -> list[str]:
    for layout in ([files.HF_CONFIG], [files.META_PARAMS, files.META_TOKENIZER]):
        if layout[0] in names:
            return [name for name in layout if name in names]
    return []


def _from_settings(variant: Variant, folder: Path) -> Preview:
    if not (folder / files.HF_CONFIG).exists():
        return Preview(_from_params(variant, folder), "bfloat16", f"its {files.META_PARAMS}")
    config = Settings.from_json(folder / files.HF_CONFIG)
    dtype = config.text("dtype", config.text("torch_dtype", "float32"))
    architecture = read_architecture(folder, Overrides(rope_scaling=variant.rope_scaling))
    return Preview(architecture, dtype, f"its {files.HF_CONFIG}")


def _from_params(variant: Variant, folder: Path) -> Architecture:
    """The widths only. The feed-forward's follows from Meta's rule: 8/3 of dim, rounded up."""
    params = Settings.from_json(folder / files.META_PARAMS)
    refuse_unknown_keys(params)
    dim, n_heads, multiple = (
        params.count("dim"),
        params.count("n_heads"),
        params.count("multiple_of", 256),
    )
    hidden_dim = int(params.number("ffn_dim_multiplier", 1) * (8 * dim // 3))
    return Architecture(
        family="llama",
        dim=dim,
        hidden_dim=params.count("hidden_dim", -(-hidden_dim // multiple) * multiple),
        n_layers=params.count("n_layers"),
        n_heads=n_heads,
        n_kv_heads=params.count("n_kv_heads", n_heads),
        head_size=params.count("head_dim", dim // n_heads),
        vocab_size=_vocab_size(variant, folder, params),
        context_length=params.count("max_seq_len", 2048),
        norm_eps=STOCK_EPS,
        rope_theta=STOCK_THETA,
        tied_output=False,
        sliding_window=params.values.get("sliding_window"),
    )


def _vocab_size(variant: Variant, folder: Path, params: Settings) -> int:
    if params.values.get("vocab_size") not in (None, -1):
        return params.count("vocab_size")
    from llamake.tokenizer.reader import read_vocabulary

    tokenizer = variant.tokenizer or files.meta_tokenizer(folder) or folder / files.META_TOKENIZER
    return len(read_vocabulary(Path(tokenizer)))


def _from_last_build(variant: Variant) -> Preview:
    if variant.source_file.exists() and variant.request_file.exists():
        request = read_json(variant.request_file)
        is_current = read_json(variant.source_file)["generation"] == request["generation"]
        if is_current and request["variant"]["urls"] == variant.urls:
            architecture = Architecture(**Source.read(variant).description["architecture"])
            return Preview(architecture, "float32", "the checkpoint")
    raise NotKnownYet("only its weight file tells its widths: build it first")
