"""Reads a YAML config as people write it, and checks it against the schema."""

import difflib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from llamake.errors import LlamakeError
from llamake.locations import ROOT_DIR

if TYPE_CHECKING:
    from jsonschema import ValidationError

SCHEMAS_DIR = ROOT_DIR / "workflow" / "schemas"
MAX_CONFIG_BYTES = 1 << 20
MAX_CONFIG_VALUES = 200_000  # with aliases written out
# YAML would make numbers of a revision such as 0123456 or 1.10.
TEXT_KEYS = ("hub", "revision", "path", "sha256", "tokenizer", "cache")


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if key.tag == "tag:yaml.org,2002:merge" or not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} is there twice", problem_mark=key.start_mark
                )
            seen.add(key.value)
            key.tag = self.DEFAULT_SCALAR_TAG
            if key.value in TEXT_KEYS and value.tag.endswith((":int", ":float", ":timestamp")):
                value.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-3 as text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def _refuse_alias_bomb(path: Path, content: object) -> None:
    pending = [content]
    for _ in range(MAX_CONFIG_VALUES):
        if not pending:
            return
        value = pending.pop()
        pending += (
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        )
    raise LlamakeError(f"{path} has over {MAX_CONFIG_VALUES} values, counting aliases. Split it.")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise LlamakeError(f"{path} is over 1 MiB, too large for a config. Check the path.")
        content = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise LlamakeError(f"{path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError) as error:
        # Not str(error), which quotes the line, and so perhaps a signed link.
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise LlamakeError(
            f"{path}{where}: {problem or getattr(error, 'reason', error)}. "
            "Save it as UTF-8 YAML, indented with spaces."
        ) from None
    if not isinstance(content, dict):
        raise LlamakeError(f"{path} holds no keys. It should start with `models:`.")
    _refuse_alias_bomb(path, content)
    return content


def _suggest(word: object, choices: list[str]) -> str:
    close = difflib.get_close_matches(str(word).lower(), choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."


def _explain(error: "ValidationError") -> str:
    """In the user's terms, and without the value where that might be a secret."""
    schema: Any = error.schema
    rule: Any = error.validator_value
    match error.validator:
        case "additionalProperties":
            known = list(schema["properties"])
            unknown = next(key for key in error.instance if key not in known)
            return f"unknown key {unknown!r:.60}. {_suggest(unknown, known)}"
        case "enum":
            choices = list(map(str, rule))
            return f"unknown value {error.instance!r:.60}. {_suggest(error.instance, choices)}"
        case "required":
            return f"{error.message}."
    if "propertyNames" in error.schema_path:
        return f"{error.instance!r:.60} must be {schema['description']}."
    if "description" in schema:
        return f"must be {schema['description']}."
    return f"must meet `{error.validator}: {rule}`."


def check_against_schema(config: dict[str, Any], origin: str) -> None:
    from jsonschema import Draft202012Validator
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012

    schemas = {file.name: read_yaml(file) for file in SCHEMAS_DIR.glob("*.schema.yaml")}
    registry = Registry().with_contents(schemas.items(), default_specification=DRAFT202012)
    validator = Draft202012Validator(schemas["config.schema.yaml"], registry=registry)
    # A misspelt key comes first, as it is often the cause of the other errors.
    errors = sorted(
        validator.iter_errors(config), key=lambda e: e.validator != "additionalProperties"
    )
    if errors:
        where = ".".join(map(str, errors[0].absolute_path))
        raise LlamakeError(f"{origin}: {where + ': ' if where else ''}{_explain(errors[0])}")
