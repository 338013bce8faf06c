"""The part of a vocabulary that a file format has no field for, as JSON to store beside it."""

import base64
import json
from dataclasses import fields, replace
from typing import Any

from llamake.tokenizer.vocabulary import AddedToken, Vocabulary

_BYTES_FIELDS = ("kinds", "charsmap")


def differences(vocabulary: Vocabulary, implied: Vocabulary) -> dict[str, Any]:
    """The fields of `vocabulary` that a reader would get wrong if it took them from `implied`."""
    values = {field.name: getattr(vocabulary, field.name) for field in fields(Vocabulary)}
    return {name: value for name, value in values.items() if value != getattr(implied, name)}


def dump_extras(extras: dict[str, Any]) -> str:
    return json.dumps(
        extras,
        ensure_ascii=False,
        separators=(",", ":"),
        default=lambda raw: base64.b64encode(raw).decode(),
    )


def apply_extras(implied: Vocabulary, extras: str | bytes) -> Vocabulary:
    values = {name: _restore(name, value) for name, value in json.loads(extras).items()}
    return replace(implied, **values)


def _restore(name: str, value: Any) -> Any:
    if name in _BYTES_FIELDS:
        return base64.b64decode(value)
    if name == "added":
        return tuple(AddedToken(*token) for token in value)
    return tuple(value) if isinstance(value, list) else value
