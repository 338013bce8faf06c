"""Small seeded random checkpoints. One Spec is the same model in every format."""

import hashlib
import json
import zlib
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from tests.support.spec import EMBEDDING, LINEAR_SCALING, LLAMA3_SCALING, OUTPUT, Spec, meta_name
from tests.support.vocabularies import (
    CHATML,
    INST,
    sentencepiece_model,
    tiktoken_model,
    write_tokenizer,
)

Tensors = dict[str, torch.Tensor]

LLAMA = Spec()
FAMILIES = {
    "llama": LLAMA,
    "codellama": Spec(rope_theta=1e6, n_kv_heads=8),
    "linear": Spec(rope_scaling=LINEAR_SCALING),
    "llama3": Spec(rope_theta=5e5, rope_scaling=LLAMA3_SCALING, tied=True),
    "mistral": Spec("mistral", sliding_window=12),
    "qwen2": Spec("qwen2", rope_theta=1e6, norm_eps=1e-6, tied=True),
    "qwen3": Spec("qwen3", rope_theta=1e6, norm_eps=1e-6, head_size=32),
}


def hf_tensors(spec: Spec = LLAMA) -> Tensors:
    tensors = {}
    for name, shape in spec.shapes().items():
        generator = torch.Generator().manual_seed(zlib.crc32(f"{spec.seed} {name}".encode()))
        values = torch.empty(shape).normal_(*spec.mean_and_std(name, shape), generator=generator)
        tensors[name] = values.to(getattr(torch, spec.dtype))
    return tensors


def meta_tensors(spec: Spec = LLAMA) -> Tensors:
    """hf_tensors under Meta's names, with each head's two halves of Q and K interleaved."""
    tensors = hf_tensors(spec)
    tensors.setdefault(OUTPUT, tensors[EMBEDDING])
    for name, tensor in tensors.items():
        if "q_proj" in name or "k_proj" in name:
            halves = tensor.view(-1, 2, spec.head_dim // 2, spec.dim)
            tensors[name] = halves.transpose(1, 2).reshape(tensor.shape)
    return {meta_name(name)[0]: tensor for name, tensor in tensors.items()}


def write_hf(
    folder: Path,
    spec: Spec = LLAMA,
    *,
    shards: int = 1,
    pickled: bool = False,
    tokenizer: str | None = None,
    tokens: int | None = None,
    chat: bool = False,
    config: dict[str, Any] | None = None,
    tensors: Tensors | None = None,
) -> Path:
    """A Hugging Face folder.

    `tokenizer` is a kind of write_tokenizer's, by default the family's; fewer `tokens` than rows
    leave padding. `config` is merged into config.json, and `tensors` replaces the weights.
    """
    folder.mkdir(parents=True, exist_ok=True)
    kind = tokenizer or _usual_tokenizer(spec)
    template = (INST if kind.startswith("sentencepiece") else CHATML) if chat else None
    ids = write_tokenizer(folder, kind, tokens or spec.vocab_size, template)
    _write_json(folder / "config.json", spec.hf_config() | ids | (config or {}))
    _write_hf_weights(folder, tensors or hf_tensors(spec), shards, pickled)
    return folder


def write_meta(
    folder: Path,
    spec: Spec = LLAMA,
    *,
    shards: int = 1,
    embedding_axis: int = 1,
    tokenizer: str = "sentencepiece",
    params: dict[str, Any] | None = None,
) -> Path:
    """A Meta folder. Llama 3 has `embedding_axis=0` and `tokenizer="tiktoken"`."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = meta_tensors(spec)
    axes = dict(meta_name(name, embedding_axis) for name in [*spec.shapes(), OUTPUT])
    for shard in range(shards):
        parts = {
            name: tensor if (axis := axes[name]) is None else tensor.chunk(shards, axis)[shard]
            for name, tensor in tensors.items()
        }
        copies = {name: part.contiguous().clone() for name, part in parts.items()}
        torch.save(copies, folder / f"consolidated.{shard:02}.pth")
    _write_json(folder / "params.json", spec.meta_params() | (params or {}))
    build = {"sentencepiece": sentencepiece_model, "tiktoken": tiktoken_model}[tokenizer]
    (folder / "tokenizer.model").write_bytes(build(spec.vocab_size))
    write_checklist(folder)
    return folder


def write_checklist(folder: Path) -> None:
    lines = []
    for path in sorted(set(folder.iterdir()) - {folder / "checklist.chk"}):
        with path.open("rb") as file:
            lines.append(f"{hashlib.file_digest(file, 'md5').hexdigest()}  {path.name}\n")
    (folder / "checklist.chk").write_text("".join(lines))


def write_llama2c(folder: Path, spec: Spec | None = None, *, compiled: bool = False) -> Path:
    """llama2.c's training checkpoint, with tokenizer.model beside it. Returns the .pt file.

    Its model always ties the output, and has theta 1e4.
    """
    spec = spec or Spec(tied=True)
    assert spec.tied and spec.rope_theta == 1e4
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: tensor.float() for name, tensor in meta_tensors(spec).items()}
    tensors["output.weight"] = tensors["tok_embeddings.weight"]
    prefix = "_orig_mod." if compiled else ""
    model_args = {
        "dim": spec.dim,
        "n_layers": spec.n_layers,
        "n_heads": spec.n_heads,
        "n_kv_heads": spec.n_kv_heads,
        "vocab_size": spec.vocab_size,
        "hidden_dim": spec.hidden_dim,
        "multiple_of": 32,
        "norm_eps": spec.norm_eps,
        "max_seq_len": spec.context_length,
        "dropout": 0.0,
    }
    model = {prefix + name: tensor for name, tensor in tensors.items()}
    torch.save({"model": model, "model_args": model_args, "iter_num": 1}, folder / "ckpt.pt")
    (folder / "tokenizer.model").write_bytes(sentencepiece_model(spec.vocab_size))
    return folder / "ckpt.pt"


def _usual_tokenizer(spec: Spec) -> str:
    if spec.family.startswith("qwen"):
        return "qwen2"
    return "llama3" if spec.rope_theta == 5e5 else "sentencepiece"


def _write_hf_weights(folder: Path, tensors: Tensors, shards: int, pickled: bool) -> None:
    stem, suffix = ("pytorch_model", "bin") if pickled else ("model", "safetensors")
    weight_map = {}
    for shard in range(shards):
        number = f"-{shard + 1:05}-of-{shards:05}" if shards > 1 else ""
        path = folder / f"{stem}{number}.{suffix}"
        part = dict(list(tensors.items())[shard::shards])
        if pickled:
            torch.save(part, path)
        else:
            save_file(part, path, metadata={"format": "pt"})
        weight_map |= dict.fromkeys(part, path.name)
    if shards > 1:
        metadata = {"total_size": sum(tensor.nbytes for tensor in tensors.values())}
        index = {"metadata": metadata, "weight_map": weight_map}
        _write_json(folder / f"{stem}.{suffix}.index.json", index)


def _write_json(path: Path, value: dict[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2))
