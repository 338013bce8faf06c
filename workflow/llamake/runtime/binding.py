"""Describes a checkpoint to the C core, whose matrices stay in their mapped file."""

from typing import Any

import numpy as np

from llamake import native
from llamake.checkpoint.model import Checkpoint
from llamake.checkpoint.source_file import SourceFile
from llamake.checkpoint.tensor import Grouped, Stored
from llamake.errors import LlamakeError
from llamake.runtime.unit import CORE

_SIZES = ("dim", "hidden_dim", "n_layers", "n_heads", "n_kv_heads", "head_size", "vocab_size")


class Binding:
    """Keeps alive all that `model`, a C `Model *`, points to."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._ffi, self._lib = native.load(CORE)
        self._checkpoint = checkpoint
        self._mapped: set[SourceFile] = set()
        self._owned: list[Any] = []
        architecture = checkpoint.architecture
        layers = [self._layer(index) for index in range(architecture.n_layers)]
        self._layers = self._ffi.new("Layer[]", layers)
        output = "token_embd.weight" if architecture.tied_output else "output.weight"
        frequencies = architecture.rope_frequencies().astype(np.float32)
        fields = {name: getattr(architecture, name) for name in _SIZES} | {
            "sliding_window": min(architecture.sliding_window or 0, architecture.context_length),
            "norm_eps": architecture.norm_eps,
            "rope_interleaved": architecture.rope_interleaved,
            "rope_frequencies": self._pointer("float[]", frequencies),
            # Rounding keys and values would show in a float32 model's logits, but not in others'.
            "half_cache": checkpoint.tensors["blk.0.attn_k.weight"].dtype != "f32",
            "token_embd": self._matrix("token_embd.weight"),
            "output": self._matrix(output),
            "output_norm": self._vector("output_norm.weight"),
            "layers": self._layers,
        }
        self.model = self._ffi.new("Model *", fields)

    def check_unchanged(self) -> None:
        """Reading a mapped file that has shrunk would kill the process."""
        for file in self._mapped:
            file.check_unchanged()

    def _layer(self, index: int) -> dict[str, Any]:
        fields = {}
        for name, shape in self._checkpoint.architecture.layer_shapes().items():
            describe = self._matrix if len(shape) == 2 else self._vector
            field = name.removesuffix(".weight").replace(".", "_")
            fields[field] = describe(f"blk.{index}.{name}")
        return fields

    def _vector(self, name: str) -> Any:
        return self._pointer("float[]", self._checkpoint.tensors[name].read())

    def _matrix(self, name: str) -> Any:
        tensor = self._checkpoint.tensors[name]
        weight_type = getattr(self._lib, f"TYPE_{tensor.dtype.upper()}", None)
        if weight_type is None:
            raise LlamakeError(
                f"{tensor.path}: {name} is of type {tensor.dtype.upper()}, which the core does not "
                "run. Use an F32, F16, BF16, Q8_0 or Q4_0 file of this model."
            )
        rows, columns = tensor.shape
        fields = {"type": weight_type, "rows": rows, "columns": columns}
        if not isinstance(tensor, Stored):  # a source checkpoint's joined or reordered rows
            return fields | {"data": self._pointer("uint8_t[]", tensor.raw_rows(0, rows))}
        self._mapped.add(tensor.files[0])
        fields["data"] = self._pointer("uint8_t[]", tensor.mapped_rows())
        if isinstance(tensor, Grouped):
            scales = self._pointer("uint8_t[]", tensor.files[0].mapped()[tensor.scales_offset :])
            fields |= {"scales": scales, "group_size": tensor.group_size}
        return fields

    def _pointer(self, c_type: str, array: np.ndarray[Any, Any]) -> Any:
        self._owned.append(self._ffi.from_buffer(c_type, np.ascontiguousarray(array)))
        return self._owned[-1]
