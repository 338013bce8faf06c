"""Encodes with the library that a tokenizer file was made for, to check ours against."""

import json
from collections.abc import Callable
from pathlib import Path

from llamake.tokenizer.byte_level import LLAMA3_PATTERN
from llamake.tokenizer.codec import Tokenizer
from llamake.tokenizer.formats import read_tokenizer_file, tokenizer_format
from llamake.tokenizer.huggingface import TokenizerFolder
from llamake.tokenizer.json_file import Json
from llamake.tokenizer.tiktoken_file import parse_ranks, special_tokens
from llamake.tokenizer.vocabulary import AddedToken

Encode = Callable[[str], list[int]]


def source_encoder(path: Path) -> Encode:
    """No BOS and no EOS. A GGUF or tokenizer.bin has no library of its own, so ours reads it."""
    declared: list[Json] = []
    if path.is_dir():
        folder = TokenizerFolder(path)
        path, declared = folder.source_file, folder.declared_tokens
    kind = tokenizer_format(path)
    if kind == "json":
        return _tokenizers_encoder(path, declared)
    if kind == "tiktoken":
        return _tiktoken_encoder(path)
    if kind == "sentencepiece":
        from sentencepiece import SentencePieceProcessor

        encode: Encode = SentencePieceProcessor(model_proto=path.read_bytes()).encode
        return encode
    return Tokenizer(read_tokenizer_file(path)).encode


def _tokenizers_encoder(path: Path, declared: list[Json]) -> Encode:
    import tokenizers

    content = path.read_bytes()
    tokenizer = tokenizers.Tokenizer.from_str(content.decode(json.detect_encoding(content)))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    present = tokenizer.get_added_tokens_decoder()
    for entry in sorted(declared, key=lambda entry: int(entry["id"])):
        if entry["id"] not in present:
            flags = {flag: bool(entry.get(flag)) for flag in AddedToken._fields[1:]}
            tokenizer.add_tokens([tokenizers.AddedToken(entry["content"], **flags)])
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


def _tiktoken_encoder(path: Path) -> Encode:
    import tiktoken

    ranks = parse_ranks(path.read_bytes())
    specials = {spelling: token for token, spelling in enumerate(special_tokens(), len(ranks))}
    encoding = tiktoken.Encoding(
        "llama3", pat_str=LLAMA3_PATTERN, mergeable_ranks=ranks, special_tokens=specials
    )
    return lambda text: encoding.encode(text, allowed_special="all")
