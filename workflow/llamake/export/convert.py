"""Turns rows of a tensor into a weight file's bytes, in C."""

from dataclasses import dataclass

import numpy as np

from llamake import native
from llamake.checkpoint.dtypes import FLOAT_DTYPES, byte_count, layout_of
from llamake.checkpoint.source_file import Bytes
from llamake.checkpoint.tensor import Tensor
from llamake.errors import LlamakeError

# Fused multiply-adds round differently, and would make the bytes depend on the machine.
CONVERT = native.Unit("convert", "convert.h", ("convert.[ch]",), ("-O3", "-ffp-contract=off"))

GROUP_VALUES, GROUP_SCALES = "group_values", "group_scales"  # the two halves of llama2.c's Q8_0


@dataclass(frozen=True)
class Encoding:
    dtype: str
    group_size: int = 1  # for llama2.c's Q8_0

    def size(self, elements: int) -> int:
        if self.dtype == GROUP_VALUES:
            return elements
        if self.dtype == GROUP_SCALES:
            return 4 * elements // self.group_size
        return byte_count(self.dtype, elements)

    @property
    def block(self) -> int:
        is_grouped = self.dtype in (GROUP_VALUES, GROUP_SCALES)
        return self.group_size if is_grouped else layout_of(self.dtype).block_elements


def encode_rows(
    name: str, tensor: Tensor, start: int, stop: int, encoding: Encoding, out: Bytes
) -> None:
    """Fills `out`. Reading and converting both release the GIL."""
    ffi, lib = native.load(CONVERT)
    count = (stop - start) * tensor.row_length
    if out.size != encoding.size(count):
        raise ValueError(f"{name}: {count} values do not fill {out.size} bytes")
    if tensor.dtype in FLOAT_DTYPES:
        dtype, source = tensor.dtype, tensor.raw_rows(start, stop)
    else:
        dtype, source = "f32", tensor.rows(start, stop).view(np.uint8)
    status = lib.convert_values(
        ffi.from_buffer(source),
        getattr(lib, f"CONVERT_{dtype.upper()}"),
        ffi.from_buffer(out, require_writable=True),
        getattr(lib, f"CONVERT_{encoding.dtype.upper()}"),
        count,
        encoding.block,
    )
    if status == lib.CONVERT_BAD_ARGUMENT:
        raise ValueError(f"{name}: {count} values cannot be encoded as {encoding}")
    if status != lib.CONVERT_OK:
        raise _refusal(name, tensor, start, stop, encoding)


def _refusal(name: str, tensor: Tensor, start: int, stop: int, encoding: Encoding) -> LlamakeError:
    values = tensor.rows(start, stop).reshape(-1)
    value = values[np.abs(values).argmax()]  # NaN counts as the largest
    names = name if tensor.label in ("", name) else f"{tensor.label} ({name})"
    where = tensor.path if len(tensor.files) == 1 else tensor.path.parent
    found = f"{where}: the tensor {names} holds {value:g}"
    if not np.isfinite(value):
        return LlamakeError(
            f"{found}: NaN and Inf are not weights. The checkpoint is damaged, or its training "
            "diverged. Download it again, or use another."
        )
    number = "bfloat16" if encoding.dtype == "bf16" else "float16"
    return LlamakeError(
        f"{found}, too large for {encoding.dtype}, where it would overflow a {number}. "
        "Export it as f32."
    )
