"""The arithmetic in one forward call.

PyTorch's FlopCounterMode has no formula for the CPU's fused attention, nor for anything but
products, so the census counts for itself. A multiply-add is two, and masked scores count in full.
"""

from math import prod
from typing import Any

import torch
from torch._ops import OpOverload

from llamake.census.attention import attention_role
from llamake.census.calls import Arguments, tensors_in

# Each product's left operand, whose last axis is the one summed over.
LEFT_OPERANDS = {
    "mm": "self",
    "bmm": "self",
    "_grouped_mm": "self",
    "addmm": "mat1",
    "baddbmm": "batch1",
}
# Operations for each element read, where PyTorch tags the operator neither pointwise nor reduction.
PER_ELEMENT = {
    "_softmax": 5,
    "_safe_softmax": 5,
    "_log_softmax": 5,
    "native_layer_norm": 7,
    "cumsum": 1,
    "gelu": 1,
    "silu": 1,
    "sum": 1,
    "mean": 1,
}


def count_flops(operator: OpOverload, arguments: Arguments, outputs: list[dict[str, Any]]) -> int:
    name = operator.overloadpacket.__name__
    written = prod(outputs[0]["shape"]) if outputs else 0
    if name in LEFT_OPERANDS:
        return int(2 * written * arguments[LEFT_OPERANDS[name]]["shape"][-1])
    if name == "convolution":
        return int(2 * written * prod(arguments["weight"]["shape"][1:]))
    if attention_role(str(operator)) == "forward":
        keys = arguments["key"]["shape"][-2]
        return int(2 * keys * (prod(arguments["query"]["shape"]) + written))
    if name in PER_ELEMENT or getattr(torch.Tag, "reduction", None) in operator.tags:
        read = tensors_in(list(arguments.values()))[0]
        return int(PER_ELEMENT.get(name, 1) * prod(read["shape"]))
    return int(written) if torch.Tag.pointwise in operator.tags and name != "clone" else 0
