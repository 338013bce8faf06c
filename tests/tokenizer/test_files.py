"""Reading folders and files, writing ours, and refusing what cannot be carried."""

import hashlib
import json
import random
import shutil
import struct

import gguf
import pytest
from click.testing import CliRunner

from llamake.cli.main import main
from llamake.errors import LlamakeError
from llamake.gguf_file import read_gguf
from llamake.gguf_header import HeaderWriter
from llamake.tokenizer.codec import Tokenizer
from llamake.tokenizer.gguf import add_vocabulary, vocabulary_from_metadata
from llamake.tokenizer.reader import read_vocabulary
from tests.support.vocabularies import sentencepiece_model, tiktoken_model
from tests.tokenizer.helpers import built_forms, edit_json, generated


def run_tokenizer(*arguments):
    return CliRunner().invoke(main, ["tokenizer", *map(str, arguments)])


def in_model_file(vocabulary, rows, path):
    writer = HeaderWriter("llama")
    add_vocabulary(writer, vocabulary, rows)
    path.write_bytes(writer.to_bytes())
    return path


@pytest.mark.parametrize(
    ("source", "sha256"),
    [  # of what llama2.c's tokenizer.py writes
        (
            "llama2/tokenizer.model",
            "50a52ef822ee9e83de5ce9d0be0a025a773d019437f58b5ff9dcafb063ece361",
        ),
        (
            "codellama-7b-meta/tokenizer.model",
            "fd51e4d0d67a49de240a1582f4f9a18a3dd5f574c9a912798101a2482c5df288",
        ),
        (
            "stories260K/tok512.model",
            "037cb335abb25d1fa9e8ecae30ed2a3a8ace9302862ebcdc05d51a6bbb10c312",
        ),
    ],
)
def test_tokenizer_bin_equals_stock(data, tmp_path, source, sha256):
    shutil.copyfile(data / source, tmp_path / "my é.model")
    assert run_tokenizer("--tokenizer-model", tmp_path / "my é.model").exit_code == 0
    assert hashlib.sha256((tmp_path / "my é.bin").read_bytes()).hexdigest() == sha256


def test_a_hugging_face_folder_with_both_files_gives_the_stock_bin(data, tmp_path):
    for source in ("codellama-7b-hf/tokenizer.json", "codellama-7b-meta/tokenizer.model"):
        shutil.copy(data / source, tmp_path)
    shutil.copy(data / "codellama-7b-hf/tokenizer_config.json", tmp_path)
    (tmp_path / "chat_template.jinja").write_text("{{ messages }}")
    run_tokenizer("-t", tmp_path, "-o", tmp_path / "folder.bin")
    run_tokenizer("-t", tmp_path / "tokenizer.model")
    assert (tmp_path / "folder.bin").read_bytes() == (tmp_path / "tokenizer.bin").read_bytes()


def test_a_trailer_leaves_the_stock_layout_alone(tmp_path):
    pieces = built_forms(generated(tmp_path, "sentencepiece-json"), tmp_path)["bin"].pieces
    with (tmp_path / "built.bin").open("rb") as file:
        (longest,) = struct.unpack("I", file.read(4))
        entries = [file.read(struct.unpack("fI", file.read(8))[1]) for _ in pieces]
    assert entries[:4] == [b"<unk>", b"\n<s>\n", b"\n</s>\n", b"<0x00>"]
    assert entries[3:] == [piece.replace("▁", " ").encode() for piece in pieces[3:]]
    assert longest == max(map(len, entries))


def test_the_command_keeps_the_source_and_leaves_nothing_on_failure(tmp_path):
    folder = generated(tmp_path, "gpt2")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    source = folder / "tokenizer.json"
    assert "is the source itself" in run_tokenizer("-t", source, "-o", source).output
    assert "byte-level" in run_tokenizer("-t", source).output
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert run_tokenizer("-t", folder, "-o", folder / "out.gguf").exit_code == 0
    field = gguf.GGUFReader(folder / "out.gguf").fields["tokenizer.ggml.tokens"]
    ids = json.loads(source.read_bytes())["model"]["vocab"]
    assert field.contents()[: len(ids)] == sorted(ids, key=ids.get)


def test_every_stop_token_is_kept(tmp_path):
    folder = generated(tmp_path, "gpt2")
    edit_json(folder / "config.json", {"eos_token_id": 7})
    assert read_vocabulary(folder).stop_ids == {7, 597, 599}
    edit_json(folder / "generation_config.json", {"eos_token_id": [598, 5, 9, 128009]})
    for vocabulary in built_forms(folder, tmp_path).values():
        assert vocabulary.stop_ids == {5, 9, 597, 598, 599}


def test_added_tokens_past_the_last_row_become_text(tmp_path):
    vocabulary = read_vocabulary(generated(tmp_path, "gpt2"))
    assert vocabulary.required_rows == 598  # BOS cannot be left out
    for cut in (
        vocabulary.limited_to(598),
        read_vocabulary(in_model_file(vocabulary, 598, tmp_path / "model")),
    ):
        tokenizer = Tokenizer(cut)
        ids = tokenizer.encode("a<|im_end|><|endoftext|>")
        assert max(ids) == ids[-1] == 597
        assert tokenizer.decode(ids) == "a<|im_end|><|endoftext|>"
    with pytest.raises(LlamakeError, match=r"600 pieces.* 590 embedding rows"):
        vocabulary.limited_to(590)


