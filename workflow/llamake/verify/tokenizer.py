"""Holds a built tokenizer to the checkpoint's: the same vocabulary, and the same ids."""

import reprlib
from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal

from llamake.checkpoint.model import Checkpoint
from llamake.errors import LlamakeError
from llamake.tokenizer.codec import Tokenizer
from llamake.tokenizer.reader import read_vocabulary
from llamake.tokenizer.source import source_encoder
from llamake.tokenizer.vocabulary import Kind, Vocabulary
from llamake.verify.checks import require_all, run_check
from llamake.verify.probes import TOKENIZER_PROBES

# A tokenizer.bin that equals stock llama2.c's byte for byte has no place for these.
_NOT_IN_BIN = ("squeeze_spaces", "chat_template", "chat_space_prefix", "other_eos_ids", "pad_id")
_SAMPLED_PIECES = 1000


def check_tokenizer(checkpoint: Checkpoint, built_file: Path, kind: Literal["gguf", "bin"]) -> None:
    """Raises LlamakeError naming the check that failed."""
    built = read_vocabulary(built_file)
    if kind == "bin":
        built = replace(built, **{key: getattr(checkpoint.vocabulary, key) for key in _NOT_IN_BIN})
    tokenizer = Tokenizer(built)
    texts = [*TOKENIZER_PROBES, _sample_of_pieces(tokenizer)]
    expected = source_ids(checkpoint, texts)
    checks = [
        run_check("vocabulary", lambda: check_vocabulary(checkpoint, built)),
        run_check("token ids", lambda: check_ids(tokenizer, texts, expected)),
    ]
    require_all(checks, f"tokenizer.{kind} of {checkpoint.path}")


def source_ids(checkpoint: Checkpoint, texts: Collection[str]) -> list[list[int]]:
    """What the library of the checkpoint's own tokenizer makes of each text."""
    # Reading the vocabulary refuses a tokenizer that is missing or does not fit.
    assert checkpoint.vocabulary and checkpoint.tokenizer_path
    return list(map(source_encoder(checkpoint.tokenizer_path), texts))


def check_vocabulary(checkpoint: Checkpoint, built: Vocabulary) -> str:
    source = checkpoint.vocabulary
    for field in fields(Vocabulary):
        expected, found = getattr(source, field.name), getattr(built, field.name)
        if expected != found:
            raise LlamakeError(_difference(field.name, expected, found))
    return f"all {len(source)} pieces and their settings equal the source's"


def check_ids(tokenizer: Tokenizer, texts: Sequence[str], source: Sequence[list[int]]) -> str:
    compared = 0
    for text, expected in zip(texts, source, strict=True):
        found = tokenizer.encode(text)
        if not _comparable(tokenizer.vocabulary, expected, found):
            continue
        if found != expected:
            raise LlamakeError(f"for {reprlib.repr(text)}, {_difference('ids', expected, found)}")
        compared += len(found)
    return f"{compared} ids equal the source tokenizer's"


def _comparable(vocabulary: Vocabulary, expected: list[int], found: list[int]) -> bool:
    """False for a text that spells an added token which only one side knows.

    The model may have no row for it, and sentencepiece does not read added_tokens.json.
    """
    known_to_source = len(vocabulary) - (vocabulary.appended if vocabulary.merges is None else 0)
    return max(expected, default=0) < len(vocabulary) and max(found, default=0) < known_to_source


def _sample_of_pieces(tokenizer: Tokenizer) -> str:
    """A text that draws on merges of every rank."""
    kinds = tokenizer.vocabulary.kinds
    spread = range(0, len(kinds), max(1, len(kinds) // _SAMPLED_PIECES))
    return tokenizer.decode([token for token in spread if kinds[token] == Kind.NORMAL])


def _difference(name: str, expected: Any, found: Any) -> str:
    if isinstance(expected, tuple | list | bytes) and isinstance(found, type(expected)):
        for index, (wanted, got) in enumerate(zip(expected, found, strict=False)):
            if wanted != got:
                return _difference(f"{name}[{index}]", wanted, got)
        return _difference(f"the number of {name}", len(expected), len(found))
    return f"{name} is {reprlib.repr(found)} in the file but {reprlib.repr(expected)} in the source"
