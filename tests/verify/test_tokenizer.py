import json
from dataclasses import replace

import pytest

from llamake.checkpoint.model import Overrides
from llamake.checkpoint.reader import open_checkpoint
from llamake.errors import LlamakeError
from llamake.tokenizer.gguf import write_tokenizer_gguf
from llamake.tokenizer.llama2c import fits_tokenizer_bin, write_tokenizer_bin
from llamake.tokenizer.reader import read_vocabulary
from llamake.verify.tokenizer import check_tokenizer
from tests.support.checkpoints import write_hf, write_meta
from tests.support.spec import Spec
from tests.support.vocabularies import write_tokenizer

WRITERS = {"gguf": write_tokenizer_gguf, "bin": write_tokenizer_bin}


def build_and_check(checkpoint, folder, kind, vocabulary=None):
    WRITERS[kind](vocabulary or checkpoint.vocabulary, folder / "object")
    check_tokenizer(checkpoint, folder / "object", kind)


def assert_passes_and_can_fail(checkpoint, folder):
    vocabulary = checkpoint.vocabulary
    first, second = vocabulary.pieces[300:302]
    swapped = (*vocabulary.pieces[:300], second, first, *vocabulary.pieces[302:])
    for kind in WRITERS if fits_tokenizer_bin(vocabulary) else ["gguf"]:
        build_and_check(checkpoint, folder, kind)
        with pytest.raises(LlamakeError, match=r"vocabulary: pieces\[300\]"):
            build_and_check(checkpoint, folder, kind, replace(vocabulary, pieces=swapped))


@pytest.mark.parametrize("kind", ["sentencepiece", "sentencepiece-json", "gpt2", "llama3", "qwen2"])
def test_generated_tokenizers(tmp_path, kind):
    source = write_hf(tmp_path / "source", tokenizer=kind, chat=True)
    assert_passes_and_can_fail(open_checkpoint(source), tmp_path)


@pytest.mark.parametrize(
    ("file", "size"),
    [
        ("codellama-7b-meta/tokenizer.model", 32016),
        ("codellama-7b-hf/tokenizer.json", 32016),
        ("llama2/tokenizer.model", 32000),
        ("llama3/tokenizer.model", 128256),
        ("stories260K/tok512.model", 512),
        ("stories260K/tok512.bin", 512),
    ],
)
def test_real_tokenizers(data, tmp_path, file, size):
    source = write_hf(tmp_path / "source", Spec(dim=16, vocab_size=size), tokens=512)
    for name in ("tokenizer.model", "tokenizer_config.json"):
        (source / name).unlink()
    assert_passes_and_can_fail(open_checkpoint(source, Overrides(data / file)), tmp_path)


def test_an_added_token_that_sentencepiece_does_not_know(tmp_path):
    source = write_hf(tmp_path / "source", tokens=767)
    (source / "added_tokens.json").write_text(json.dumps({"Hello": 767}))
    assert_passes_and_can_fail(open_checkpoint(source), tmp_path)


@pytest.mark.parametrize("kind", WRITERS)
def test_another_tokenizer_of_the_same_size(tmp_path, kind):
    write_tokenizer(tmp_path, "sentencepiece", Spec.vocab_size, seed=1)
    checkpoint = open_checkpoint(write_meta(tmp_path / "source"))
    with pytest.raises(LlamakeError, match=r"(?s)vocabulary: .*token ids: "):
        build_and_check(checkpoint, tmp_path, kind, read_vocabulary(tmp_path))


def test_a_source_that_was_misread(tmp_path):
    """The file equals what the reader saw, so only the source's own library can tell."""
    checkpoint = open_checkpoint(write_hf(tmp_path / "source", tokenizer="llama3"))
    vars(checkpoint)["vocabulary"] = replace(checkpoint.vocabulary, pre_tokenizer="qwen2")
    with pytest.raises(LlamakeError, match="token ids: ") as failure:
        build_and_check(checkpoint, tmp_path, "gguf")
    assert "vocabulary:" not in str(failure.value)
