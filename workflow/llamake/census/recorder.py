"""The dispatch mode that sees every operator."""

import json
from collections import Counter
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from llamake.census.calls import Arguments, encode, name_arguments
from llamake.census.flops import count_flops

# Questions that fake tensors answer in Python, and the profiler's markers: no kernel runs for them.
BOOKKEEPING = {"prim", "profiler"}


class Recorder(TorchDispatchMode):
    """Counts distinct calls, and each operator's FLOPs times `repeats`."""

    def __init__(self) -> None:
        super().__init__()
        self._counts: Counter[str] = Counter()
        self.flops: Counter[str] = Counter()
        self.repeats = 1.0  # how many layers of the whole model the running code stands for

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: Arguments | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace in BOOKKEEPING:
            return func(*args, **kwargs)
        arguments = name_arguments(func, args, kwargs)
        if func._schema.is_mutable and _writes_fake_into_real(args):
            raise DataDependentOutputException(func)
        # Encoded first, since an operator such as unsqueeze_ changes its argument's shape.
        encoded = {name: encode(value) for name, value in arguments.items()}
        result = _call_as_real(func, args, kwargs)
        outputs = encode(result if isinstance(result, list | tuple) else [result])
        outputs = [output for output in outputs if isinstance(output, dict) and "shape" in output]
        call = {"operator": str(func), "arguments": encoded, "outputs": outputs}
        self._counts[json.dumps(call)] += 1
        self.flops[str(func)] += round(self.repeats * count_flops(func, encoded, outputs))
        return result

    def calls(self) -> list[dict[str, Any]]:
        return [json.loads(call) | {"count": count} for call, count in self._counts.items()]


def _call_as_real(func: OpOverload, args: tuple[Any, ...], kwargs: Arguments) -> Any:
    """Calls the operator, mending the two places where fake tensors differ from real ones."""
    is_fake = bool(args) and isinstance(args[0], FakeTensor)
    if is_fake and str(func) == "aten.view.default":
        return _with_real_strides(func(*args, **kwargs), args[0])
    if is_fake and str(func) == "aten._grouped_mm.default":  # whose fake takes only bfloat16
        return func(args[0].bfloat16(), args[1].bfloat16(), *args[2:], **kwargs).to(args[0].dtype)
    return func(*args, **kwargs)


def _with_real_strides(view: torch.Tensor, base: torch.Tensor) -> torch.Tensor:
    """A fake view gives axes of size 1 other strides, by which matmul picks other operators."""
    if 1 not in view.shape:
        return view
    strides = (
        torch.empty_strided(base.shape, base.stride(), device="meta").view(view.shape).stride()
    )
    return view if view.stride() == strides else view.as_strided(view.shape, strides)


def _writes_fake_into_real(args: tuple[Any, ...]) -> bool:
    """A real mask or index would keep its old values, and steer later code the wrong way."""
    steers = bool(args) and type(args[0]) is torch.Tensor and not args[0].is_floating_point()
    return steers and any(isinstance(leaf, FakeTensor) for leaf in tree_leaves(args[1:]))
