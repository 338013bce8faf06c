"""Takes a source through llamake's exporter, as a build would."""

from pathlib import Path

from llamake.checkpoint.model import Overrides
from llamake.checkpoint.reader import open_checkpoint
from llamake.export.writer import export
from llamake.tokenizer.llama2c import write_tokenizer_bin


def exported(source: Path, name: str, folder: Path, **overrides) -> Path:
    """folder/model.<name>, and tokenizer.bin beside a .bin."""
    checkpoint = open_checkpoint(source, Overrides(**overrides))
    folder.mkdir(parents=True, exist_ok=True)
    export(checkpoint, name, folder / f"model.{name}", threads=1)
    if name.endswith(".bin") and not checkpoint.vocabulary.byte_level:
        write_tokenizer_bin(checkpoint.vocabulary, folder / "tokenizer.bin")
    return folder / f"model.{name}"
