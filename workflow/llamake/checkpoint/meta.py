"""Reads Meta's layout: params.json and consolidated.NN.pth, one shard per GPU."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from llamake.checkpoint.files import META_PARAMS, list_folder, meta_shards, meta_tokenizer
from llamake.checkpoint.meta_tensors import (
    EMBEDDING,
    STOCK_THETA,
    read_model,
    refuse_unknown_keys,
    rows_of,
)
from llamake.checkpoint.model import Checkpoint, Overrides
from llamake.checkpoint.pickle_file import read_pickles
from llamake.checkpoint.rope import overridden, scaling_type, with_scaling
from llamake.checkpoint.settings import Settings
from llamake.checkpoint.source_file import SourceFile
from llamake.checkpoint.tensor import Joined, Tensor
from llamake.errors import LlamakeError
from llamake.tokenizer.formats import tokenizer_format

_SPLIT_BY_COLUMNS = (".attention.wo.weight", ".feed_forward.w2.weight")
_NOT_WEIGHTS = ("rope.freqs",)
_LLAMA3_THETA, _LLAMA3_TOKENS = 5e5, 128256
_LLAMA3_FACTORS = {2048: 32, 3072: 32, 4096: 8, 8192: 8, 16384: 8}  # by dim


class _Release(NamedTuple):
    name: str
    context_length: int
    evidence: str


def open_meta(folder: Path, overrides: Overrides) -> Checkpoint:
    params = Settings.from_json(folder / META_PARAMS)
    refuse_unknown_keys(params)
    tokenizer = meta_tokenizer(folder)
    is_llama3 = _has_llama3_vocabulary(params, overrides.tokenizer or tokenizer)
    inferred: dict[str, str] = {}
    theta = params.number("rope_theta", _LLAMA3_THETA if is_llama3 else STOCK_THETA)
    release = _release(is_llama3, params.flag("use_scaled_rope"), theta)
    if "max_seq_len" not in params and overrides.context_length is None:
        inferred["context_length"] = f"{release.context_length}: {release.name}, {release.evidence}"
    if is_llama3 and "rope_theta" not in params:
        inferred["rope_theta"] = f"{theta:g}: {release.name}, {release.evidence}"
    scaling = _scaling(params, overrides, inferred)
    context_length = params.count("max_seq_len", release.context_length)
    found = _read_shards(folder, params)
    architecture, tensors = read_model(params, found, folder, context_length, theta)
    architecture = with_scaling(architecture, scaling)
    return Checkpoint(folder, "meta", architecture, tensors, tokenizer, overrides, inferred)


def _has_llama3_vocabulary(params: Settings, tokenizer: Path | None) -> bool:
    if params.values.get("vocab_size") == _LLAMA3_TOKENS:  # whatever form its tokenizer is in
        return True
    return bool(tokenizer and tokenizer.is_file() and tokenizer_format(tokenizer) == "tiktoken")


def _release(is_tiktoken: bool, is_scaled: bool, theta: float) -> _Release:
    if is_scaled:
        return _Release("Llama 3.1 or later", 131072, "by use_scaled_rope")
    if is_tiktoken:
        return _Release("Llama 3", 8192, "by its tiktoken vocabulary")
    if theta == 1e6:
        return _Release("Code Llama", 16384, "by its rope_theta")
    return _Release("Llama 2", 4096, "by default (for Llama 1, set context_length to 2048)")


def _scaling(params: Settings, overrides: Overrides, inferred: dict[str, str]) -> Settings:
    recorded = {"rope_type": "llama3" if params.flag("use_scaled_rope") else "default"}
    scaling = overridden(Settings(params.origin, recorded), overrides.rope_scaling)
    if scaling_type(scaling) != "llama3" or "factor" in scaling:
        return scaling
    dim = params.count("dim")
    if "rope_scale_factor" in params:
        factor = params.number("rope_scale_factor")
    elif dim in _LLAMA3_FACTORS:
        factor = _LLAMA3_FACTORS[dim]
        inferred["rope_scaling"] = f"llama3 with factor {factor}: as Meta's models of dim {dim}"
    else:
        raise LlamakeError(
            f"{params.origin}: use_scaled_rope does not give the factor, and none of Meta's models "
            f"has dim {dim}. Set rope_scaling, for example to {{rope_type: llama3, factor: 8}}."
        )
    return Settings(scaling.origin, {**scaling.values, "factor": factor})


def _read_shards(folder: Path, params: Settings) -> dict[str, Tensor]:
    numbers = meta_shards(list_folder(folder))
    _require_shards(folder, list(numbers.values()), count=max(1, len(numbers)))
    files = [SourceFile(folder / name) for name in numbers]
    shards = [
        {name: tensor for name, tensor in each.tensors.items() if not name.endswith(_NOT_WEIGHTS)}
        for each in read_pickles(files)
    ]
    # Every shard holds whole norms but only its share of the heads, which shows how many there are.
    dim = params.count("dim")
    query_rows = rows_of(shards[0], "layers.0.attention.wq.weight", files[0].path)
    all_rows = params.count("head_dim") * params.count("n_heads") if "head_dim" in params else dim
    if shards[0]["layers.0.attention.wq.weight"].shape[1] == dim:
        _require_shards(folder, list(numbers.values()), count=all_rows // query_rows)
    names = dict.fromkeys(name for shard in shards for name in shard)
    return {name: _joined(name, files, shards, dim) for name in names}


def _require_shards(folder: Path, present: list[int], count: int) -> None:
    if (missing := next((n for n in range(count) if n not in present), None)) is not None:
        raise LlamakeError(f"{folder} lacks the shard consolidated.{missing:02}.pth. Download it.")


def _joined(
    name: str, files: Sequence[SourceFile], shards: Sequence[dict[str, Tensor]], dim: int
) -> Tensor:
    for file, shard in zip(files, shards, strict=True):
        if name not in shard:
            raise LlamakeError(f"{file.path} lacks the tensor {name}. Download it again.")
    first, *_ = parts = [shard[name] for shard in shards]
    for part in parts:
        if (part.shape, part.dtype) != (first.shape, first.dtype):
            raise LlamakeError(
                f"{part.path}: {name} is {part.dtype} {part.shape}, but {first.dtype} "
                f"{first.shape} in {first.path.name}. Use shards of one and the same model."
            )
    if len(parts) == 1 or len(first.shape) != 2:
        return first
    # Llama 3 splits its embedding by rows, which leaves them whole; earlier models by columns.
    by_columns = first.shape[1] != dim if name == EMBEDDING else name.endswith(_SPLIT_BY_COLUMNS)
    return Joined(parts, axis=int(by_columns))
