"""Tells a tokenizer file's format by its content, since files in the store have no extension."""

import json
from pathlib import Path
from typing import Literal

from llamake.errors import LlamakeError
from llamake.file_kinds import refuse_placeholder
from llamake.tokenizer.diagnosis import reading
from llamake.tokenizer.gguf import read_tokenizer_gguf
from llamake.tokenizer.json_file import parse_tokenizer_json
from llamake.tokenizer.llama2c import parse_tokenizer_bin
from llamake.tokenizer.sentencepiece_file import parse_sentencepiece
from llamake.tokenizer.tiktoken_file import is_tiktoken, parse_tiktoken
from llamake.tokenizer.vocabulary import Vocabulary

Format = Literal["gguf", "json", "tiktoken", "llama2c", "sentencepiece"]

MAX_FILE_BYTES = 256 << 20  # the largest vocabularies in use take 35 MB


def tokenizer_format(path: Path) -> Format:
    head = refuse_placeholder(path)
    if head.startswith(b"GGUF"):
        return "gguf"
    if path.stat().st_size > MAX_FILE_BYTES:
        raise LlamakeError(
            f"{path}: is over {MAX_FILE_BYTES >> 20} MB, too large for a tokenizer. Check the path."
        )
    if head[2:4] == b"\0\0" and path.suffix != ".json":  # the longest piece's length, as a uint32
        return "llama2c"
    if path.suffix == ".json" or head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{"):
        return "json"
    return "tiktoken" if is_tiktoken(head) else "sentencepiece"


def read_tokenizer_file(path: Path) -> Vocabulary:
    kind = tokenizer_format(path)
    if kind == "gguf":
        return read_tokenizer_gguf(path)
    with reading(path):
        content = path.read_bytes()
        if kind == "json":
            return parse_tokenizer_json(json.loads(content))
        if kind == "llama2c":
            return parse_tokenizer_bin(content)
        return parse_tiktoken(content) if kind == "tiktoken" else parse_sentencepiece(content)
