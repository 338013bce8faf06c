"""Which tokenizer a model gets, and when it fits."""

import json
import shutil

import pytest

from llamake.checkpoint.files import checkpoint_files
from llamake.checkpoint.model import Overrides
from llamake.checkpoint.reader import open_checkpoint
from tests.checkpoint.helpers import assert_refused, edit_json
from tests.support.checkpoints import FAMILIES, write_hf, write_llama2c, write_meta
from tests.support.exports import exported
from tests.support.spec import Spec
from tests.support.vocabularies import sentencepiece_model


@pytest.mark.parametrize("size", [752, 784])
@pytest.mark.parametrize("write", [write_meta, write_llama2c, write_hf])
def test_a_given_tokenizer_of_another_size_is_refused(tmp_path, write, size):
    (tmp_path / "other.model").write_bytes(sentencepiece_model(size))
    source = write(tmp_path / "source")
    assert_refused(source, f"{size} tokens.*768", tokenizer=tmp_path / "other.model")


def test_llama_2s_tokenizer_is_not_code_llamas(tmp_path, data):
    write_meta(tmp_path, Spec(dim=32, n_layers=1, vocab_size=32016))
    shutil.copy(data / "llama2/tokenizer.model", tmp_path / "copy")
    (tmp_path / "copy").replace(tmp_path / "tokenizer.model")
    assert_refused(tmp_path, "32000 tokens.*32016")
    right = Overrides(tokenizer=data / "codellama-7b-meta/tokenizer.model")
    assert len(open_checkpoint(tmp_path, right).vocabulary) == 32016


@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_a_folders_own_tokenizer_may_leave_padding(tmp_path, family):
    source = write_hf(tmp_path / "source", FAMILIES[family], tokens=700)
    copy = Overrides(tokenizer=shutil.copytree(source, tmp_path / "copy"))
    for path in (source, exported(source, "f32.gguf", tmp_path)):
        assert len(open_checkpoint(path).vocabulary) == 700
        assert len(open_checkpoint(path, copy).vocabulary) == 700


def test_an_added_token_past_the_last_row_is_left_out(tmp_path):
    path = write_hf(tmp_path, tokenizer="gpt2") / "tokenizer.json"
    added = json.loads(path.read_text())["added_tokens"]
    edit_json(path, added_tokens=[*added, added[0] | {"id": 768, "content": "<pad>"}])
    assert len(open_checkpoint(tmp_path).vocabulary) == 768


def test_a_tokenizer_for_a_gguf_must_have_its_pieces(tmp_path):
    source = write_hf(tmp_path / "source", chat=True)
    model = exported(source, "f32.gguf", tmp_path)
    same = Overrides(tokenizer=exported(source, "f32.bin", tmp_path).with_name("tokenizer.bin"))
    assert open_checkpoint(model, same).vocabulary == open_checkpoint(model).vocabulary
    (tmp_path / "other.model").write_bytes(sentencepiece_model(768, seed=1))
    assert_refused(model, r"its token \d+ is", tokenizer=tmp_path / "other.model")


def test_stories_finds_its_tokenizer_and_refuses_llama_2s(data):
    model = data / "stories260K/stories260K.bin"
    assert open_checkpoint(model).tokenizer_path.name == "tok512.model"
    assert "tok512.model" in checkpoint_files(model)
    assert_refused(model, "32000 tokens.*512", tokenizer=data / "llama2/tokenizer.model")
