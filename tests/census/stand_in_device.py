"""A back end for `--import`: it takes over the meta device, and computes on the CPU in float64.

So its results are right, and round differently from the CPU's. STAND_IN_FAULTS turns on the faults.
"""

import os

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

aten = torch.ops.aten
META, CPU = torch.device("meta"), torch.device("cpu")
IN_FLOAT64 = {aten.mm, aten.bmm, aten.addmm, aten._softmax, aten.silu, aten.mean, aten.rsqrt}


def unimplemented(*args, **kwargs):
    raise NotImplementedError("no kernel yet")


def ignoring_strides(left, right):
    return left @ right.as_strided(right.shape, (right.size(1), 1))


FAULTS = {
    aten.silu.default: lambda x: x * torch.sigmoid(1.702 * x),
    aten.mm.default: ignoring_strides,
    aten.embedding.default: lambda weight, ids, *rest: weight[ids.clamp(max=127)],
    aten.add_.Tensor: lambda x, other, alpha=1: x + alpha * other,  # leaves x as it was
    aten.argmax.default: torch.argmin,
    aten.multinomial.default: lambda x, count: torch.zeros(len(x), count, dtype=torch.int64),
    aten.bernoulli_.float: lambda x, p: x.bernoulli_(1 - p),
    aten.cumsum.default: unimplemented,
}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        self = cls._make_wrapper_subclass(
            cls, values.shape, values.stride(), dtype=values.dtype, device=META
        )
        self.values = values
        return self

    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        return NotImplemented


def to_host(value):
    if isinstance(value, OnDevice):
        return value.values
    return CPU if isinstance(value, torch.device) else value


def compute(func, args, kwargs):
    if os.environ.get("STAND_IN_FAULTS") and func in FAULTS:
        return FAULTS[func](*args, **kwargs)
    if func.overloadpacket in IN_FLOAT64:
        wide = tree_map_only(torch.Tensor, torch.Tensor.double, args)
        return func(*wide, **kwargs).to(args[0].dtype)
    if func is aten.argmax.default:  # the last of equal values, where the CPU takes the first
        return args[0].size(args[1]) - 1 - func(args[0].flip(args[1]), *args[1:])
    return func(*args, **kwargs)


class Device(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        here = any(isinstance(leaf, OnDevice) for leaf in tree_leaves((args, kwargs)))
        if not here and kwargs.get("device") != META:
            return func(*args, **kwargs)
        result = compute(func, *tree_map(to_host, (args, kwargs)))
        leaving = kwargs.get("device") == CPU
        return result if leaving else tree_map_only(torch.Tensor, OnDevice, result)


Device().__enter__()
