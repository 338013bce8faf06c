"""Operator calls as plain JSON, and back."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload

from llamake.errors import LlamakeError

Arguments = dict[str, Any]  # by their names in the operator's schema
TensorMaker = Callable[[dict[str, Any]], torch.Tensor]

_CONSTANT_TYPES = (torch.dtype, torch.layout, torch.memory_format)
CONSTANTS: dict[str, Any] = {
    str(value).removeprefix("torch."): value
    for value in vars(torch).values()
    if isinstance(value, _CONSTANT_TYPES)
}


def name_arguments(operator: OpOverload, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
    names = (argument.name for argument in operator._schema.arguments)
    return dict(zip(names, args, strict=False)) | kwargs


def encode(value: Any) -> Any:
    """A JSON value that keeps all of an argument but a tensor's contents."""
    if isinstance(value, torch.Tensor):
        return {
            "dtype": str(value.dtype).removeprefix("torch."),
            "shape": list(value.shape),
            "stride": list(value.stride()),
        }
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, _CONSTANT_TYPES):
        return {"constant": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device):
        return {"device": value.type}
    return {"opaque": type(value).__name__}


def decode(value: Any, make_tensor: TensorMaker, device: torch.device) -> Any:
    """Inverts `encode`. Names are looked up in a table and never evaluated."""
    match value:
        case list():
            return [decode(item, make_tensor, device) for item in value]
        case {"shape": _}:
            return make_tensor(value)
        case {"float": text}:
            return float(text)
        case {"constant": name}:
            return CONSTANTS[name]
        case {"device": _}:
            return device
        case dict():
            raise LlamakeError(f"an argument cannot be rebuilt from its record: {value}")
    return value


def tensors_in(value: Any) -> list[dict[str, Any]]:
    """The descriptions of tensors inside an encoded value."""
    if isinstance(value, list):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, dict) and "shape" in value else []


def find_operator(name: str) -> OpOverload | None:
    """This PyTorch's overload for `aten.name.overload`."""
    namespace, _, rest = name.partition(".")
    packet, _, overload = rest.partition(".")
    if namespace != "aten":
        return None
    found = getattr(getattr(torch.ops.aten, packet, None), overload, None)
    return found if isinstance(found, OpOverload) else None


def variety(arguments: Arguments) -> str:
    """What is left of a call without its sizes and numbers: calls that share it take one path."""
    return repr({name: _variety(value) for name, value in arguments.items()})


def _variety(value: Any) -> Any:
    match value:
        case list():
            return list(dict.fromkeys(repr(_variety(item)) for item in value))
        case {"dtype": dtype, "stride": stride}:
            axis_order = sorted(range(len(stride)), key=lambda axis: -stride[axis])
            return dtype, axis_order, 0 in stride
        case bool():
            return value
        case int() | float():
            return type(value).__name__
    return value
