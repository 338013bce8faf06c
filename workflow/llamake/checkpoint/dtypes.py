"""How each element type is laid out, and how it turns into float32."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from llamake.checkpoint.source_file import Bytes

Floats = NDArray[np.float32]


class Layout(NamedTuple):
    ggml_type: int
    block_elements: int
    block_bytes: int


FLOAT_DTYPES = ("f32", "f16", "bf16")

# The types that llamake writes. Asking the gguf package costs its import, so only others do.
_OWN_LAYOUTS = {
    "f32": Layout(0, 1, 4),
    "f16": Layout(1, 1, 2),
    "bf16": Layout(30, 1, 2),
    "q8_0": Layout(8, 32, 34),
    "q4_0": Layout(2, 32, 18),
}


def layout_of(dtype: str) -> Layout:
    if dtype in _OWN_LAYOUTS:
        return _OWN_LAYOUTS[dtype]
    import gguf

    ggml_type = gguf.GGMLQuantizationType[dtype.upper()]
    return Layout(ggml_type, *gguf.GGML_QUANT_SIZES[ggml_type])


def dtype_of_ggml(ggml_type: int) -> str | None:
    """The name of a GGUF tensor type, or None if `decode` cannot read it."""
    for dtype, layout in _OWN_LAYOUTS.items():
        if layout.ggml_type == ggml_type:
            return dtype
    import gguf

    try:
        dtype = gguf.GGMLQuantizationType(ggml_type).name.lower()
        decode(np.zeros(layout_of(dtype).block_bytes, np.uint8), dtype)
    except (ValueError, NotImplementedError):
        return None
    return dtype


def byte_count(dtype: str, elements: int) -> int:
    layout = layout_of(dtype)
    return elements // layout.block_elements * layout.block_bytes


def decode(data: Bytes, dtype: str) -> Floats:
    """Flat float32 values of whole blocks."""
    data = data.reshape(-1)
    if dtype == "f32":
        return data.view(np.float32)
    if dtype == "f16":
        return data.view(np.float16).astype(np.float32)
    if dtype == "bf16":
        return np.left_shift(data.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
    import gguf

    blocks = data.reshape(-1, layout_of(dtype).block_bytes)
    if not len(blocks):
        return np.empty(0, np.float32)
    # Many blocks to a row, since the library loops over groups of rows.
    values = gguf.dequantize(blocks.reshape(1, -1), gguf.GGMLQuantizationType[dtype.upper()])
    return np.asarray(values, np.float32).reshape(-1)
