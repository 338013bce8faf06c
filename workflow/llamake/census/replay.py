"""Recorded calls, run again on a device and judged against the CPU."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from llamake.census.attention import attention_role
from llamake.census.calls import Arguments, find_operator, tensors_in, variety
from llamake.census.failure import explain
from llamake.census.inputs import CPU, copy_to, family, make_arguments, span
from llamake.errors import LlamakeError

# Error allowed in each element, as a share of its size plus the tensor's root mean square:
# a few roundings in the short types, and the spread between orders of summation in float32.
TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2}
DEFAULT_TOLERANCE = 1e-4
UNINITIALIZED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
RANKINGS = {"sort", "topk", "max", "min", "argmax", "argmin"}


@dataclass
class Outcome:
    operator: str
    passed: int = 0
    failures: list[dict[str, Any]] = field(default_factory=list)  # each a reason and arguments
    skipped: list[str] = field(default_factory=list)  # why each of these calls was not judged


def open_device(name: str | None) -> torch.device:
    """The named device, or else the accelerator if there is one."""
    try:
        accelerator = torch.accelerator.current_accelerator() if not name else None
        device = torch.device(name or (torch.accelerator.is_available() and accelerator) or "cpu")
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise LlamakeError(
            f"PyTorch cannot use the device {name!r} ({explain(error)}). "
            "If a package provides it, name that package with --import."
        ) from error
    return device


def replay_operator(
    name: str,
    calls: list[dict[str, Any]],
    device: torch.device,
    max_elements: int,
    every_shape: bool,
) -> Outcome:
    outcome = Outcome(name)
    for call in _choose(calls, every_shape):
        if (size := _elements(call)) > max_elements:
            outcome.skipped.append(f"{size:,} elements, more than --max-elements")
        else:
            _judge(outcome, call["arguments"], device)
    return outcome


def _choose(calls: list[dict[str, Any]], every_shape: bool) -> list[dict[str, Any]]:
    """All calls, or of each variety the smallest that has more than a few elements."""
    if every_shape:
        return calls
    chosen: dict[str, dict[str, Any]] = {}
    for call in sorted(calls, key=lambda call: (_elements(call) < 64, _elements(call))):
        chosen.setdefault(variety(call["arguments"]), call)
    return list(chosen.values())


def _elements(call: dict[str, Any]) -> int:
    tensors = tensors_in([*call["arguments"].values(), call["outputs"]])
    return sum(max(span(each["shape"], each["stride"]), prod(each["shape"])) for each in tensors)


def _judge(outcome: Outcome, encoded: Arguments, device: torch.device) -> None:
    name = outcome.operator
    try:
        run = _runner(name)
        inputs = "aten.scaled_dot_product_attention" if attention_role(name) else name
        arguments = make_arguments(inputs, encoded)
        expected = _results(name, run, arguments, CPU)
    except Exception as error:
        outcome.skipped.append(f"no reference on the CPU: {explain(error)}")
        return
    try:
        reason = _difference(name, expected, _results(name, run, arguments, device))
    except Exception as error:
        reason = explain(error)
    if reason:
        outcome.failures.append({"reason": reason, "arguments": encoded})
    else:
        outcome.passed += 1


def _runner(name: str) -> Callable[..., Any]:
    if role := attention_role(name):
        return partial(_attention, role == "backward")
    if family(name) in ("native_layer_norm", "native_layer_norm_backward"):
        return _layer_norm
    operator = find_operator(name)
    # The one operator in ATen that would let a record touch a file.
    if operator is None or family(name) == "from_file":
        raise LlamakeError("not an ATen operator that this PyTorch can replay")
    return operator


def _attention(backward: bool, **call: Any) -> Any:
    """Through the public function, so that each device picks its own kernel; no dropout."""
    tensors = [call[name].detach().requires_grad_(backward) for name in ("query", "key", "value")]
    query, key, value = tensors
    output = torch.nn.functional.scaled_dot_product_attention(
        query,
        key,
        value,
        attn_mask=call.get("attn_mask", call.get("attn_bias")),
        is_causal=call.get("is_causal", False),
        scale=call.get("scale"),
        enable_gqa=query.size(1) != key.size(1),
    )
    if not backward:
        return output
    return torch.autograd.grad(output, tensors, call.get("grad_out", call.get("grad_out_")))


def _layer_norm(**call: Any) -> Any:
    """Devices keep the mean and rstd of a short type in different dtypes, so each makes its own."""
    shared = [call[name] for name in ("input", "normalized_shape", "weight", "bias")]
    output, mean, rstd = torch.ops.aten.native_layer_norm(*shared, call.get("eps", 1e-5))
    if "grad_out" not in call:
        return output, mean.to(output.dtype), rstd.to(output.dtype)
    return torch.ops.aten.native_layer_norm_backward(**call | {"mean": mean, "rstd": rstd})


def _results(
    name: str, run: Callable[..., Any], arguments: Arguments, device: torch.device
) -> list[Any]:
    """What a call returns or leaves in `self`, on the CPU and without arbitrary choices."""
    copies = {key: copy_to(value, device) for key, value in arguments.items()}
    returned = run(**copies)
    in_place = name.split(".")[1].endswith("_")
    results = [
        leaf.detach().cpu() if isinstance(leaf, torch.Tensor) else leaf
        for leaf in tree_leaves(copies["self"] if in_place else returned)
    ]
    if family(name) in RANKINGS and results[-1].dtype == torch.int64:
        return _resolve_ties(results, arguments)
    return [results[0].sort().values] if family(name) == "multinomial" else results


def _resolve_ties(results: list[torch.Tensor], arguments: Arguments) -> list[torch.Tensor]:
    """Swaps indices for the values that they point to, as either of two equal values will do."""
    source, axis, indices = arguments["self"], arguments.get("dim", -1), results[-1]
    if "other" in arguments or (len(results) == 1 and arguments.get("dim") is None):
        return results
    picked = source.gather(
        axis, indices if indices.dim() == source.dim() else indices.unsqueeze(axis)
    )
    if not arguments.get("sorted", True):
        return [each.sort(axis).values for each in (results[0], picked)]
    return [*results[:-1], picked.reshape(indices.shape)]


def _difference(name: str, expected: list[Any], actual: list[Any]) -> str | None:
    if len(expected) != len(actual):
        return f"{len(actual)} results, expected {len(expected)}"
    operator = find_operator(name)
    seeded = operator is not None and torch.Tag.nondeterministic_seeded in operator.tags
    random = seeded and not attention_role(name) and family(name) != "multinomial"
    # A float32 statistic beside a short result is only as exact as the short type.
    dtypes = [each.dtype for each in expected if isinstance(each, torch.Tensor)]
    tolerance = max((TOLERANCES.get(dtype, DEFAULT_TOLERANCE) for dtype in dtypes), default=0.0)
    for want, got in zip(expected, actual, strict=True):
        if not isinstance(want, torch.Tensor):
            reason = None if want == got else f"{got!r}, expected {want!r}"
        elif (want.shape, want.dtype) != (got.shape, got.dtype):
            reason = f"{got.dtype} {list(got.shape)}, expected {want.dtype} {list(want.shape)}"
        elif family(name) in UNINITIALIZED or not want.numel():
            reason = None
        else:
            reason = _other_mean(want, got) if random else _other_values(want, got, tolerance)
        if reason:
            return reason
    return None


def _other_values(want: torch.Tensor, got: torch.Tensor, tolerance: float) -> str | None:
    if torch.equal(want, got):
        return None
    if want.is_complex():
        want, got = (torch.view_as_real(each.resolve_conj()) for each in (want, got))
    if want.is_floating_point():
        # Zeros, and a mask's most negative number, say nothing of the tensor's scale.
        ordinary = (want != 0) & (want.abs() < torch.finfo(want.dtype).max / 2)
        want, got = want.double(), got.double()
        scale = float(want[ordinary].square().mean().sqrt().nan_to_num())
        wrong = ~torch.isclose(got, want, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
    else:
        wrong = got != want
    if not wrong.any():
        return None
    first = tuple(wrong.nonzero()[0].tolist())
    return (
        f"{int(wrong.sum())} of {wrong.numel()} values differ: "
        f"{got[first].item():.6g} at {list(first)}, expected {want[first].item():.6g}"
    )


def _other_mean(want: torch.Tensor, got: torch.Tensor) -> str | None:
    """Random numbers differ by device, but their means lie within six standard errors."""
    want, got = want.double(), got.double()
    spread = (want.var(correction=0) + got.var(correction=0) + 1 / want.numel()) / want.numel()
    if abs(got.mean() - want.mean()) <= 6 * spread.sqrt():
        return None
    return f"the mean is {got.mean():.4g}, expected about {want.mean():.4g}"
