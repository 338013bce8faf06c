"""What byte-level vocabularies share: their alphabet, and the ways they split text into words."""

from typing import Any, NamedTuple

from llamake.tokenizer.diagnosis import UnsupportedError

_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
# A piece spells each byte as one visible character: itself if it can, else one from U+0100 on.
_LETTER_OF_BYTE = {byte: 0x100 + index for index, byte in enumerate(_HIDDEN)}
_BYTE_OF_LETTER = {chr(_LETTER_OF_BYTE.get(byte, byte)): byte for byte in range(256)}

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3_PATTERN = rf"{_CONTRACTIONS}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|{_SPACES}"
_QWEN2 = rf"{_CONTRACTIONS}|{_LEAD}\p{{L}}+|\p{{N}}|{_SYMBOLS}[\r\n]*|{_SPACES}"
_TEKKEN = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"
)


class PreTokenizer(NamedTuple):
    pattern: str
    single_digits: bool = False  # digits are cut out one by one before the pattern applies


# By llama.cpp's names, the values of tokenizer.ggml.pre.
PRE_TOKENIZERS = {
    "gpt-2": PreTokenizer(_GPT2),
    "smollm": PreTokenizer(_GPT2, single_digits=True),
    "llama-bpe": PreTokenizer(LLAMA3_PATTERN),
    "qwen2": PreTokenizer(_QWEN2),
    "tekken": PreTokenizer(_TEKKEN),
}


def spell(raw: bytes) -> str:
    return raw.decode("latin-1").translate(_LETTER_OF_BYTE)


def unspell(piece: str) -> bytes:
    """A piece's bytes. One with a character outside the alphabet stands for its own text."""
    try:
        return bytes(_BYTE_OF_LETTER[letter] for letter in piece)
    except KeyError:
        return piece.encode()


def name_pre_tokenizer(steps: list[dict[str, Any]]) -> str:
    """The name for a tokenizer.json's pre-tokenizer steps, the last of which is ByteLevel."""
    *splits, byte_level = steps
    if byte_level.get("add_prefix_space", True):
        raise UnsupportedError("a ByteLevel pre-tokenizer with add_prefix_space")
    single_digits = splits[:1] == [{"type": "Digits", "individual_digits": True}]
    patterns = [_split_pattern(step) for step in splits[single_digits:]]
    if byte_level.get("use_regex", True):
        patterns.append(_GPT2)
    for name, known in PRE_TOKENIZERS.items():
        if (patterns, single_digits) == ([known.pattern], known.single_digits):
            return name
    raise UnsupportedError(f"an unknown pre-tokenizer regex ({' then '.join(patterns) or 'none'})")


def _split_pattern(step: dict[str, Any]) -> str:
    # Every known pattern matches all of a text, so keeping only the matches is the same split.
    keeps_matches = (step.get("behavior"), step.get("invert")) in (
        ("Isolated", False),
        ("Removed", True),
    )
    if step["type"] != "Split" or not keeps_matches or "Regex" not in step["pattern"]:
        raise UnsupportedError(f"the pre-tokenizer step {step}")
    return str(step["pattern"]["Regex"])
