"""Everything that decides a model's token ids, whichever file it came from."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from llamake.errors import LlamakeError
from llamake.tokenizer.byte_level import PRE_TOKENIZERS

SPACE = "▁"  # how sentencepiece-style pieces spell a space
BYTE_PIECES = frozenset(f"<0x{byte:02X}>" for byte in range(256))

# Where a sentencepiece-style tokenizer puts a space before the text between two added tokens:
#   forced   before every such text, as sentencepiece does
#   always   the same, unless the text starts with a space
#   first    only at the very start, unless the text starts with a space
SpacePrefix = Literal["forced", "always", "first", "never"]


class Kind(IntEnum):
    """A piece's type, numbered as sentencepiece and GGUF number it."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


def find_kinds(kinds: bytes, *wanted: Kind) -> list[int]:
    """The ids of the pieces of some kinds, without a Python loop over all the others."""
    return [match.start() for match in re.finditer(b"[%s]" % bytes(wanted), kinds)]


class AddedToken(NamedTuple):
    """A piece that is looked for in the text before the rest is split and merged."""

    id: int
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = False


class Infill(NamedTuple):
    """The ids that lay out a fill-in-the-middle prompt, and the one that ends the middle."""

    prefix: int
    suffix: int
    middle: int
    end: int


_INFILL_SPELLINGS = (
    ("▁<PRE>", "▁<SUF>", "▁<MID>", "▁<EOT>"),  # Code Llama
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|fim_pad|>"),  # Qwen
)
# Configs often name only one of these, and the model then talks on past the end of its turn.
_END_SPELLINGS = ("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>")


@dataclass(frozen=True, repr=False)
class Vocabulary:
    """A byte-pair vocabulary. It merges by `merges` if it has them, else by `scores`."""

    pieces: tuple[str, ...]  # by id, spelled as in GGUF
    kinds: bytes  # one Kind per piece
    scores: tuple[float, ...] | None = None  # None for byte-level vocabularies
    merges: tuple[str, ...] | None = None  # "left right", best first
    added: tuple[AddedToken, ...] = ()
    appended: int = 0  # how many of the last pieces exist only as added tokens

    pre_tokenizer: str | None = None  # llama.cpp's name; set for byte-level vocabularies only
    nfc: bool = False
    ignore_merges: bool = False  # a word that is a piece is taken whole

    space_prefix: SpacePrefix = "never"
    chat_space_prefix: SpacePrefix = "never"  # transformers overrides the file's choice
    split_words: bool = False  # no piece spans the start of a word
    squeeze_spaces: bool = False  # sentencepiece's remove_extra_whitespaces
    charsmap: bytes = b""  # sentencepiece's compiled normalization rules
    fuse_unknown: bool = True

    unk_id: int | None = None
    bos_id: int | None = None
    eos_id: int | None = None
    pad_id: int | None = None
    add_bos: bool = False
    other_eos_ids: tuple[int, ...] = ()
    chat_template: str | None = None

    def __post_init__(self) -> None:
        """Raises ValueError, which the reader of a file turns into a message that names it."""
        size = len(self.pieces)
        if not 0 <= self.appended < size:
            raise ValueError("it holds no pieces")
        if len(self.kinds) != size or (self.scores is not None and len(self.scores) != size):
            raise ValueError(f"it has {size} pieces but another number of types or scores")
        if self.kinds.translate(None, bytes(Kind)):
            raise ValueError("a piece has an unknown type")
        for texts in (self.pieces, self.merges or ()):
            "".join(texts).encode("utf-16")  # raises unless all are Unicode
        if any(self.pieces[t] not in BYTE_PIECES for t in find_kinds(self.kinds, Kind.BYTE)):
            raise ValueError("a byte piece is not spelled <0xNN>")
        if self.pre_tokenizer not in (None, *PRE_TOKENIZERS):
            raise ValueError(f"its pre-tokenizer {self.pre_tokenizer!r} is unknown")
        if (self.merges if self.byte_level else self.scores) is None:
            raise ValueError("it lacks its merges or scores")
        if not {self.space_prefix, self.chat_space_prefix} <= set(get_args(SpacePrefix)):
            raise ValueError("its rule for the leading space is unknown")
        if not isinstance(self.chat_template, str | None):
            raise ValueError("its chat template is not text")
        named = (self.unk_id, self.bos_id, self.eos_id, self.pad_id, *self.other_eos_ids)
        for token in (*named, *(added.id for added in self.added)):
            if token is not None and not (isinstance(token, int) and 0 <= token < size):
                raise ValueError(f"it names the id {token!r} but has {size} pieces")

    def __len__(self) -> int:
        return len(self.pieces)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self)} {self.pre_tokenizer or 'sentencepiece'} pieces>"

    @property
    def byte_level(self) -> bool:
        return self.pre_tokenizer is not None

    @property
    def required_rows(self) -> int:
        """The fewest embedding rows that fit: only added tokens may lie past the last row."""
        added = {token.id for token in self.added}
        rows = len(self)
        while rows - 1 in added and rows - 1 != self.bos_id:
            rows -= 1
        return rows

    @cached_property
    def marker_ids(self) -> dict[str, int]:
        """The ids, by spelling, of the pieces that merging does not make."""
        markers = find_kinds(self.kinds, Kind.UNKNOWN, Kind.CONTROL, Kind.USER_DEFINED)
        return {self.pieces[token]: token for token in markers}

    @cached_property
    def infill(self) -> Infill | None:
        for spellings in _INFILL_SPELLINGS:
            if all(spelling in self.pieces for spelling in spellings):
                return Infill(*map(self.pieces.index, spellings))
        return None

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        """Every id that ends generation."""
        stops = {self.eos_id, *self.other_eos_ids, *map(self.marker_ids.get, _END_SPELLINGS)}
        if self.infill:
            stops.add(self.infill.end)
        if not self.byte_level:
            stops.add(self.bos_id)  # llama2.c's models end a story by starting the next
        return frozenset(token for token in stops if token is not None)

    @cached_property
    def control_ids(self) -> frozenset[int]:
        """The ids that give a prompt its structure, which a user's text must never produce."""
        markers = {
            token
            for piece, token in self.marker_ids.items()
            if self.kinds[token] != Kind.USER_DEFINED
            or token in self.stop_ids
            or (piece.startswith("<|") and piece.endswith("|>"))
        }
        return frozenset(markers.union(self.infill or ()))

    def check_merges(self) -> None:
        """Raises ValueError if a merge makes no piece, at which `tokenizers` may panic."""
        made = [merge.replace(" ", "") for merge in self.merges or ()]
        if strays := set(made).difference(self.pieces):
            raise ValueError(f"a merge makes {min(strays)!r}, which is not a piece")

    def limited_to(self, rows: int) -> Vocabulary:
        """Without the added tokens past a model's last row: their spellings become plain text."""
        if len(self) <= rows:
            return self
        if self.required_rows > rows:
            raise LlamakeError(
                f"The tokenizer has {len(self)} pieces, but the model has only {rows} embedding "
                "rows. Use the tokenizer that the model was trained with."
            )

        def kept(token: int | None) -> int | None:
            return token if token is not None and token < rows else None

        return replace(
            self,
            pieces=self.pieces[:rows],
            kinds=self.kinds[:rows],
            scores=self.scores and self.scores[:rows],
            added=tuple(token for token in self.added if token.id < rows),
            appended=max(0, self.appended - (len(self) - rows)),
            unk_id=kept(self.unk_id),
            eos_id=kept(self.eos_id),
            pad_id=kept(self.pad_id),
            other_eos_ids=tuple(token for token in self.other_eos_ids if token < rows),
        )
