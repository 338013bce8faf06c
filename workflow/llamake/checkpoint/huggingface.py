"""Reads a Hugging Face folder: safetensors or pytorch_model.bin, single or sharded."""

from dataclasses import replace
from pathlib import Path

from llamake.architecture import Architecture
from llamake.checkpoint.files import (
    HF_CONFIG,
    TOKENIZER_FILES,
    hf_index,
    hf_weight_files,
    list_folder,
)
from llamake.checkpoint.hf_config import parse_config
from llamake.checkpoint.model import NO_OVERRIDES, Checkpoint, Overrides
from llamake.checkpoint.pickle_file import read_pickles
from llamake.checkpoint.safetensors_file import read_safetensors
from llamake.checkpoint.settings import Settings
from llamake.checkpoint.source_file import SourceFile
from llamake.checkpoint.tensor import Interleaved, Tensor
from llamake.checkpoint.validation import match_tensors, rename, tie_equal_output
from llamake.errors import LlamakeError

_EMBEDDING, _OUTPUT = "model.embed_tokens.weight", "lm_head.weight"
_name_in_source = rename(
    "model.layers",
    {
        "token_embd": "model.embed_tokens",
        "output_norm": "model.norm",
        "output": "lm_head",
        "attn_norm": "input_layernorm",
        "attn_q": "self_attn.q_proj",
        "attn_k": "self_attn.k_proj",
        "attn_v": "self_attn.v_proj",
        "attn_output": "self_attn.o_proj",
        "attn_q_norm": "self_attn.q_norm",
        "attn_k_norm": "self_attn.k_norm",
        "ffn_norm": "post_attention_layernorm",
        "ffn_gate": "mlp.gate_proj",
        "ffn_up": "mlp.up_proj",
        "ffn_down": "mlp.down_proj",
    },
)


def read_architecture(folder: Path, overrides: Overrides = NO_OVERRIDES) -> Architecture:
    """From config.json alone, so that a model can be refused before its weights are fetched."""
    return parse_config(Settings.from_json(folder / HF_CONFIG), overrides)


def open_huggingface(folder: Path, overrides: Overrides) -> Checkpoint:
    architecture = read_architecture(folder, overrides)
    names = list_folder(folder)
    found = _read_weights(folder, names)
    if architecture.tied_output and _OUTPUT in found:
        # safetensors keeps either name of a shared tensor. Two that differ stay untied.
        found.setdefault(_EMBEDDING, found[_OUTPUT])
        architecture = replace(architecture, tied_output=False)
    if not architecture.vocab_size and _EMBEDDING in found:
        architecture = replace(architecture, vocab_size=max((*found[_EMBEDDING].shape[:1], 1)))
    tensors = match_tensors(architecture, found, _name_in_source, folder)
    architecture, tensors = tie_equal_output(architecture, tensors)
    if architecture.rope_interleaved:
        for name, tensor in tensors.items():
            if name.endswith((".attn_q.weight", ".attn_k.weight")):
                tensors[name] = Interleaved(tensor, architecture.head_size)
    tokenizer = folder if names.intersection(TOKENIZER_FILES) else None
    return Checkpoint(folder, "huggingface", architecture, tensors, tokenizer, overrides)


def _read_weights(folder: Path, names: set[str]) -> dict[str, Tensor]:
    shards, index = _read_shards(folder, names), hf_index(folder, names)
    found: dict[str, Tensor] = {}
    for shard_name, tensors in shards.items():
        for name, tensor in tensors.items():
            if name in shards.get(index.get(name, ""), {}) and index[name] != shard_name:
                continue  # a stale copy: the index names another
            if name in found:
                raise LlamakeError(
                    f"{folder}: {name} is in both {found[name].path.name} and {shard_name}. "
                    "Remove the shards that belong to another download."
                )
            found[name] = tensor
    # A model saved without its head has no prefix; older ones carry RoPE's frequencies.
    prefix = "model." if "embed_tokens.weight" in found and _EMBEDDING not in found else ""
    return {
        name if name == _OUTPUT else prefix + name: tensor
        for name, tensor in found.items()
        if not name.endswith("rotary_emb.inv_freq")
    }


def _read_shards(folder: Path, names: set[str]) -> dict[str, dict[str, Tensor]]:
    wanted = hf_weight_files(folder, names)
    if not wanted:
        raise LlamakeError(
            f"{folder} holds no model.safetensors or pytorch_model.bin, nor shards of them. "
            "Download the weights."
        )
    files = [SourceFile(folder / name) for name in wanted]
    if all(name.endswith(".safetensors") for name in wanted):
        return dict(zip(wanted, map(read_safetensors, files), strict=True))
    return {name: each.tensors for name, each in zip(wanted, read_pickles(files), strict=True)}
