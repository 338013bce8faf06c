"""The Python interface, against transformers' own generation."""

import json
import shutil
import subprocess
import sys
from itertools import zip_longest

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import llamake
from llamake.tokenizer.prompts import chat_ids
from tests.support.checkpoints import FAMILIES, Spec, write_hf
from tests.support.exports import exported

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_hf(tmp_path_factory.mktemp("source"), FAMILIES["qwen2"], chat=True)


@pytest.fixture(scope="module")
def model(source, tmp_path_factory):
    return llamake.load(str(exported(source, "f32.gguf", tmp_path_factory.mktemp("out"))))


def greedy(source, ids, count):
    reference = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    output = reference.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
    return output[0, len(ids) :].tolist()


def test_generate_and_chat_yield_what_transformers_generates(source, model):
    tokenizer = AutoTokenizer.from_pretrained(source)
    expected = tokenizer.decode(greedy(source, tokenizer("the dog")["input_ids"], 20))
    assert "".join(model.generate("the dog", max_tokens=20, temperature=0)) == expected
    ids = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True)["input_ids"]
    expected = tokenizer.decode(greedy(source, ids, 20))
    assert "".join(model.chat(HELLO, max_tokens=20, temperature=0)) == expected


def test_new_text_keeps_the_space_that_joins_it_to_the_prompt(data):
    model = llamake.load(data / "stories260K/stories260K.bin")
    assert "".join(model.generate("Once upon a", max_tokens=1, temperature=0)) == " time"
    assert "".join(model.generate("", max_tokens=2, temperature=0)) == "Once upon"


def test_logits_do_not_depend_on_earlier_calls(model):
    ids = model.tokenizer.encode("the old dog")
    first = model.logits(ids)
    list(model.generate("a red box", max_tokens=5))
    assert first.shape == (len(ids), 768)
    assert first.dtype == "float32"
    assert (model.logits(ids) == first).all()
    assert model.logits([]).shape == (0, 768)


@pytest.mark.parametrize("name", ["f32.gguf", "q8_0.gguf"])
def test_a_stop_token_from_generation_config_ends_the_text(source, model, tmp_path, name):
    free = llamake.load(exported(source, name, tmp_path / "free"))
    list(free.generate("the dog", max_tokens=9, temperature=0, speculate=False))
    ids = free.core.tokens[len(model.tokenizer.encode("the dog")) :]
    folder = shutil.copytree(source, tmp_path / "source")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [767, ids[5]]}))
    stopping = llamake.load(exported(folder, name, tmp_path / "stopping"))
    text = "".join(stopping.generate("the dog", max_tokens=9, temperature=0))
    assert text == model.tokenizer.decode(ids[: ids.index(ids[5])])


def test_a_second_turn_runs_only_its_own_tokens(model, monkeypatch):
    history = [{"role": "user", "content": "Once upon a time " * 10}]
    first_prompt = chat_ids(model.tokenizer, history)
    answer = "".join(model.chat(history, max_tokens=4, temperature=0))
    history += [{"role": "assistant", "content": answer}, *HELLO]
    positions = []
    run_batch = model.core._run_batch

    def record(ids, position, logits):
        positions.append(position)
        run_batch(ids, position, logits)

    monkeypatch.setattr(model.core, "_run_batch", record)
    reused = "".join(model.chat(history, max_tokens=8, temperature=0))
    assert min(positions) >= len(first_prompt) - 1
    model.core.truncate(0)
    assert "".join(model.chat(history, max_tokens=8, temperature=0)) == reused


def test_interleaved_iterators_do_not_disturb_each_other(model):
    def both():
        return [model.generate(prompt, max_tokens=12, seed=7) for prompt in ("a dog", "the river")]

    alone = ["".join(texts) for texts in both()]
    in_turns = zip(*zip_longest(*both(), fillvalue=""), strict=True)
    assert ["".join(texts) for texts in in_turns] == alone
    assert "".join(model.generate("a dog", max_tokens=12, seed=8)) != alone[0]


def test_a_prompt_longer_than_the_context_fails_at_the_call(model):
    with pytest.raises(llamake.LlamakeError, match=r"300 tokens.*holds 256"):
        model.generate("1" * 300)
    assert len(list(model.generate("1" * 256, max_tokens=None, temperature=0))) <= 1


@pytest.mark.parametrize("name", ["f32.gguf", "f32.bin"])
def test_an_added_token_past_the_last_row_never_reaches_the_core(tmp_path, name):
    folder = write_hf(tmp_path / "source", Spec(), tokenizer="sentencepiece-json")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    tokenizer.save_pretrained(folder)
    assert tokenizer.pad_token_id == 768
    model = llamake.load(exported(folder, name, tmp_path / "out"))
    list(model.generate("a<pad>", max_tokens=1))
    assert max(model.core.tokens) < 768
    assert model.tokenizer.decode(model.core.tokens[1:]) == "a<pad>"


def test_chat_without_a_template_says_which_it_assumes(tmp_path):
    model = llamake.load(exported(write_hf(tmp_path / "source"), "f32.gguf", tmp_path))
    with pytest.warns(UserWarning, match="llama2"):
        list(model.chat(HELLO, max_tokens=1))
    assert model.tokenizer.decode(model.core.tokens) == "[INST] Hello [/INST]"


def test_running_imports_no_torch(source, tmp_path):
    script = (
        f"import sys, llamake; list(llamake.load(sys.argv[1]).chat({HELLO}));"
        "sys.exit(bool({'torch', 'transformers'} & set(sys.modules)))"
    )
    subprocess.run(
        [sys.executable, "-c", script, exported(source, "f32.gguf", tmp_path)], check=True
    )