@pytest.mark.parametrize("kind", ["qwen2", "sentencepiece"])
def test_padding_rows_are_tokens_to_llama_cpp_and_nothing_to_us(tmp_path, kind):
    vocabulary = read_vocabulary(generated(tmp_path, kind))
    path = in_model_file(vocabulary, 640, tmp_path / "model")
    assert len(read_gguf(path).metadata["tokenizer.ggml.tokens"]) == 640
    assert read_vocabulary(path) == vocabulary
    assert Tokenizer(vocabulary).decode([639]) == ""


def test_where_a_folder_keeps_its_template(tmp_path):
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    folder = generated(tmp_path, "gpt2", named)
    assert read_vocabulary(folder).chat_template == "plain"
    (folder / "chat_template.jinja").write_text("file")
    assert read_vocabulary(folder).chat_template == "file"


def test_llama2_keeps_its_tokenizer_one_folder_up(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model(600))
    (tmp_path / "7B").mkdir()
    with pytest.raises(LlamakeError, match="holds neither"):
        read_vocabulary(tmp_path / "7B")
    (tmp_path / "7B/params.json").write_text("{}")
    assert len(read_vocabulary(tmp_path / "7B")) == 600


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(tmp_path, encoding):
    folder = generated(tmp_path, "qwen2", "{{ messages }}")
    expected = read_vocabulary(folder)
    for path in folder.iterdir():
        path.write_text(path.read_text(), encoding, newline="\r\n")
    assert read_vocabulary(folder) == expected


def test_an_id_that_is_no_whole_number_is_named_with_its_file(tmp_path):
    edit_json(generated(tmp_path, "gpt2") / "added_tokens.json", {"<pad>": float("inf")})
    with pytest.raises(LlamakeError, match=r"added_tokens\.json: .*'<pad>' is inf"):
        read_vocabulary(tmp_path)


def set_regex(document):
    document["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = r"\w+"


@pytest.mark.parametrize(
    ("change", "feature"),
    [
        (set_regex, r"unknown pre-tokenizer regex \(\\w\+\)"),
        ({"normalizer": {"type": "Lowercase"}}, "normalizer 'Lowercase'"),
        (
            {"normalizer": None, "pre_tokenizer": {"type": "Whitespace"}},
            "pre-tokenizer 'Whitespace'",
        ),
        ({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True}}, "add_prefix_space"),
        ({"post_processor": {"type": "BertProcessing"}}, "BertProcessing"),
        ({"model": {"type": "Unigram"}}, "Unigram"),
        (lambda document: document["model"].update(dropout=0.1), "dropout"),
        (lambda document: document["model"]["vocab"].update(gap=9999), "gaps"),
        (lambda document: document["model"]["merges"].append(["x" * 50, "y"]), "not a piece"),
        (lambda document: document["added_tokens"][-1].update(id=10**9), "id 1000000000"),
    ],
)
def test_unsupported_features_are_refused_by_name(tmp_path, change, feature):
    edit_json(generated(tmp_path, "qwen2") / "tokenizer.json", change)
    with pytest.raises(LlamakeError, match=rf"tokenizer\.json: .*{feature}"):
        read_vocabulary(tmp_path)


def test_an_unknown_gguf_pre_tokenizer_is_refused(tmp_path):
    built_forms(generated(tmp_path, "gpt2"), tmp_path)
    metadata = read_gguf(tmp_path / "built.gguf").metadata | {"tokenizer.ggml.pre": "falcon"}
    with pytest.raises(LlamakeError, match="pre-tokenizer 'falcon'"):
        vocabulary_from_metadata(metadata)


@pytest.mark.parametrize("name", ["tokenizer.model", "tokenizer.json", "tokenizer_config.json"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:9e55\n", "git lfs pull"),
        (b"<!doctype html><p>Expired", "web page"),
        (b"", "empty"),
    ],
)
def test_failed_downloads_are_named(tmp_path, name, content, cause):
    (generated(tmp_path, "gpt2") / name).write_bytes(content)
    with pytest.raises(LlamakeError, match=f"{name}.*{cause}"):
        read_vocabulary(tmp_path)


@pytest.mark.parametrize(
    "name", ["built.bin", "built.gguf", "tokenizer.json", "spm.model", "tiktoken.model"]
)
def test_a_damaged_file_works_or_gives_a_clear_error(tmp_path, name):
    built_forms(generated(tmp_path, "sentencepiece-json"), tmp_path)
    (tmp_path / "spm.model").write_bytes(sentencepiece_model(600))
    (tmp_path / "tiktoken.model").write_bytes(tiktoken_model(600))
    path = tmp_path / name
    content = path.read_bytes()
    rng = random.Random(0)
    refused = 0
    for _ in range(150):
        at = rng.choice([rng.randrange(len(content)), rng.randrange(400), -rng.randrange(2, 400)])
        rest = rng.choice([b"", content[at + 1 :], content[at + 1 :]])
        path.write_bytes(content[:at] + rng.randbytes(1) + rest)
        try:
            tokenizer = Tokenizer(read_vocabulary(path))
            tokenizer.decode([*tokenizer.encode("the dog 🦙</s>"), *range(len(tokenizer))])
        except LlamakeError:
            refused += 1
    assert refused > 30
