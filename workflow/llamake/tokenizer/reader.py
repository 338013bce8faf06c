"""Reads a vocabulary from any folder or file that holds one."""

from pathlib import Path

from llamake.tokenizer.formats import read_tokenizer_file
from llamake.tokenizer.huggingface import TokenizerFolder
from llamake.tokenizer.vocabulary import Vocabulary


def read_vocabulary(path: Path) -> Vocabulary:
    """Reads a Hugging Face or Meta folder, or one file without regard to the files beside it."""
    return TokenizerFolder(path).vocabulary() if path.is_dir() else read_tokenizer_file(path)
