"""A vocabulary as GGUF metadata, to llama.cpp's conventions.

What those keys cannot say, such as an added token that swallows the space before it, goes under
one key of our own.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llamake.files import write_file
from llamake.tokenizer.byte_level import PRE_TOKENIZERS
from llamake.tokenizer.diagnosis import UnsupportedError, reading
from llamake.tokenizer.extras import apply_extras, differences, dump_extras
from llamake.tokenizer.vocabulary import AddedToken, Kind, Vocabulary, find_kinds

if TYPE_CHECKING:
    from gguf import GGUFWriter

_GGML = "tokenizer.ggml."
_TEMPLATE = "tokenizer.chat_template"
_EXTRAS = "llamake.tokenizer"
_PRE_ALIASES = {
    "llama3": "llama-bpe",
    "llama-v3": "llama-bpe",
    "deepseek-r1-qwen": "qwen2",
}
_TIKTOKEN_BORN = ("llama-bpe", "tekken")  # llama.cpp takes words whole and adds BOS for these


def add_vocabulary(writer: GGUFWriter, vocabulary: Vocabulary, rows: int) -> None:
    """llama.cpp wants one token per row: this pads, or leaves out added tokens past the last."""
    from gguf import GGUFValueType as Type

    scalars = {str: Type.STRING, bool: Type.BOOL, int: Type.UINT32}
    elements = {str: Type.STRING, float: Type.FLOAT32, int: Type.INT32}
    for key, value in vocabulary_metadata(vocabulary, rows).items():
        if isinstance(value, bytes):
            writer.add_key_value(key, value, Type.ARRAY, Type.UINT8)
        elif isinstance(value, tuple):
            writer.add_key_value(key, value, Type.ARRAY, elements[type(value[0])])
        else:
            writer.add_key_value(key, value, scalars[type(value)])


def write_tokenizer_gguf(vocabulary: Vocabulary, path: Path) -> None:
    from llamake.gguf_header import HeaderWriter

    writer = HeaderWriter("llama")
    add_vocabulary(writer, vocabulary, len(vocabulary))
    write_file(path, writer.to_bytes())


def read_tokenizer_gguf(path: Path) -> Vocabulary:
    from llamake.gguf_file import read_gguf

    return vocabulary_from_metadata(read_gguf(path).metadata, path)


def vocabulary_metadata(vocabulary: Vocabulary, rows: int) -> dict[str, Any]:
    """The keys for a model of `rows` embedding rows. Arrays are tuples; UINT8 arrays, bytes."""
    vocabulary = vocabulary.limited_to(rows)
    padding = range(len(vocabulary), rows)
    markers = vocabulary.marker_ids
    infill = vocabulary.infill
    end_of_turn = markers.get("<|eot_id|>", markers.get("<|im_end|>", infill and infill.end))
    values = {
        "model": "gpt2" if vocabulary.byte_level else "llama",
        "pre": vocabulary.pre_tokenizer or "default",
        "tokens": vocabulary.pieces + tuple(f"[PAD{row}]" for row in padding),
        "token_type": tuple(vocabulary.kinds + bytes([Kind.UNUSED]) * len(padding)),
        "scores": vocabulary.scores and vocabulary.scores + (-1e4,) * len(padding),
        "merges": vocabulary.merges or None,
        "unknown_token_id": vocabulary.unk_id,
        "bos_token_id": vocabulary.bos_id,
        "eos_token_id": vocabulary.eos_id,
        "padding_token_id": vocabulary.pad_id,
        "eot_token_id": end_of_turn,
        "eom_token_id": markers.get("<|eom_id|>"),
        "fim_pre_token_id": infill and infill.prefix,
        "fim_suf_token_id": infill and infill.suffix,
        "fim_mid_token_id": infill and infill.middle,
        "add_bos_token": vocabulary.add_bos,
        "add_eos_token": False,
        "add_space_prefix": vocabulary.space_prefix != "never",
        "remove_extra_whitespaces": vocabulary.squeeze_spaces or None,
        "precompiled_charsmap": vocabulary.charsmap or None,
    }
    metadata = {_GGML + key: value for key, value in values.items() if value is not None}
    if vocabulary.chat_template is not None:
        metadata[_TEMPLATE] = vocabulary.chat_template
    implied = _implied_vocabulary(metadata | {_EXTRAS: "{}"})
    return metadata | {_EXTRAS: dump_extras(differences(vocabulary, implied))}


def vocabulary_from_metadata(
    metadata: Mapping[str, Any], source: Path | str = "The GGUF file"
) -> Vocabulary:
    with reading(source):
        return apply_extras(_implied_vocabulary(metadata), metadata.get(_EXTRAS, "{}"))


def _implied_vocabulary(metadata: Mapping[str, Any]) -> Vocabulary:
    """The vocabulary that llama.cpp's keys describe, without its padding."""

    def value(key: str, default: Any = None) -> Any:
        found = metadata.get(_GGML + key, default)
        return found.tolist() if hasattr(found, "tolist") else found

    pieces = tuple(metadata[_GGML + "tokens"])
    kinds = bytes(value("token_type", [Kind.NORMAL] * len(pieces)))
    size = len(pieces)
    while size and kinds[size - 1] == Kind.UNUSED and pieces[size - 1] == f"[PAD{size - 1}]":
        size -= 1

    def token(role: str, default: int | None = None) -> int | None:
        found = value(f"{role}_token_id", default)
        return found if found is not None and 0 <= found < size else None

    model = metadata[_GGML + "model"]
    if model == "gpt2":
        pre = _known_pre_tokenizer(value("pre"))
        style = {
            "pre_tokenizer": pre,
            "merges": tuple(value("merges", ())),
            "added": tuple(map(AddedToken, find_kinds(kinds, Kind.CONTROL, Kind.USER_DEFINED))),
            "ignore_merges": pre in _TIKTOKEN_BORN,
            "nfc": pre == "qwen2",
            "bos_id": token("bos"),
            "eos_id": token("eos"),
            "add_bos": value("add_bos_token", pre in _TIKTOKEN_BORN),
        }
    elif model == "llama":
        prefix = value("add_space_prefix", True)
        # llama.cpp merges by score here, whatever list its converter left in the file.
        merges = value("merges") if _EXTRAS in metadata else None
        style = {
            "merges": merges and tuple(merges),
            "scores": tuple(value("scores", [0.0] * size)[:size]),
            "space_prefix": "forced" if prefix else "never",
            "chat_space_prefix": "always" if prefix else "never",
            "squeeze_spaces": value("remove_extra_whitespaces", False),
            "charsmap": bytes(value("precompiled_charsmap", b"")),
            "unk_id": token("unknown", 0),
            "bos_id": token("bos", 1),
            "eos_id": token("eos", 2),
            "add_bos": value("add_bos_token", True),
        }
    else:
        raise UnsupportedError(f"the tokenizer model {model!r}")
    style["add_bos"] = bool(style["add_bos"]) and style["bos_id"] is not None
    ends = {token("eot"), token("eom")} - {style["eos_id"]}
    return Vocabulary(
        pieces=pieces[:size],
        kinds=kinds[:size],
        pad_id=token("padding"),
        other_eos_ids=tuple(sorted(end for end in ends if end is not None)),
        chat_template=metadata.get(_TEMPLATE),
        **style,
    )


def _known_pre_tokenizer(name: str | None) -> str:
    known = _PRE_ALIASES.get(name or "", name)
    if known is None or known not in PRE_TOKENIZERS:
        raise UnsupportedError(f"the pre-tokenizer {name!r} (tokenizer.ggml.pre)")
    return known
