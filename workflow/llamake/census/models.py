"""A transformers model from its config alone: empty, on fake tensors, or real."""

from typing import Any

import torch
import transformers
from torch._subclasses.fake_tensor import FakeTensorMode
from transformers.models.auto import modeling_auto

from llamake.census.entry import Entry
from llamake.errors import LlamakeError

# Real tensors are for narrow models. Past this, the config's widths have names that we do not know.
MAX_REAL_PARAMETERS = 100_000_000

Config = Any  # transformers' classes differ from model to model
Model = Any


def load_config(entry: Entry) -> Config:
    model_type = str(entry.config.get("model_type"))
    if entry.code:
        own = transformers.AutoConfig.from_pretrained(entry.code, trust_remote_code=True)
        config = type(own).from_dict(_plain(entry.config))
        config.name_or_path = str(entry.code)
        return config
    if model_type in transformers.CONFIG_MAPPING:
        config = transformers.CONFIG_MAPPING[model_type].from_dict(_plain(entry.config))
        return config if config.is_encoder_decoder else config.get_text_config()
    remedy = (
        "it brings its own code, which runs only with `trust_remote_code: true` in its entry"
        if "auto_map" in entry.config
        else "check `model_type`, upgrade transformers or name a stand-in"
    )
    raise LlamakeError(f"transformers has no model type {model_type!r}: {remedy}")


def _plain(config: dict[str, Any]) -> dict[str, Any]:
    """Without private keys and implementations, by which a config can name a kernel to download."""
    return {
        key: _plain(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_") and not key.endswith("_implementation")
    }


def changed(config: Config, changes: dict[str, Any]) -> Config:
    """A copy built afresh, so that the fields derived from the changed ones follow them."""
    renamed = {config.attribute_map.get(name, name): value for name, value in changes.items()}
    copy = type(config).from_dict(config.to_dict() | renamed)
    copy.name_or_path = config.name_or_path
    return copy


def empty_model(entry: Entry, config: Config, **implementations: str) -> Model:
    with torch.device("meta"):
        return _build(entry, config, implementations)


def real_model(entry: Entry, config: Config, **implementations: str) -> Model:
    size = empty_model(entry, config).num_parameters()
    if size > MAX_REAL_PARAMETERS:
        raise LlamakeError(
            f"it needs real tensors, and still has {size:,} parameters once narrowed: "
            "give smaller widths under `config`"
        )
    torch.manual_seed(0)
    return _build(entry, config, implementations).to(entry.device)


def fake_model(entry: Entry, config: Config, **implementations: str) -> Model:
    """Only the weights, and what is computed from them, are fake.

    Token ids, positions and masks stay real: transformers takes other branches for a fake mask.
    The meta device will not do either, as attention decomposes there.
    """
    model = empty_model(entry, config, **implementations)
    fakes: dict[torch.Tensor, torch.Tensor] = {}  # by identity, which keeps tied weights tied
    with FakeTensorMode(allow_non_fake_inputs=True):
        for module in model.modules():
            for tensors in (module._parameters, module._buffers):
                for name, tensor in tensors.items():
                    if tensor is not None:
                        tensors[name] = fakes.setdefault(tensor, _fake(tensor, entry.device))
    return model


def _fake(tensor: torch.Tensor, device: str) -> torch.Tensor:
    fake = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(fake, tensor.requires_grad)
    return fake


def _build(entry: Entry, config: Config, implementations: dict[str, str]) -> Model:
    # from_config writes the implementations into the config that it is given.
    return _auto_class(entry, config).from_config(
        changed(config, {}),
        dtype=config.dtype or torch.float32,
        trust_remote_code=entry.code is not None,
        **implementations,
    )


def _auto_class(entry: Entry, config: Config) -> Any:
    classes = ("AutoModelForCausalLM", "AutoModelForSeq2SeqLM", "AutoModelForMaskedLM")
    own = [name for name in classes if name in entry.config.get("auto_map", {})]
    if entry.code and own:
        return getattr(transformers, own[0])
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    masked = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if masked and not getattr(config, "is_decoder", False):
        return transformers.AutoModelForMaskedLM
    return transformers.AutoModelForCausalLM
