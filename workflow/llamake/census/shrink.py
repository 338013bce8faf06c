"""Smaller configs that call the same operators: fewer layers, and narrower ones."""

from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import torch

from llamake.census.entry import Entry
from llamake.census.models import Config, Model, changed, empty_model

DEPTH_FIELDS = ("num_hidden_layers", "num_layers", "num_decoder_layers", "decoder_layers")
FEED_FORWARD_FIELDS = ("d_ff", "n_inner", "ffn_dim", "ffn_hidden_size", "intermediate_size")
NARROW_FEED_FORWARD = 64
NARROW_VOCABULARY = 256


def fewest_layers(entry: Entry, config: Config) -> tuple[Config, dict[str, float]]:
    """A config with one layer of each kind, and how many layers each of its own stands for."""
    full = _layer_kinds(empty_model(entry, config))
    firsts = sorted({kinds.index(kind) for kinds in full.values() for kind in kinds})
    if not firsts:
        return config, {}
    # A model that tells its kinds by a layer's number needs every layer up to the last new kind.
    for kept in (firsts, range(firsts[-1] + 1)):
        with suppress(ValueError, IndexError):
            shallow = _keep_layers(config, kept)
            few = _layer_kinds(empty_model(entry, shallow))
            if all(set(few.get(stack, ())) == set(kinds) for stack, kinds in full.items()):
                return shallow, _repeats(full, few)
    return config, _repeats(full, full)


def narrowed(config: Config) -> Config:
    """A few heads of the true size, grouped if they were, and small other widths."""
    changes = _narrow_heads(config) | {"vocab_size": NARROW_VOCABULARY}
    for name, value in config.to_dict().items():
        if name.endswith(FEED_FORWARD_FIELDS) and isinstance(value, int):
            changes[name] = min(value, NARROW_FEED_FORWARD)
        elif name.endswith("_token_id") and value is not None:
            changes[name] = int(name.startswith("eos"))
        elif name in ("num_experts", "num_local_experts") and hasattr(
            config, "num_experts_per_tok"
        ):
            changes[name] = min(value, config.num_experts_per_tok + 2)
        elif name == "padded_vocab_size":
            changes[name] = NARROW_VOCABULARY
    return changed(config, changes)


def _narrow_heads(config: Config) -> dict[str, int]:
    heads = getattr(config, "num_attention_heads", None)
    if not heads:
        return {}
    kv_fields = [name for name in ("num_key_value_heads", "num_kv_heads") if hasattr(config, name)]
    kv_heads = (kv_fields and getattr(config, kv_fields[0])) or heads
    few_kv_heads = min(kv_heads, 2)
    few_heads = few_kv_heads * min(heads // kv_heads, 2)
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    return dict.fromkeys(kv_fields, few_kv_heads) | {
        "num_attention_heads": few_heads,
        "hidden_size": head_size * few_heads,
    }


def _depths(config: Config) -> dict[str, int]:
    return {name: getattr(config, name) for name in DEPTH_FIELDS if getattr(config, name, None)}


def _per_layer_fields(config: Config) -> dict[str, list[Any]]:
    return {
        name: value
        for name, value in config.to_dict().items()
        if "layer" in name and isinstance(value, list) and len(value) in _depths(config).values()
    }


def _keep_layers(config: Config, kept: Sequence[int]) -> Config:
    changes: dict[str, Any] = {
        name: sum(layer < depth for layer in kept) for name, depth in _depths(config).items()
    }
    for name, values in _per_layer_fields(config).items():
        changes[name] = [values[layer] for layer in kept]
    return changed(config, changes)


def _layer_kinds(model: Model) -> dict[str, list[Hashable]]:
    """For each stack of layers, by its module's name, what tells each layer's kind."""
    depths = _depths(model.config).values()
    types = getattr(model.config, "layer_types", None) or []
    stacks: dict[str, list[Hashable]] = {}
    for name, module in model.named_modules():
        inside_a_stack = name.startswith(tuple(f"{stack}." for stack in stacks))
        if isinstance(module, torch.nn.ModuleList) and len(module) in depths and not inside_a_stack:
            stacks[name] = [
                (*types[index : index + 1], *map(_module_kind, layer.modules()))
                for index, layer in enumerate(module)
            ]
    return stacks


def _module_kind(module: torch.nn.Module) -> Hashable:
    """Numbers count only as zero or not, since they include the layer's own index."""
    switches = tuple(
        (name, value if isinstance(value, str) else bool(value))
        for name, value in vars(module).items()
        if isinstance(value, str | int | None) and not name.endswith(("idx", "_id", "number"))
    )
    shapes = tuple(weight.shape for weight in module._parameters.values() if weight is not None)
    return type(module).__name__, shapes, switches


def _repeats(full: dict[str, list[Hashable]], few: dict[str, list[Hashable]]) -> dict[str, float]:
    repeats = {}
    for stack, kinds in full.items():
        wanted, traced = Counter(kinds), Counter(few[stack])
        for index, kind in enumerate(few[stack]):
            repeats[f"{stack}.{index}"] = wanted[kind] / traced[kind]
    return repeats
