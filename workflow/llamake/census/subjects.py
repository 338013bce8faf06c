"""What the config asks the census to cover: its own models, `ops.models` and the survey."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

from llamake.census.entry import Entry, Subject, read_survey
from llamake.census.request import model_folder
from llamake.checkpoint.files import HF_CONFIG
from llamake.checkpoint.settings import Settings
from llamake.errors import LlamakeError
from llamake.machine import explain_os_error
from llamake.pipeline.preview import Preview, preview
from llamake.pipeline.variant import Variant
from llamake.store.store import Store


def find_subjects(
    variants: list[Variant], ops: dict[str, Any], store: Store
) -> tuple[list[Subject], dict[str, str]]:
    """The subjects, and for each model whose config cannot be had, the reason."""
    device = ops.get("device", "cpu")
    listed = (read_survey() if ops.get("survey", True) else {}) | ops.get("models", {})
    makers: dict[str, Callable[[], Subject]] = {
        **{each.label: partial(_configured, each, store, device) for each in variants},
        **{name: partial(_listed, name, settings, device) for name, settings in listed.items()},
    }
    subjects, untraced = [], {}
    for name, make in makers.items():
        try:
            subjects.append(make())
        except LlamakeError as error:
            untraced[name] = str(error)
        except OSError as error:
            untraced[name] = explain_os_error(error)
    return subjects, untraced


def _configured(variant: Variant, store: Store, device: str) -> Subject:
    found = preview(variant, store)
    return Subject(variant.label, Entry(transformers_config(found), device=device), found.origin)


def transformers_config(found: Preview) -> dict[str, Any]:
    """Without RoPE's constants and the norms' epsilon, which change values but not operators."""
    model = found.architecture
    config: dict[str, Any] = {
        "model_type": model.family,
        "dtype": found.dtype,
        "hidden_size": model.dim,
        "intermediate_size": model.hidden_dim,
        "num_hidden_layers": model.n_layers,
        "num_attention_heads": model.n_heads,
        "num_key_value_heads": model.n_kv_heads,
        "head_dim": model.head_size,
        "vocab_size": model.vocab_size,
        "tie_word_embeddings": model.tied_output,
    }
    if model.sliding_window is None:
        return config
    if model.family == "llama":
        return config | {"model_type": "mistral", "sliding_window": model.sliding_window}
    window = {"use_sliding_window": True, "max_window_layers": 0}
    return config | window | {"sliding_window": model.sliding_window}


def _listed(name: str, settings: dict[str, Any], device: str) -> Subject:
    trusted = settings.get("trust_remote_code", False)
    folder = _folder(settings, trusted)
    config = dict(Settings.from_json(folder / HF_CONFIG).values) if folder else {}
    config |= settings.get("config", {})
    own_code = config.get("auto_map", {}) if folder else {}
    if trusted and "--" in str(own_code):
        raise LlamakeError("its auto_map names code in another repository: copy that beside it")
    stand_in = settings.get("stand_in")
    if own_code and not trusted:
        stand_in = stand_in or "transformers' class, as the model's own code is not trusted"
    if config.pop("quantization_config", None):
        stand_in = stand_in or "the same model before it was quantized"
    code = folder if trusted and own_code else None
    widths = settings.get("widths", f"its {HF_CONFIG}" if folder else "the project's config")
    return Subject(
        name, Entry(config, settings.get("generation", {}), code, device), widths, stand_in
    )


def _folder(settings: dict[str, Any], trusted: bool) -> Path | None:
    if "hub" in settings:
        from llamake.sources.hub import download_chosen

        def choose(names: Collection[str]) -> list[str]:
            code = [name for name in names if name.endswith(".py") and "/" not in name]
            return [HF_CONFIG, *(code if trusted else [])]

        return download_chosen(settings["hub"], settings.get("revision"), choose)
    return model_folder(settings["path"]) if "path" in settings else None
