"""Reads the `tokenizers` library's tokenizer.json, byte-level or sentencepiece-style."""

from collections.abc import Iterable
from dataclasses import replace
from operator import itemgetter
from typing import Any

from llamake.tokenizer.byte_level import name_pre_tokenizer
from llamake.tokenizer.diagnosis import UnsupportedError
from llamake.tokenizer.vocabulary import BYTE_PIECES, SPACE, AddedToken, Kind, Vocabulary

Json = dict[str, Any]

_PREPEND = {"type": "Prepend", "prepend": SPACE}
_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
# The keys of the supported steps that change ids. The library, too, passes over unknown ones.
_STEP_KEYS = frozenset(
    {"type", "prepend", "pattern", "content", "behavior", "invert", "individual_digits"}
    | {"add_prefix_space", "use_regex", "replacement", "prepend_scheme", "split"}
    | {"single", "special_tokens"}
)
_BOS_SPELLINGS = ("<s>", "<|begin_of_text|>")
_EOS_SPELLINGS = ("</s>", "<|end_of_text|>", "<|endoftext|>")


def parse_tokenizer_json(document: Json) -> Vocabulary:
    model = document["model"]
    _refuse_unsupported(model)
    ids = model["vocab"]
    pieces = _pieces_by_id(ids)
    merges = _merges(model["merges"])
    normalizers = _steps(document.get("normalizer"), "normalizers")
    splitters = _steps(document.get("pre_tokenizer"), "pretokenizers")
    kinds = bytearray([Kind.NORMAL]) * len(pieces)
    if splitters and splitters[-1]["type"] == "ByteLevel":
        style = _byte_level_style(normalizers, splitters)
    else:
        style = _sentencepiece_style(normalizers, splitters)
        style["scores"] = _scores(pieces, merges)
    if model.get("byte_fallback") and "scores" in style:
        for token in _byte_ids(ids):
            kinds[token] = Kind.BYTE
    unk_id = ids.get(model.get("unk_token"))
    if unk_id is not None:
        kinds[unk_id] = Kind.UNKNOWN
    vocabulary = Vocabulary(
        pieces=pieces,
        kinds=bytes(kinds),
        merges=merges,
        ignore_merges=bool(model.get("ignore_merges")),
        fuse_unknown=unk_id is None or bool(model.get("fuse_unk")),
        unk_id=unk_id,
        **style,
    )
    vocabulary.check_merges()
    vocabulary = with_added_tokens(vocabulary, document.get("added_tokens") or [], ids)
    return _with_usual_ends(vocabulary, opening_token(document))


def with_added_tokens(
    vocabulary: Vocabulary, declared: list[Json], ids: dict[str, int]
) -> Vocabulary:
    """Adds tokens that are declared as in tokenizer.json. `ids` has the present ids by piece."""
    pieces, kinds = list(vocabulary.pieces), bytearray(vocabulary.kinds)
    added = {token.id: token for token in vocabulary.added}
    check_ids((entry["content"], entry["id"]) for entry in declared)
    for entry in sorted(declared, key=itemgetter("id")):
        token, content, special = entry["id"], entry["content"], entry.get("special", False)
        if not isinstance(content, str) or not content:
            raise ValueError(f"added token {token} has no text")
        if token == len(pieces) and content not in ids:
            pieces.append(content)
            kinds.append(Kind.NORMAL)
        elif not 0 <= token < len(pieces) or pieces[token] != content:
            raise UnsupportedError(
                f"the added token {content!r} with id {token}, an id that is neither its own in "
                "the vocabulary nor the next free one"
            )
        if kinds[token] == Kind.NORMAL:
            kinds[token] = Kind.CONTROL if special else Kind.USER_DEFINED
        flags = (bool(entry.get(flag)) for flag in AddedToken._fields[1:])
        added[token] = AddedToken(token, *flags)
    new = len(pieces) - len(vocabulary)
    return replace(
        vocabulary,
        pieces=tuple(pieces),
        kinds=bytes(kinds),
        scores=vocabulary.scores and vocabulary.scores + (0.0,) * new,
        added=tuple(sorted(added.values())),
        appended=vocabulary.appended + new,
    )


def check_ids(ids: Iterable[tuple[object, object]]) -> None:
    """Takes (piece, id) pairs."""
    for piece, token in ids:
        if type(token) is not int:
            raise ValueError(f"the id of {piece!r} is {token!r}, not a whole number")


def has_template(document: Json) -> bool:
    """Whether the file itself says which tokens surround a text."""
    return _template(document) is not None


