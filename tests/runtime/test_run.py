"""`llamake run`, with llama2.c's flags."""

import shutil
from dataclasses import replace

import pytest
from click.testing import CliRunner

import llamake
from llamake.cli.main import main
from llamake.runtime.model import Model
from llamake.tokenizer.gguf import write_tokenizer_gguf
from llamake.tokenizer.reader import read_vocabulary
from tests.support.checkpoints import FAMILIES, write_checklist, write_hf, write_meta
from tests.support.exports import exported


def run(*arguments, stdin=""):
    return CliRunner().invoke(main, ["run", *map(str, arguments)], stdin, catch_exceptions=False)


@pytest.fixture
def stories(data):
    return data / "stories260K/stories260K.bin"


@pytest.fixture
def prompts(monkeypatch):
    """The ids of each prompt that reaches the model."""
    seen = []
    tokens = Model.tokens

    def record(self, ids, *rest):
        seen.append(list(ids))
        return tokens(self, ids, *rest)

    monkeypatch.setattr(Model, "tokens", record)
    return seen


@pytest.fixture(scope="module")
def code_llama(data, tmp_path_factory):
    """Random weights with the real tokenizer, exported for llama2.c."""
    spec = replace(FAMILIES["codellama"], dim=64, n_layers=1, vocab_size=32016)
    folder = write_meta(tmp_path_factory.mktemp("meta"), spec)
    shutil.copyfile(data / "codellama-7b-meta/tokenizer.model", folder / "tokenizer.model")
    write_checklist(folder)
    return exported(folder, "q8_0.bin", tmp_path_factory.mktemp("out"))


def test_the_story_that_stock_run_prints(data, stories):
    result = run(stories, "-t", 0, "-n", 200)
    assert result.stdout == (data / "stories260K/expected_greedy_200.txt").read_text() + "\n"
    assert result.stderr.startswith("achieved tok/s: ")


@pytest.mark.parametrize(
    ("steps", "text"),
    [(2, "Once upon"), (3, "Once upon a"), (4, "Once upon a time"), (6, "Once upon a time, there")],
)
def test_steps_count_the_prompt_which_is_echoed(stories, steps, text):
    result = run(stories, "--temperature", 0, "--steps", steps, "--prompt", "Once upon a")
    assert result.stdout == text + "\n"


def test_a_story_ends_where_the_next_would_begin(stories):
    assert run(stories, "-t", 0, "-n", 0).stdout.count("Once upon a time") == 1


def test_seeds_and_values_out_of_range_mean_what_they_do_in_stock(stories):
    def story(*arguments):
        return run(stories, "-n", 60, *arguments).stdout

    assert story("-s", 1) == story("-s", 1, "-t", 1, "-p", 7) != story("-s", 2)
    assert story("-t", -1) == story("-t", 0)


def test_the_tokenizer_beside_the_model_then_the_one_here(data, stories, tmp_path, monkeypatch):
    (tmp_path / "modèle 1").mkdir()
    model = shutil.copy(stories, tmp_path / "modèle 1")
    monkeypatch.chdir(tmp_path)
    assert "no tokenizer" in run(model).stderr
    shutil.copyfile(data / "stories260K/tok512.bin", "tokenizer.bin")
    assert run(model, "-t", 0, "-n", 4).stdout == "Once upon a time\n"

    shutil.copyfile(data / "llama2/tokenizer.model", "modèle 1/tokenizer.model")
    result = run(model)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "32000" in result.stderr
    assert "512" in result.stderr
    assert run(model, "-z", "tokenizer.bin", "-n", 4).exit_code == 0


def test_a_prompt_longer_than_the_context_prints_nothing(stories):
    result = run(stories, "-i", "x " * 600)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "context holds 512" in result.stderr


def test_a_code_llama_bin_infills(code_llama, prompts):
    result = run(code_llama, "-m", "infill", "-i", "a", "--suffix", "b", "-t", 0, "-n", 9)
    assert prompts == [[1, 32007, 263, 32008, 29890, 32009]]
    middle = "".join(llamake.load(code_llama).infill("a", "b", max_tokens=4, temperature=0))
    assert result.stdout == f"a{middle}b\n"


def test_a_code_llama_bin_chats(code_llama, prompts):
    result = run(code_llama, "-m", "chat", "-y", "Be brief.", "-i", "Hi", "-n", 40, stdin="More\n")
    encode = llamake.load(code_llama).tokenizer.encode
    assert prompts == [[1, *encode("[INST] <<SYS>>\nBe brief.\n<</SYS>>\n\nHi [/INST]")]]
    assert result.stdout.startswith("Assistant: ")
    assert "using its family's, llama2" in result.stderr
    assert "Stopped at the token limit" in result.stderr


def test_chat_keeps_the_history_and_ends_with_its_input(tmp_path, prompts):
    """The template reaches a .bin through the tokenizer.gguf beside it, as in results/."""
    spec = replace(FAMILIES["llama"], context_length=2048)
    source = write_hf(tmp_path / "source", spec, tokenizer="gpt2", chat=True)
    model = exported(source, "f32.bin", tmp_path)
    write_tokenizer_gguf(read_vocabulary(source), tmp_path / "tokenizer.gguf")
    result = run(model, "-m", "chat", "-t", 0, stdin="one é\r\n\ntwo<|im_end|>")
    assert result.exit_code == 0
    assert result.stdout.count("Assistant: ") == 2
    first, second = map(llamake.load(model).tokenizer.decode, prompts)
    assert first == "<|im_start|>user\none é<|im_end|>\n<|im_start|>assistant\n"
    assert second.startswith(first)
    assert second.endswith("user\ntwo<|im_end|><|im_end|>\n<|im_start|>assistant\n")
    assert prompts[1].count(767) == 3


def test_a_models_control_codes_do_not_reach_the_terminal(stories, monkeypatch):
    byte_pieces = [3 + byte for byte in "a\x1b[2J\a\t🦙".encode()]
    monkeypatch.setattr(Model, "tokens", lambda *_: iter(byte_pieces))
    assert run(stories).stdout == "a[2J\t🦙\n"
