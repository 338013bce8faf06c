"""What PyTorch can rewrite each operator into, found by running its decompositions."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode

from llamake.census.calls import CONSTANTS, Arguments, decode, find_operator, variety
from llamake.census.recorder import Recorder

Call = dict[str, Any]
COPY = "aten.copy_.default"


def decompositions(calls: Iterable[Call]) -> dict[str, Any]:
    """The Core ATen operators, and each operator's recipes: sets of others that can replace it.

    A decomposition may branch on its arguments, so a recipe covers every variety of the recorded
    calls. The operators that turn up in recipes are decomposed in their turn.
    """
    core_table = core_aten_decompositions()
    seen: set[tuple[str, str]] = set()
    operators: dict[str, OpOverload] = {}
    found: dict[tuple[str, Any], set[str] | None] = {}  # None once a variety has no decomposition
    waiting = list(
        {(call["operator"], variety(call["arguments"])): call for call in calls}.values()
    )
    while waiting:
        call = waiting.pop()
        name, kind = call["operator"], variety(call["arguments"])
        if (name, kind) in seen or not (operator := find_operator(name)):
            continue
        seen.add((name, kind))
        operators[name] = operator
        for rule in _rules(operator, core_table):
            recipe, parts = found.get((name, rule), set()), _run(rule, operator, call["arguments"])
            if recipe is None or parts is None:
                found[name, rule] = None
            else:
                found[name, rule] = recipe | {part["operator"] for part in parts}
                waiting += parts
    recipes: dict[str, list[list[str]]] = {}
    for (name, _), recipe in found.items():
        if recipe is not None and name not in recipe:
            recipes.setdefault(name, []).append(sorted(recipe))
    return {
        "core": sorted(name for name, found in operators.items() if torch.Tag.core in found.tags),
        "recipes": {name: sorted(map(list, set(map(tuple, recipes[name])))) for name in recipes},
    }


def _rules(operator: OpOverload, core_table: Any) -> list[Callable[..., Any]]:
    rules = [table[operator] for table in (core_table, decomposition_table) if operator in table]
    return list(dict.fromkeys([*rules, *([_functionalize] if _functional(operator) else [])]))


def _functional(operator: OpOverload) -> OpOverload | None:
    """The twin of an in-place operator that returns a new tensor."""
    name = operator.overloadpacket.__name__
    if not name.endswith("_") or torch.Tag.inplace_view in operator.tags:
        return None
    return find_operator(f"aten.{name[:-1]}.{operator._overloadname}")


def _functionalize(operator: OpOverload, arguments: Arguments) -> None:
    functional = _functional(operator)
    assert functional is not None
    result = functional(**arguments)
    if str(operator) != COPY:
        arguments["self"].copy_(result)


def _run(rule: Callable[..., Any], operator: OpOverload, encoded: Arguments) -> list[Call] | None:
    """The ATen calls that `rule` makes, if it takes these arguments and stays within ATen."""
    recorder = Recorder()
    try:
        with FakeTensorMode():
            arguments = {
                name: decode(value, _empty, torch.device("cpu")) for name, value in encoded.items()
            }
            with recorder:
                if rule is _functionalize:
                    _functionalize(operator, arguments)
                elif _call_by_position(rule, operator, arguments) is NotImplemented:
                    return None
    except Exception:
        return None
    parts = recorder.calls()
    return parts if all(part["operator"].startswith("aten.") for part in parts) else None


def _call_by_position(rule: Callable[..., Any], operator: OpOverload, arguments: Arguments) -> Any:
    """Decompositions keep the order of the schema's arguments, but not their names."""
    keywords = {argument.name for argument in operator._schema.arguments if argument.kwarg_only}
    positional = [value for name, value in arguments.items() if name not in keywords]
    return rule(*positional, **{name: arguments[name] for name in keywords & arguments.keys()})


def _empty(tensor: dict[str, Any]) -> torch.Tensor:
    return torch.empty_strided(tensor["shape"], tensor["stride"], dtype=CONSTANTS[tensor["dtype"]])