def opening_token(document: Json) -> int | None:
    """The id that the post-processor puts before a text."""
    template = _template(document)
    opening = []
    for part in template["single"] if template else []:
        if "Sequence" in part:
            break
        opening += (template or {})["special_tokens"][part["SpecialToken"]["id"]]["ids"]
    if len(opening) > 1:
        raise UnsupportedError("a post-processor that opens a text with several tokens")
    return int(opening[0]) if opening else None


def _template(document: Json) -> Json | None:
    steps = _steps(document.get("post_processor"), "processors")
    for step in steps:
        if step["type"] not in ("ByteLevel", "TemplateProcessing"):
            raise UnsupportedError(f"the post-processor {step['type']}")
    return next((step for step in steps if step["type"] == "TemplateProcessing"), None)


def _with_usual_ends(vocabulary: Vocabulary, opening: int | None) -> Vocabulary:
    """The file does not name BOS and EOS. A folder's configs do, and overrule these."""

    def first_of(spellings: tuple[str, ...]) -> int | None:
        markers = vocabulary.marker_ids
        return next((markers[spelling] for spelling in spellings if spelling in markers), None)

    return replace(
        vocabulary,
        bos_id=first_of(_BOS_SPELLINGS) if opening is None else opening,
        eos_id=first_of(_EOS_SPELLINGS),
        add_bos=opening is not None,
    )


def _refuse_unsupported(model: Json) -> None:
    kind = model.get("type") or ("BPE" if "merges" in model else "non-BPE")
    if kind != "BPE":
        raise UnsupportedError(f"a {kind} model")
    for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(option):
            raise UnsupportedError(f"BPE's {option}")


def _steps(stage: Json | None, key: str) -> list[Json]:
    if stage is None:
        return []
    if stage["type"] == "Sequence":
        return [step for inner in stage[key] for step in _steps(inner, key)]
    return [{name: value for name, value in stage.items() if name in _STEP_KEYS}]


def _pieces_by_id(ids: dict[str, int]) -> tuple[str, ...]:
    check_ids(ids.items())
    pieces = tuple(sorted(ids, key=ids.__getitem__))
    if sorted(ids.values()) != list(range(len(ids))):
        raise UnsupportedError("a vocabulary whose ids have gaps or repeats")
    return pieces


def _merges(entries: list[str] | list[list[str]]) -> tuple[str, ...]:
    merges = tuple([entry if isinstance(entry, str) else " ".join(entry) for entry in entries])
    if "".join(merges).count(" ") != len(merges):
        raise UnsupportedError("merges of pieces that hold a bare space")
    return merges


def _byte_ids(ids: dict[str, int]) -> list[int]:
    found = [ids[piece] for piece in BYTE_PIECES if piece in ids]
    if len(found) not in (0, 256):
        raise UnsupportedError(f"byte fallback with only {len(found)} of the 256 byte pieces")
    return found


def _scores(pieces: tuple[str, ...], merges: tuple[str, ...]) -> tuple[float, ...]:
    """For programs that merge by score: a piece is as good as the first merge that makes it."""
    ranks = {merges[rank].replace(" ", ""): rank for rank in reversed(range(len(merges)))}
    return tuple([float(-ranks.get(piece, len(merges))) for piece in pieces])


def _byte_level_style(normalizers: list[Json], splitters: list[Json]) -> Json:
    if normalizers not in ([], [{"type": "NFC"}]):
        raise UnsupportedError(f"the normalizer {_names(normalizers)}")
    return {"pre_tokenizer": name_pre_tokenizer(splitters), "nfc": bool(normalizers)}


def _sentencepiece_style(normalizers: list[Json], splitters: list[Json]) -> Json:
    if not splitters and normalizers in ([_PREPEND, _REPLACE], [_REPLACE]):
        prefix = "forced" if _PREPEND in normalizers else "never"
        return {"space_prefix": prefix, "chat_space_prefix": prefix}
    if normalizers:
        raise UnsupportedError(
            f"the normalizer {_names(normalizers)} with the pre-tokenizer {_names(splitters)}"
        )
    if [(step["type"], step.get("replacement")) for step in splitters] != [("Metaspace", SPACE)]:
        raise UnsupportedError(f"the pre-tokenizer {_names(splitters)}")
    metaspace = splitters[0]
    prefix = metaspace.get("prepend_scheme", "always")
    if metaspace.get("add_prefix_space") is False:
        prefix = "never"
    split_words = bool(metaspace.get("split", True))
    return {"space_prefix": prefix, "chat_space_prefix": prefix, "split_words": split_words}


def _names(steps: list[Json]) -> str:
    return repr(" + ".join(str(step["type"]) for step in steps)) if steps else "(none)"
