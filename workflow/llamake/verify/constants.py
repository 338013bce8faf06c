"""Holds an export's header to its source: constants, and the type of each tensor."""

from dataclasses import asdict
from typing import Any

from llamake.checkpoint.model import Checkpoint
from llamake.checkpoint.tensor import Grouped
from llamake.errors import LlamakeError
from llamake.export.writer import exported_architecture, exported_dtype


def check_constants(source: Checkpoint, export_name: str, stored: Checkpoint) -> str:
    # The context is the one constant that an export may change. Tying shows in the weights.
    expected = asdict(source.architecture)
    expected["context_length"] = exported_architecture(source, export_name).context_length
    del expected["tied_output"]
    found = asdict(stored.architecture)
    wrong = [
        f"{key} is {_brief(found[key])} in the file but {_brief(value)} in the source"
        for key, value in expected.items()
        if found[key] != value
    ]
    if wrong:
        raise LlamakeError("; ".join(wrong))
    return f"all {len(expected)} equal the source's"


def check_layout(source: Checkpoint, export_name: str, stored: Checkpoint) -> str:
    """What has to hold before weights can be compared at all."""
    shapes = [
        {"output.weight": side.tensors["token_embd.weight"].shape}
        | side.architecture.tensor_shapes()
        for side in (source, stored)
    ]
    for name in shapes[0] | shapes[1]:
        expected, found = (side.get(name, "absent") for side in shapes)
        if expected != found:
            raise LlamakeError(f"{name} is {found} in the file but {expected} in the source")
    for name, tensor in stored.tensors.items():
        source_name = name if name in source.tensors else "token_embd.weight"
        dtype = exported_dtype(source, export_name, source_name)
        if tensor.dtype != dtype:
            raise LlamakeError(f"{name} is stored as {tensor.dtype}, not as {dtype}")
        if isinstance(tensor, Grouped) and tensor.row_length % tensor.group_size:
            raise LlamakeError(f"groups of {tensor.group_size} do not divide the rows of {name}")
    return f"{len(stored.tensors)} tensors have the right shapes and types"


def _brief(value: Any) -> str:
    return (
        f"{len(value)} values that sum to {sum(value)}" if isinstance(value, tuple) else str(value)
    )
