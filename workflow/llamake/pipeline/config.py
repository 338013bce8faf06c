"""The configuration in force: the default, the user's files and the environment."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from llamake.errors import LlamakeError
from llamake.locations import ROOT_DIR
from llamake.pipeline.config_file import check_against_schema, read_yaml
from llamake.pipeline.job import REMOTE_VARIABLE
from llamake.pipeline.variant import Variant
from llamake.sources.urls import address_variable
from llamake.store.store import store_location

CONFIG_NAME = "config.yaml"
DEFAULT_EXPORTS = ["f32.gguf", "q8_0.gguf"]
SOURCE_KEYS = ("hub", "path", "urls")
PUSH_VARIABLE = "LLAMAKE_PUSH"


class Config(NamedTuple):
    variants: list[Variant]
    cache: Path
    push: bool
    secrets: dict[str, str]  # for the jobs' environment, and for nothing that is written down
    ops: dict[str, Any]


def _absolute(path: str) -> str:
    # Links stay unresolved: a linked folder's own name and neighbours count.
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111


def _chat_setting(chat: str) -> str:
    from llamake.tokenizer.templates import KNOWN_TEMPLATES

    if chat == "none" or chat in KNOWN_TEMPLATES:
        return chat
    if Path(chat).suffix or Path(_absolute(chat)).exists():
        return _absolute(chat)
    raise LlamakeError(
        f"chat: {chat!r} is neither a file nor a known template. "
        f"Use none, {', '.join(KNOWN_TEMPLATES)}, or the path of a Jinja file."
    )


def _variant(model: str, name: str, settings: Mapping[str, Any], exports: list[str]) -> Variant:
    if len(sources := [key for key in SOURCE_KEYS if key in settings]) != 1:
        found = " and ".join(sources) or "none"
        raise LlamakeError(f"needs exactly one source of hub, path and urls, but has {found}.")
    if "revision" in settings and sources != ["hub"]:
        raise LlamakeError("`revision` goes with `hub`. Remove it.")
    values = {"exports": exports, **settings}
    values["exports"] = list(dict.fromkeys(values["exports"]))
    values |= {key: _absolute(settings[key]) for key in ("path", "tokenizer") if key in settings}
    if "chat" in settings:
        values["chat"] = _chat_setting(settings["chat"])
    if "urls" in settings:
        values["urls"] = {file: link["sha256"].lower() for file, link in settings["urls"].items()}
    return Variant(model, name, **values)


def _settings(files: Sequence[Path], overrides: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """Top-level keys replace each other whole, so that a user's `models` drops the default's."""
    default, local = ROOT_DIR / CONFIG_NAME, Path(CONFIG_NAME)
    given = list(files) or ([local] if local.exists() else [])
    settings: dict[str, Any] = {}
    for file in given:
        settings |= read_yaml(file)
    settings |= overrides
    if "models" not in settings:
        settings["models"] = read_yaml(default)["models"]
    return settings, " and ".join(map(str, given or [default])) + (
        " or --config" if overrides else ""
    )


def load_config(files: Sequence[Path] = (), overrides: Mapping[str, Any] | None = None) -> Config:
    """`files` stand in for ./config.yaml, and `overrides` for keys of either."""
    settings, origin = _settings(files, overrides or {})
    check_against_schema(settings, origin)
    variants, secrets = [], {}
    for model, entries in settings["models"].items():
        for name, entry in entries.items():
            try:
                variants.append(
                    _variant(model, name, entry, settings.get("exports", DEFAULT_EXPORTS))
                )
            except LlamakeError as error:
                raise LlamakeError(f"{origin}: models.{model}.{name}: {error}") from None
            for link in entry.get("urls", {}).values():
                secrets[address_variable(link["sha256"].lower())] = link["url"]
    if remote := os.environ.get(REMOTE_VARIABLE) or settings.get("remote_cache"):
        secrets[REMOTE_VARIABLE] = remote
    push = os.environ.get(PUSH_VARIABLE) or str(settings.get("push", False))
    config = Config(
        variants=variants,
        cache=store_location(settings.get("cache")),
        push=push.lower() in ("1", "true", "yes"),
        secrets=secrets,
        ops=settings.get("ops", {}),
    )
    if config.push and not remote:
        raise LlamakeError(
            f"{origin}: `push` needs a remote. Set `remote_cache` or {REMOTE_VARIABLE}."
        )
    return config


def configured_cache() -> Path:
    """The store that a build in this folder uses, even if the rest of its config is unfinished."""
    local = Path(CONFIG_NAME)
    configured = read_yaml(local).get("cache") if local.exists() else None
    return store_location(configured if isinstance(configured, str) else None)
