"""Valid contents for a recorded call's tensors."""

import math
from collections.abc import Callable
from typing import Any

import torch

from llamake.census.calls import CONSTANTS, Arguments, decode

CPU = torch.device("cpu")
IGNORED_LABEL_EVERY = 7


def make_arguments(name: str, encoded: Arguments) -> Arguments:
    """Seeded random tensors with the recorded strides, within the domain of the operator."""
    torch.manual_seed(0)
    arguments = {key: decode(value, _random, CPU) for key, value in encoded.items()}
    if mend := DOMAINS.get(family(name)):
        mend(arguments)
    return arguments


def family(name: str) -> str:
    """aten._foreach_sqrt_.default and aten.sqrt.default are both sqrt."""
    return name.split(".")[1].removeprefix("_foreach_").removesuffix("_")


def span(shape: list[int], stride: list[int]) -> int:
    """The number of elements in the memory that a tensor reaches."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))


def copy_to(value: Any, device: torch.device) -> Any:
    """A copy with the same strides, which `Tensor.to` would not keep."""
    if isinstance(value, list):
        return [copy_to(item, device) for item in value]
    if isinstance(value, torch.Tensor):
        return _memory(value).to(device, copy=True).as_strided(value.shape, value.stride())
    return device if isinstance(value, torch.device) else value


def _memory(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_strided([span(list(tensor.shape), list(tensor.stride()))], [1])


def _random(tensor: dict[str, Any]) -> torch.Tensor:
    dtype, size = CONSTANTS[tensor["dtype"]], span(tensor["shape"], tensor["stride"])
    if dtype.is_floating_point or dtype.is_complex:
        memory = torch.randn(size, dtype=dtype)
    elif dtype == torch.bool:
        memory = torch.rand(size) < 0.5
    else:
        memory = torch.randint(0, 8, (size,), dtype=dtype)
    return memory.as_strided(tensor["shape"], tensor["stride"])


def _assign(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """Like copy_, but also for a broadcast tensor, which takes the first of each repeat."""
    first = tuple(slice(None) if step else slice(1) for step in tensor.stride())
    tensor[first] = values[first].to(tensor.dtype)


def _below(index: torch.Tensor, limit: int) -> None:
    values = torch.randint(0, max(limit, 1), index.shape)
    values.view(-1)[:1] = limit - 1  # where a kernel with too short an index type goes wrong
    _assign(index, values)


def _distinct_below(index: torch.Tensor, limit: int, axis: int) -> None:
    """Two writes to one place would race, and the winner may differ from device to device."""
    shape = list(index.shape) or [1]
    wanted, shape[axis] = shape[axis], max(limit, shape[axis])
    order = torch.rand(shape).argsort(axis).narrow(axis, 0, wanted) % limit
    _assign(index, order.reshape(index.shape))


def _positive(*names: str) -> Callable[[Arguments], None]:
    def mend(arguments: Arguments) -> None:
        for value in map(arguments.get, names):
            for tensor in value if isinstance(value, list) else [value]:
                if isinstance(tensor, torch.Tensor) and tensor.dtype != torch.bool:
                    _memory(tensor).abs_().add_(0.5 if tensor.is_floating_point() else 1)

    return mend


def _read_along_dim(arguments: Arguments) -> None:
    _below(arguments["index"], arguments["self"].size(arguments["dim"]))


def _scatter(arguments: Arguments) -> None:
    axis = arguments["dim"]
    _distinct_below(arguments["index"], arguments["self"].size(axis), axis)


def _write_along_dim(arguments: Arguments) -> None:
    _distinct_below(arguments["index"], arguments["self"].size(arguments["dim"]), 0)


def _advanced_index(arguments: Arguments) -> None:
    values, axis = arguments.get("values"), 0
    for index in arguments["indices"]:
        is_mask = index is not None and index.dtype == torch.bool
        if is_mask and values is not None and values.numel() > 1:
            chosen = torch.randperm(index.numel()) < values.size(0)
            _assign(index, chosen.reshape(index.shape))
        elif index is not None and not is_mask:
            limit = arguments["self"].size(axis)
            order = torch.randperm(max(limit, index.numel()))[: index.numel()] % limit
            _assign(index, order.reshape(index.shape))
        axis += index.dim() if is_mask else 1


def _labels(arguments: Arguments) -> None:
    target = arguments["target"]
    _below(target, arguments["self"].size(-1))
    _memory(target)[1::IGNORED_LABEL_EVERY] = arguments["ignore_index"]
    _positive("total_weight")(arguments)


def _groups(arguments: Arguments) -> None:
    """Rising offsets that end at the size of the axis that they divide."""
    left, right, offsets = arguments["self"], arguments["mat2"], arguments["offs"]
    total = left.size(0) if right.dim() == 3 else right.size(0 if left.dim() == 2 else 1)
    ends = torch.randint(0, total + 1, offsets.shape).sort().values
    ends[-1] = total
    _assign(offsets, ends)


def _certain_draw(arguments: Arguments) -> None:
    """With as many possible outcomes as draws, every random generator must draw the same set."""
    weights = arguments["self"]
    _assign(weights, torch.rand(weights.shape).argsort(-1) < arguments["num_samples"])


def _attention_mask(arguments: Arguments) -> None:
    """A mask that hides about a third of the keys, and never all of them."""
    for mask in map(arguments.get, ("attn_mask", "attn_bias")):
        if mask is not None:
            hidden = torch.rand(mask.shape) < 0.3
            hidden[..., 0] = False
            _assign(mask, torch.zeros(mask.shape).masked_fill(hidden, -math.inf))


def _log_probabilities(arguments: Arguments) -> None:
    output = arguments["output"]
    _assign(output, output.log_softmax(arguments["dim"]))


DOMAINS: dict[str, Callable[[Arguments], None]] = {
    "embedding": lambda call: _below(call["indices"], call["weight"].size(0)),
    "embedding_dense_backward": lambda call: _below(call["indices"], call["num_weights"]),
    "nll_loss_forward": _labels,
    "nll_loss_backward": _labels,
    "_log_softmax_backward_data": _log_probabilities,
    "_grouped_mm": _groups,
    "multinomial": _certain_draw,
    "addcdiv": _positive("tensor2"),
    "scaled_dot_product_attention": _attention_mask,
    **dict.fromkeys(("gather", "index_select"), _read_along_dim),
    **dict.fromkeys(("scatter", "scatter_add", "scatter_reduce"), _scatter),
    **dict.fromkeys(("index_add", "index_copy", "index_fill"), _write_along_dim),
    **dict.fromkeys(("index", "index_put"), _advanced_index),
    **dict.fromkeys(("log", "log1p", "sqrt", "rsqrt", "pow", "reciprocal"), _positive("self")),
    **dict.fromkeys(("div", "floor_divide", "remainder", "fmod"), _positive("other")),
}
