"""Exports a checkpoint under one of the names in `targets`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from llamake.architecture import Architecture
from llamake.checkpoint.dtypes import FLOAT_DTYPES
from llamake.checkpoint.model import Checkpoint
from llamake.errors import LlamakeError
from llamake.export.llama2c import bin_architecture, plan_bin
from llamake.export.plan import Plan, tensor_dtype
from llamake.export.stream import write_plan
from llamake.export.targets import BIN_VERSIONS, EXPORTS


@dataclass(frozen=True)
class Exported:
    digest: str  # BLAKE3, in hex
    size: int
    notes: list[str]


def plan_export(checkpoint: Checkpoint, name: str) -> Plan:
    """Raises whatever can be known without reading the weights."""
    if name in BIN_VERSIONS:
        plan = plan_bin(checkpoint, BIN_VERSIONS[name])
    elif name in EXPORTS:
        from llamake.export.gguf import plan_gguf

        plan = plan_gguf(checkpoint, name.removesuffix(".gguf"))
    else:
        raise LlamakeError(f"{name} is not an export. Choose from {', '.join(EXPORTS)}.")
    if any(tensor.dtype not in FLOAT_DTYPES for tensor in checkpoint.tensors.values()):
        note = "The source is already quantized, so this file is no more accurate than it is."
        return replace(plan, notes=[*plan.notes, note])
    return plan


def check_exportable(checkpoint: Checkpoint, name: str) -> None:
    plan_export(checkpoint, name)


def export(
    checkpoint: Checkpoint,
    name: str,
    out: Path,
    threads: int,
    advance: Callable[[int], None] | None = None,
    plan: Plan | None = None,
) -> Exported:
    """Writes straight to `out` and flushes it. A caller that has the plan can save remaking it."""
    plan = plan or plan_export(checkpoint, name)
    try:
        digest = write_plan(plan, out, threads, advance or (lambda _: None))
    finally:  # a file that is being rewritten can also look damaged; this is the better reason
        checkpoint.check_unchanged()
    return Exported(digest, plan.size, plan.notes)


def exported_architecture(checkpoint: Checkpoint, name: str) -> Architecture:
    """What reading the export back must give."""
    return bin_architecture(checkpoint) if name in BIN_VERSIONS else checkpoint.architecture


def exported_dtype(checkpoint: Checkpoint, name: str, tensor_name: str) -> str:
    shape = checkpoint.tensors[tensor_name].shape
    if name in BIN_VERSIONS:
        return "q8_grouped" if BIN_VERSIONS[name] == 2 and len(shape) == 2 else "f32"
    return tensor_dtype(shape, name.removesuffix(".gguf"))
