"""Ids equal the source library's, from the source and from every file that we write."""

import base64
import io
import json

import pytest
import sentencepiece
import tiktoken
import tokenizers
from hypothesis import given, settings

from llamake.errors import LlamakeError
from llamake.tokenizer.codec import Tokenizer
from llamake.tokenizer.reader import read_vocabulary
from llamake.tokenizer.source import source_encoder
from tests.support.vocabularies import tiktoken_model
from tests.tokenizer.helpers import built_forms, edit_json, generated, texts, vectors

LLAMA3_REGEX = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN_REGEX = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def library_encoder(path):
    if path.suffix == ".json":
        library = tokenizers.Tokenizer.from_file(str(path))
        return lambda text: library.encode(text, add_special_tokens=False).ids
    if path.read_bytes().startswith(b"\n"):
        return sentencepiece.SentencePieceProcessor(str(path)).encode
    lines = (line.split() for line in path.read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    specials = {"<|eot_id|>": len(ranks) + 9}
    library = tiktoken.Encoding(
        "test", pat_str=LLAMA3_REGEX, mergeable_ranks=ranks, special_tokens=specials
    )
    return lambda text: library.encode(text, allowed_special="all")


def assert_ids_match(path, folder, *fragments, inverts=None, skip=(), examples=150):
    expected = library_encoder(path)
    forms = built_forms(path, folder)
    assert forms["gguf"] == forms["source"]
    codecs = {name: Tokenizer(form) for name, form in forms.items() if name not in skip}
    checker = source_encoder(path)

    @settings(max_examples=examples)
    @given(texts(*fragments))
    def check(text):
        ids = expected(text)
        assert checker(text) == ids
        for name, codec in codecs.items():
            assert codec.encode(text) == ids, name
            if inverts and inverts(text):
                assert codec.decode(ids) == text, name

    check()


def always(text):
    return True


def without_space_mark(text):
    return "▁" not in text


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("llama2", "spm"),
        ("codellama-7b-meta", "spm"),
        ("codellama-7b-hf", "spm"),
        ("llama3", "bpe"),
    ],
)
def test_published_vectors(data, tmp_path, source, name):
    cases = vectors(data, name)
    assert len(cases) > 40
    for form, vocabulary in built_forms(data / source, tmp_path).items():
        tokenizer = Tokenizer(vocabulary)
        for text, ids in cases:
            assert tokenizer.encode(text) == ids, (form, text)
            assert tokenizer.decode(ids) == text, (form, text)


@pytest.mark.parametrize(
    ("name", "inverts"),
    [
        ("codellama-7b-meta/tokenizer.model", without_space_mark),
        ("codellama-7b-hf/tokenizer.json", without_space_mark),
        ("llama3/tokenizer.model", always),
    ],
)
def test_real_tokenizers_on_any_text(data, tmp_path, name, inverts):
    assert_ids_match(data / name, tmp_path, inverts=inverts, examples=400)


@pytest.mark.real
def test_smollm2_on_any_text(smollm2, tmp_path):
    assert_ids_match(smollm2["instruct"] / "tokenizer.json", tmp_path, examples=400)


@pytest.mark.parametrize(
    ("kind", "inverts"),
    [
        ("sentencepiece", without_space_mark),
        ("sentencepiece-json", without_space_mark),
        ("gpt2", always),
        ("llama3", always),
        ("qwen2", str.isascii),
    ],
)
def test_generated_tokenizers_on_any_text(tmp_path, kind, inverts):
    name = "tokenizer.model" if kind == "sentencepiece" else "tokenizer.json"
    assert_ids_match(generated(tmp_path, kind) / name, tmp_path, inverts=inverts)


def test_generated_tiktoken_on_any_text(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(tiktoken_model(900))
    assert_ids_match(tmp_path / "tokenizer.model", tmp_path, inverts=always)


def test_mistral_tekken_regex(tmp_path):
    def use_tekken(document):
        document["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = TEKKEN_REGEX

    path = generated(tmp_path, "llama3") / "tokenizer.json"
    edit_json(path, use_tekken)
    assert read_vocabulary(path).pre_tokenizer == "tekken"
    assert_ids_match(path, tmp_path, "camelCase", "//\n", inverts=always)


@pytest.mark.parametrize(
    ("kind", "metaspace"),
    [
        ("qwen2", None),
        ("sentencepiece-json", None),
        ("sentencepiece-json", {"prepend_scheme": "first", "split": False}),
        ("sentencepiece-json", {"prepend_scheme": "always", "split": True}),
        ("sentencepiece-json", {"prepend_scheme": "never", "split": False}),
    ],
)
def test_added_tokens_beside_words(tmp_path, kind, metaspace):
    path = generated(tmp_path, kind) / "tokenizer.json"
    library = tokenizers.Tokenizer.from_file(str(path))
    if metaspace:
        library.normalizer = None
        library.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(**metaspace)
    added = [
        tokenizers.AddedToken("<think>", normalized=False),
        tokenizers.AddedToken("<think>er", normalized=True),
        tokenizers.AddedToken("<l>", lstrip=True, special=True),
        tokenizers.AddedToken("<r>", rstrip=True, special=True),
        tokenizers.AddedToken("river", single_word=True),
        tokenizers.AddedToken("你"),
        tokenizers.AddedToken("two words", normalized=False),
    ]
    library.add_tokens(added)
    library.save(str(path))
    assert_ids_match(path, tmp_path, *(token.content for token in added))


@pytest.mark.parametrize(
    "options",
    [
        {"normalization_rule_name": "nmt_nfkc"},
        {"add_dummy_prefix": False},
        {"user_defined_symbols": ["<think>", "\n\n"], "control_symbols": ["[INST]"]},
        {"byte_fallback": False},
        {"unk_id": 2, "bos_id": -1, "eos_id": 0},
    ],
)
def test_sentencepiece_options_survive_every_file(tmp_path, options):
    model = io.BytesIO()
    defaults = {"byte_fallback": True, "normalization_rule_name": "identity"}
    defaults["remove_extra_whitespaces"] = "normalization_rule_name" in options
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(json.__doc__.splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=400,
        minloglevel=2,
        **defaults | options,
    )
    (tmp_path / "tokenizer.model").write_bytes(model.getvalue())
    assert_ids_match(tmp_path / "tokenizer.model", tmp_path, "<think>", "[INST]")


def test_llama2c_own_tokenizer_squeezes_spaces(data, tmp_path):
    assert_ids_match(data / "stories260K/tok512.model", tmp_path, skip=["bin"])


def test_tokens_added_to_a_sentencepiece_model(tmp_path):
    folder = generated(tmp_path, "sentencepiece")
    (folder / "added_tokens.json").write_text(json.dumps({"<|im_end|>": 601, "<pad>": 600}))
    plain = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode
    for vocabulary in built_forms(folder, tmp_path).values():
        ids = Tokenizer(vocabulary).encode("the river<|im_end|>dog<pad>")
        assert ids == [*plain("the river"), 601, *plain("dog"), 600]


def test_an_emoji_streams_as_one_character(data):
    tokenizer = Tokenizer(read_vocabulary(data / "llama2"))
    assert list(tokenizer.stream([243, 162, 169, 156])) == ["🦙"]
    assert list(tokenizer.stream([243, 162, 15043, 243])) == ["\ufffd Hello", "\ufffd"]


def test_text_that_is_not_unicode_is_refused(tmp_path):
    tokenizer = Tokenizer(read_vocabulary(generated(tmp_path, "gpt2")))
    with pytest.raises(LlamakeError, match="not valid Unicode at character 3"):
        tokenizer.encode("caf\udce9")
