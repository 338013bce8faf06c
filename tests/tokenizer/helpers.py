"""What the tokenizer tests share: awkward texts, and each built form of a vocabulary."""

import json

from hypothesis import strategies as st

from llamake.tokenizer.gguf import write_tokenizer_gguf
from llamake.tokenizer.llama2c import fits_tokenizer_bin, write_tokenizer_bin
from llamake.tokenizer.reader import read_vocabulary
from tests.support.vocabularies import write_tokenizer

FRAGMENTS = [
    *(" " * count for count in (1, 1, 2, 3, 7, 17)),
    *["\n", "\r\n", "\t", "\0", "\x1c", "\xa0", "\u3000", "\ufeff", "▁", "Ġ", "e\u0301", "é", "ﬁ"],
    *[
        "the",
        "Hello",
        "river",
        "'s",
        "'LL",
        "3333+777",
        "1234567",
        "½",
        "你好",
        "🦙",
        "👩‍👩‍👧",
        "_",
    ],
    *["<s>", "</s>", "<unk>", "<0x41>", " <EOT>", " <PRE>", "<|im_end|>", "<|eot_id|>", "<", "|>"],
]


def texts(*fragments):
    """Arbitrary Unicode, mixed with what tokenizers treat specially."""
    special = st.sampled_from(FRAGMENTS)
    own = [st.sampled_from(fragments)] if fragments else []
    return st.lists(st.one_of(st.text(max_size=6), special, *own), max_size=12).map("".join)


def built_forms(source, folder):
    """The vocabulary as read from the source, and as read back from each file that we write."""
    vocabulary = read_vocabulary(source)
    write_tokenizer_gguf(vocabulary, folder / "built.gguf")
    forms = {"source": vocabulary, "gguf": read_vocabulary(folder / "built.gguf")}
    if fits_tokenizer_bin(vocabulary):
        write_tokenizer_bin(vocabulary, folder / "built.bin")
        forms["bin"] = read_vocabulary(folder / "built.bin")
    return forms


def generated(folder, kind, chat_template=None):
    folder.mkdir(exist_ok=True)
    write_tokenizer(folder, kind, 600, chat_template)
    return folder


def edit_json(path, change):
    """Applies a function to a JSON file's content, or merges a dictionary into it."""
    document = json.loads(path.read_bytes()) if path.exists() else {}
    change(document) if callable(change) else document.update(change)
    path.write_text(json.dumps(document))


def vectors(data, name):
    stem = data / "tokenizer-vectors" / f"ggml-vocab-llama-{name}.gguf"
    inputs = stem.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    outputs = stem.with_suffix(".gguf.out").read_text().splitlines()
    pairs = zip(inputs[:-1], outputs, strict=True)
    return [(text, [int(token) for token in line.split()]) for text, line in pairs]
