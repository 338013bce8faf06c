"""Reads and writes llama2.c's tokenizer.bin.

The stock file holds pieces and scores only. A vocabulary that stock llama2.c would misread gets
a trailer after the last piece, which stock `run` never reaches: JSON, its length, and a marker.
"""

import struct
from pathlib import Path

from llamake.errors import LlamakeError
from llamake.files import write_file
from llamake.tokenizer.extras import apply_extras, differences, dump_extras
from llamake.tokenizer.vocabulary import BYTE_PIECES, SPACE, Kind, Vocabulary

_ENTRY = struct.Struct("<fI")  # score, length
_FOOTER = struct.Struct("<I8s")  # length of the JSON, marker
_MARKER = b"llamake\0"
_BOS, _EOS = "\n<s>\n", "\n</s>\n"
# These alone earn no trailer, since the file must then equal tokenizer.py's byte for byte.
# llama2.c's own training leaves squeeze_spaces on, and its `run` never applies it.
_BEYOND_STOCK = {
    "squeeze_spaces",
    "chat_template",
    "chat_space_prefix",
    "other_eos_ids",
    "pad_id",
}


def fits_tokenizer_bin(vocabulary: Vocabulary) -> bool:
    return not vocabulary.byte_level


def write_tokenizer_bin(vocabulary: Vocabulary, path: Path) -> None:
    if not fits_tokenizer_bin(vocabulary):
        raise LlamakeError(
            f"{path}: llama2.c's tokenizer.bin holds only sentencepiece vocabularies, and this "
            "one is byte-level. Write a .gguf file instead."
        )
    texts = _stock_texts(vocabulary)
    scores = vocabulary.scores or ()
    entries = [text.encode() for text in texts]
    parts = [struct.pack("<I", max(map(len, entries)))]
    parts += [_ENTRY.pack(s, len(entry)) + entry for s, entry in zip(scores, entries, strict=True)]
    extras = differences(vocabulary, _stock_vocabulary(texts, scores))
    if extras.keys() - _BEYOND_STOCK:
        trailer = dump_extras(extras).encode()
        parts += [trailer, _FOOTER.pack(len(trailer), _MARKER)]
    write_file(path, b"".join(parts))


def parse_tokenizer_bin(content: bytes) -> Vocabulary:
    end, extras = len(content), b"{}"
    if content.endswith(_MARKER) and end >= _FOOTER.size:
        length, _ = _FOOTER.unpack(content[-_FOOTER.size :])
        end -= _FOOTER.size + length
        extras = content[end : -_FOOTER.size]
    texts: list[str] = []
    scores: list[float] = []
    offset = 4
    while offset + _ENTRY.size <= end:
        score, length = _ENTRY.unpack_from(content, offset)
        offset += _ENTRY.size + length
        if length == 0:
            raise ValueError(f"piece {len(texts)} is empty")
        texts.append(content[offset - length : offset].decode())
        scores.append(score)
    if offset != end:
        raise ValueError(f"it is cut short near piece {len(texts)}")
    return apply_extras(_stock_vocabulary(texts, tuple(scores)), extras)


def _stock_texts(vocabulary: Vocabulary) -> list[str]:
    texts = [piece.replace(SPACE, " ") for piece in vocabulary.pieces]
    # A fine-tune may name another EOS, but tokenizer.py knows only sentencepiece's.
    for spelling, text in (("<s>", _BOS), ("</s>", _EOS)):
        if spelling in vocabulary.marker_ids:
            texts[vocabulary.marker_ids[spelling]] = text
    return texts


def _stock_vocabulary(texts: list[str], scores: tuple[float, ...]) -> Vocabulary:
    """What pieces and scores mean to stock llama2.c."""
    pieces = [text.replace(" ", SPACE) for text in texts]
    kinds = bytearray([Kind.BYTE if text in BYTE_PIECES else Kind.NORMAL for text in texts])

    def mark(text: str, kind: Kind) -> int | None:
        if text not in texts:
            return None
        token = texts.index(text)
        pieces[token], kinds[token] = text.strip(), kind
        return token

    unk_id = mark("<unk>", Kind.UNKNOWN)
    bos_id, eos_id = mark(_BOS, Kind.CONTROL), mark(_EOS, Kind.CONTROL)
    return Vocabulary(
        pieces=tuple(pieces),
        kinds=bytes(kinds),
        scores=scores,
        space_prefix="forced",
        chat_space_prefix="always",
        unk_id=unk_id,
        bos_id=bos_id,
        eos_id=eos_id,
        add_bos=bos_id is not None,
    )
