"""Recipes, which say what to build, and records, which say what came out."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from llamake.files import json_bytes
from llamake.store.digests import digest_bytes

LAYOUT = "v1"
DIGEST = re.compile(r"[0-9a-f]{64}")
OUTPUT_NAME = re.compile(r"\w[\w.-]*")
MAX_RECORD_BYTES = 1 << 20


class Recipe(NamedTuple):
    """All that can change a step's bytes, by name. It holds no path, time or host."""

    step: str
    code: Mapping[str, str]
    inputs: Mapping[str, str]
    parameters: Mapping[str, Any]
    tools: Mapping[str, str]

    @property
    def key(self) -> str:
        return digest_bytes(json.dumps(self._asdict(), sort_keys=True).encode())


class Blob(NamedTuple):
    digest: str
    size: int


class Record(NamedTuple):
    key: str
    step: str
    outputs: dict[str, Blob]
    info: dict[str, Any]  # small facts about the outputs

    def to_bytes(self) -> bytes:
        content = self._asdict()
        return json_bytes({**content, "checksum": digest_bytes(json_bytes(content))})


def parse_record(key: str, content: bytes) -> Record | None:
    """The record for `key`; None if it is damaged or belongs to another key."""
    try:
        fields = json.loads(content)
        outputs = {name: Blob(*blob) for name, blob in fields["outputs"].items()}
        record = Record(key, str(fields["step"]), outputs, dict(fields["info"]))
        # Names and digests become file names, so a remote's record must not smuggle a path in.
        sound = all(
            OUTPUT_NAME.fullmatch(name) and DIGEST.fullmatch(digest) and isinstance(size, int)
            for name, (digest, size) in outputs.items()
        )
        return record if sound and record.to_bytes() == content else None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None
