"""Correct exports pass under the default limits, whatever the model."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer

import llamake
from llamake.export.targets import EXPORTS
from llamake.runtime.core import Core
from tests.support.checkpoints import FAMILIES, hf_tensors, write_hf, write_llama2c, write_meta
from tests.support.spec import Spec

GGUFS = [name for name in EXPORTS if name.endswith(".gguf")]
HARD_CASES = {
    "near-flat logits": Spec(logit_std=0.02),
    "peaked logits": Spec(logit_std=12.0),
    "deep": Spec(dim=64, hidden_dim=128, n_layers=48),
    "context of 1": Spec(context_length=1),
    "context of 8": Spec(context_length=8),
    "rows that blocks do not divide": Spec(dim=48, hidden_dim=172),
    "narrow": Spec(dim=16, hidden_dim=32, n_heads=2, n_kv_heads=1, n_layers=1),
}


def assert_all_pass(gate, names=EXPORTS):
    failures = {name: gate.export(name).failures() for name in names}
    assert failures == {name: {} for name in names}


@pytest.mark.parametrize("family", FAMILIES)
def test_families(gate, tmp_path, family):
    source = write_hf(tmp_path, replace(FAMILIES[family], dtype="float32"), chat=True)
    assert_all_pass(gate(source), GGUFS if "qwen" in family else EXPORTS)


@pytest.mark.parametrize("case", HARD_CASES)
def test_hard_cases(gate, tmp_path, case):
    assert_all_pass(gate(write_hf(tmp_path, replace(HARD_CASES[case], dtype="float32"), chat=True)))


def test_a_model_as_transformers_initializes_it(gate, tmp_path):
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(write_hf(tmp_path))
    AutoModelForCausalLM.from_config(config, dtype=torch.float32).save_pretrained(tmp_path)
    assert_all_pass(gate(tmp_path))


@pytest.mark.parametrize("scale", [0.0, 1e-7, 1e-4])
def test_weights_below_the_range_of_float16(gate, tmp_path, scale):
    tensors = hf_tensors(Spec(dtype="float32"))
    tensors["model.layers.0.mlp.up_proj.weight"] *= scale
    assert_all_pass(gate(write_hf(tmp_path, tensors=tensors)))


def test_other_sources(gate, tmp_path):
    assert_all_pass(
        gate(write_meta(tmp_path / "a", Spec(tied=True), shards=2), named_instruct=True)
    )
    assert_all_pass(gate(write_meta(tmp_path / "b", tokenizer="tiktoken"), named_instruct=True))
    assert_all_pass(gate(write_llama2c(tmp_path / "c")), [*EXPORTS, "f32.v1.bin"])
    assert_all_pass(gate(write_hf(tmp_path / "d", tokenizer="sentencepiece-json", tokens=700)))


@pytest.mark.parametrize("tokenizer", ["tok512.bin", "tok512.model"])
def test_a_trained_model(gate, data, tokenizer):
    stories = data / "stories260K"
    trained = gate(stories / "stories260K.bin", tokenizer=stories / tokenizer)
    assert_all_pass(trained)
    (sample,) = trained.export("q8_0.bin").report()["samples"]
    expected = (stories / "expected_greedy_200.txt").read_text()
    assert len(sample["text"]) > 20
    assert expected.startswith(sample["prompt"] + sample["text"])


def test_an_added_token_past_the_last_row(gate, tmp_path):
    file = str(write_hf(tmp_path, tokenizer="gpt2") / "tokenizer.json")
    tokenizer = Tokenizer.from_file(file)
    tokenizer.add_tokens(["Mia"])  # the fixed passage spells it too
    tokenizer.save(file)
    assert tokenizer.encode("Mia").ids == [Spec.vocab_size]
    assert_all_pass(gate(tmp_path, {"prompts": ["Mia"]}), ["q8_0.gguf"])


@pytest.mark.parametrize(
    "files",
    [
        ["codellama-7b-hf/tokenizer.json", "codellama-7b-hf/tokenizer_config.json"],
        ["codellama-7b-meta/tokenizer.model", "codellama-34b-instruct-hf/tokenizer_config.json"],
    ],
)
def test_code_llamas_tokenizer_files(gate, data, tmp_path, files):
    write_hf(tmp_path, Spec(dim=32, vocab_size=32016, rope_theta=1e6), tokens=512)
    (tmp_path / "tokenizer.model").unlink()
    for file in files:
        shutil.copyfile(data / file, tmp_path / Path(file).name)
    assert_all_pass(gate(tmp_path, named_instruct=True), ["q8_0.gguf", "f32.bin"])


def test_any_prompt(gate, tmp_path):
    prompts = ["", " ", "<s></s>", "🙂" * 30, "far longer than the context " * 200]
    report = gate(write_hf(tmp_path), {"prompts": prompts}).export("f32.gguf").report()
    assert report["verdict"] == "pass", report["checks"]
    assert [sample["prompt"] for sample in report["samples"]] == prompts


def test_samples_go_through_the_chat_template(gate, tmp_path):
    source = write_hf(tmp_path, FAMILIES["qwen2"], chat=True)
    built = gate(source, {"prompts": ["Hi"], "max_tokens": 9}).export("f32.gguf")
    answer = llamake.load(built.file).chat([{"role": "user", "content": "Hi"}], 9, temperature=0)
    assert built.report()["samples"] == [{"prompt": "Hi", "text": "".join(answer)}]


def test_the_report_is_repeatable_json_without_paths(gate, tmp_path):
    built = gate(write_hf(tmp_path)).export("q8_0.gguf")
    report = built.report()
    assert report == built.report()
    assert str(tmp_path.parent) not in json.dumps(report, allow_nan=False)
    assert 0 < report["mean_kl"] < 0.01
    # Uniform rounding to steps of about 2.35 sigma / 127 gives 0.0053 sigma.
    assert report["error_by_layer"] == pytest.approx([0.0053, 0.0053], rel=0.05)


def test_a_file_larger_than_memory_gets_few_passes(gate, tmp_path, monkeypatch):
    built = gate(write_hf(tmp_path), {"prompts": ["a", "b", "c"]}).export("f32.gguf")
    passes, evaluate = [], Core.evaluate
    monkeypatch.setattr(Core, "evaluate", lambda *args: passes.append(args) or evaluate(*args))
    monkeypatch.setattr("llamake.verify.smoke.available_memory", lambda: built.file.stat().st_size)
    report = built.report()
    assert report["verdict"] == "pass"
    assert report["samples"][0]["text"]
    assert 3 <= len(passes) <= 4
