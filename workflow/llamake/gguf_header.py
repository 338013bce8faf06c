"""Builds a GGUF header in memory, so that it can be hashed and streamed with the tensors."""

import io
import struct
from typing import Any

import gguf
from gguf import GGUFValueType


class HeaderWriter(gguf.GGUFWriter):
    def __init__(self, architecture: str) -> None:
        super().__init__(path=None, arch=architecture)

    def to_bytes(self) -> bytes:
        """The metadata and the tensor directory, padded to where tensor data starts."""
        buffer: Any = io.BytesIO()
        self.fout, self.state = [buffer], gguf.WriterState.EMPTY
        self.write_header_to_file()
        self.write_kv_data_to_file()
        self.write_ti_data_to_file()
        self.write_padding(buffer, buffer.tell())
        return bytes(buffer.getvalue())

    def _pack_val(
        self, val: Any, vtype: GGUFValueType, add_vtype: bool, sub_type: GGUFValueType | None = None
    ) -> bytes:
        # The library packs arrays item by item, which takes a second for a large vocabulary.
        if vtype != GGUFValueType.ARRAY or not add_vtype or not isinstance(val, list | tuple):
            return super()._pack_val(val, vtype, add_vtype, sub_type)
        kind = GGUFValueType.get_type(val[0]) if sub_type is None else sub_type
        start = struct.pack("<IIQ", vtype, kind, len(val))
        if kind != GGUFValueType.STRING:
            return start + struct.pack(f"<{len(val)}{self._simple_value_packing[kind]}", *val)
        encoded = [
            item.encode("utf-8", "surrogateescape") if isinstance(item, str) else item
            for item in val
        ]
        return start + b"".join([len(item).to_bytes(8, "little") + item for item in encoded])
