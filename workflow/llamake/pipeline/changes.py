"""Says why a step ran, from its recipe and the one before."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from llamake.store.records import Recipe

MOST_NAMED = 4
LONGEST_VALUE = 40


def _show(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= LONGEST_VALUE else text[: LONGEST_VALUE - 3] + "..."


def _differences(kind: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name in sorted({*old, *new}):
        before, after = old.get(name), new.get(name)
        if before == after:
            continue
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _differences(kind, before, after)
        elif kind in ("input", "code"):  # digests, which tell a reader nothing
            verb = "added" if before is None else "removed" if after is None else "changed"
            yield f"{kind} {name} {verb}"
        else:
            yield f"{kind} {name} changed from {_show(before)} to {_show(after)}"


def describe_changes(last: Recipe | None, recipe: Recipe) -> str | None:
    """What differs, in words; None if nothing does."""
    if last is None:
        return "first build here"
    recipe = Recipe(*json.loads(json.dumps(recipe)))  # tuples become lists, as they did in `last`
    changes = [
        *_differences("input", last.inputs, recipe.inputs),
        *_differences("parameter", last.parameters, recipe.parameters),
        *_differences("code", last.code, recipe.code),
        *_differences("tool", last.tools, recipe.tools),
    ]
    more = [f"{len(changes) - MOST_NAMED} more"] if len(changes) > MOST_NAMED else []
    return "; ".join(changes[:MOST_NAMED] + more) or None
