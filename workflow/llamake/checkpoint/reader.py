"""Opens a model in any format that llamake reads."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from llamake.checkpoint.files import checkpoint_root, is_meta_layout, list_folder
from llamake.checkpoint.gguf import open_gguf
from llamake.checkpoint.huggingface import open_huggingface
from llamake.checkpoint.llama2c import open_training_checkpoint, open_weight_file
from llamake.checkpoint.meta import open_meta
from llamake.checkpoint.model import NO_OVERRIDES, Checkpoint, Overrides
from llamake.checkpoint.settings import Settings
from llamake.checkpoint.validation import check_architecture
from llamake.file_kinds import refuse_placeholder
from llamake.gguf_file import GGUF_MAGIC

# A zip archive, or a bare pickle of protocols 2 to 5.
_TORCH_MAGICS = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def open_checkpoint(path: Path, overrides: Overrides = NO_OVERRIDES) -> Checkpoint:
    """Checks settings, names, shapes and file sizes. Weights are read only when asked for."""
    root = checkpoint_root(path)
    checkpoint = _reader(root)(root, overrides)
    check_architecture(checkpoint.architecture, root)  # again, now that RoPE's scaling is known
    if overrides.context_length is None:
        return checkpoint
    given = Settings(path, {"context_length": overrides.context_length})
    architecture = replace(checkpoint.architecture, context_length=given.count("context_length"))
    return replace(checkpoint, architecture=architecture)


def _reader(root: Path) -> Callable[[Path, Overrides], Checkpoint]:
    """Files are told apart by content, since those in the store have no extension."""
    if root.is_dir():
        return open_meta if is_meta_layout(list_folder(root)) else open_huggingface
    start = refuse_placeholder(root)
    if start.startswith(GGUF_MAGIC):
        return open_gguf
    # A weight file of width 640 starts with 80 02 too, but then with zeros.
    if start.startswith(_TORCH_MAGICS) and start[2:4] != b"\0\0":
        return open_training_checkpoint
    return open_weight_file
