"""Reads Llama 3's tokenizer.model: lines of `base64 rank`, without its regex or special tokens."""

import binascii
import re

from llamake.tokenizer.byte_level import spell
from llamake.tokenizer.diagnosis import UnsupportedError
from llamake.tokenizer.vocabulary import AddedToken, Kind, Vocabulary

_LLAMA3_RANKS = 128_000
_NAMED = {
    0: "begin_of_text",
    1: "end_of_text",
    4: "finetune_right_pad_id",
    6: "start_header_id",
    7: "end_header_id",
    8: "eom_id",
    9: "eot_id",
    10: "python_tag",
}


def is_tiktoken(content: bytes) -> bool:
    return re.match(rb"(\xef\xbb\xbf)?[A-Za-z0-9+/]+=* \d+\r?\n", content) is not None


def special_tokens() -> list[str]:
    """The 256 tokens that follow the file's ranks."""
    reserved = (f"reserved_special_token_{number}" for number in range(256))
    return [f"<|{_NAMED.get(offset) or next(reserved)}|>" for offset in range(256)]


def parse_ranks(content: bytes) -> dict[bytes, int]:
    words = content.decode("utf-8-sig").split()
    return dict(zip(map(binascii.a2b_base64, words[::2]), map(int, words[1::2]), strict=True))


def parse_tiktoken(content: bytes) -> Vocabulary:
    ranks = parse_ranks(content)
    size = len(ranks)
    if size > _LLAMA3_RANKS:
        raise UnsupportedError(f"{size} tiktoken ranks, so a regex other than Llama 3's")
    if list(ranks.values()) != list(range(size)):
        raise ValueError("its ranks do not count up from 0")
    if not all(bytes([byte]) in ranks for byte in range(256)):
        raise ValueError("some single bytes have no rank")
    pieces = tuple(map(spell, ranks))
    specials = special_tokens()
    return Vocabulary(
        pieces=(*pieces, *specials),
        kinds=bytes([Kind.NORMAL]) * size + bytes([Kind.CONTROL]) * len(specials),
        merges=_merges(pieces),
        added=tuple(AddedToken(size + offset) for offset in range(len(specials))),
        appended=len(specials),
        pre_tokenizer="llama-bpe",
        ignore_merges=True,
        bos_id=size,
        eos_id=size + 1,
        add_bos=True,
    )


def _merges(pieces: tuple[str, ...]) -> tuple[str, ...]:
    """tiktoken joins any two neighbours that make a piece, the lowest-ranked piece first."""
    known = set(pieces)
    return tuple(
        [
            f"{left} {right}"
            for piece in pieces
            for cut in range(1, len(piece))
            if (right := piece[cut:]) in known and (left := piece[:cut]) in known
        ]
    )
