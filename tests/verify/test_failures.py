"""Each kind of bad export fails, and the check that fails says what is wrong."""

import json
from dataclasses import replace

import numpy as np
import pytest
from gguf import GGUFReader

from llamake.checkpoint.reader import open_checkpoint
from llamake.checkpoint.tensor import Interleaved
from llamake.errors import LlamakeError
from llamake.export.targets import EXPORTS
from llamake.runtime.core import Core
from llamake.verify.smoke import require_pass
from tests.support.checkpoints import FAMILIES, hf_tensors, write_hf
from tests.support.spec import Spec
from tests.support.vocabularies import write_tokenizer

DOWN = "blk.1.ffn_down.weight"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_hf(tmp_path_factory.mktemp("source"), Spec(dtype="float32"))


def with_constants(checkpoint, **constants):
    return replace(checkpoint, architecture=replace(checkpoint.architecture, **constants))


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("rope_theta", 1e6),
        ("rope_theta", 10001.0),
        ("norm_eps", 1e-6),
        ("rope_linear_factor", 2.0),
        ("rope_divisors", (1.0,) * 7 + (8.0,)),
        ("sliding_window", 200),
        ("context_length", 128),
    ],
)
def test_a_wrong_constant(gate, source, name, key, value):
    built = gate(source)
    failures = built.export(name, with_constants(built.source, **{key: value})).failures()
    assert failures["constants"].startswith(f"{key} is ")
    assert "tensors" not in failures


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("kind", ["q", "k"])
def test_swapped_row_order(gate, source, name, kind):
    built = gate(source)
    tensors = {
        key: Interleaved(tensor, 16) if f"attn_{kind}." in key else tensor
        for key, tensor in built.source.tensors.items()
    }
    failures = built.export(name, replace(built.source, tensors=tensors)).failures()
    assert f"blk.0.attn_{kind}.weight" in failures["tensors"]
    assert "max_kl" in failures["prefill"]
    assert "max_kl" in failures["token by token"]


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("tensor", [DOWN, "token_embd.weight", "output_norm.weight"])
def test_one_damaged_byte(gate, source, name, tensor):
    built = gate(source).export(name)
    stored = open_checkpoint(built.file).tensors[tensor]
    last_weight = getattr(stored, "scales_offset", stored.end) - 1
    np.memmap(built.file, mode="r+")[last_weight] ^= 0x04
    assert f"{tensor} (1)" in built.failures()["tensors"]


@pytest.mark.parametrize("name", EXPORTS)
def test_bytes_that_are_not_numbers(gate, source, name):
    built = gate(source).export(name)
    stored = open_checkpoint(built.file).tensors[DOWN]
    np.memmap(built.file, mode="r+")[stored.offset : stored.end] = 0xFF
    assert DOWN in built.failures()["tensors"]
    json.dumps(built.report(), allow_nan=False)


@pytest.mark.parametrize("name", ["q8_0.gguf", "f32.bin"])
def test_a_truncated_file(gate, source, name):
    built = gate(source).export(name)
    built.file.write_bytes(built.file.read_bytes()[:-100])
    failures = built.failures()
    assert list(failures) == ["file"]
    assert str(built.folder) not in failures["file"]


def test_a_coarser_type_than_the_name_says(gate, source):
    built = gate(source).export("q4_0.gguf")
    built.name = "q8_0.gguf"
    assert "stored as q4_0" in built.failures()["layout"]


@pytest.mark.parametrize("change", [{"n_layers": 1}, {"n_layers": 3}, {"vocab_size": 800}])
def test_another_shape(gate, source, tmp_path, change):
    other = open_checkpoint(write_hf(tmp_path, Spec(**change)))
    assert {"constants", "layout"} <= gate(source).export("f32.gguf", other).failures().keys()


def test_an_output_matrix_that_was_dropped(gate, source, tmp_path):
    tied = open_checkpoint(write_hf(tmp_path, Spec(dtype="float32", tied=True)))
    assert "output.weight" in gate(source).export("q4_0.gguf", tied).failures()["tensors"]


@pytest.mark.parametrize("kind", ["sentencepiece", "gpt2"])
def test_another_tokenizer_of_the_same_size(gate, tmp_path, kind):
    built = gate(write_hf(tmp_path / "source", tokenizer=kind))
    other = write_hf(tmp_path / "other", tokenizer=kind)
    write_tokenizer(other, kind, Spec.vocab_size, seed=1)
    failures = built.export("q8_0.gguf", open_checkpoint(other)).failures()
    assert list(failures) == ["vocabulary", "token ids"]
    assert "pieces[" in failures["vocabulary"]


def test_a_wrong_stop_token(gate, source):
    built = gate(source).export("f32.gguf")
    GGUFReader(built.file, "r+").fields["tokenizer.ggml.eos_token_id"].parts[-1][0] = 7
    assert built.failures() == {"vocabulary": "eos_id is 7 in the file but 2 in the source"}


def test_a_lost_chat_template(gate, source, tmp_path):
    built = gate(write_hf(tmp_path, Spec(dtype="float32"), chat=True))
    failures = built.export("f32.gguf", open_checkpoint(source)).failures()
    assert "chat_template" in failures["vocabulary"]


def test_a_template_that_cannot_render(gate, tmp_path):
    write_hf(tmp_path, FAMILIES["qwen2"])
    write_tokenizer(tmp_path, "qwen2", Spec.vocab_size, "{{ raise_exception('no') }}")
    assert "chat: none" in gate(tmp_path).export("f32.gguf").failures()["generation"]


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("logit_std", [0.02, 2.0, 12.0])
def test_a_core_that_ignores_theta(gate, tmp_path, monkeypatch, name, logit_std):
    """The file is right, so only the logits can tell, and no second opinion may excuse them."""
    built = gate(write_hf(tmp_path, Spec(rope_theta=1e6, logit_std=logit_std))).export(name)

    def wrong_core(stored, threads):
        return Core(with_constants(stored, rope_theta=1e4), threads)

    monkeypatch.setattr("llamake.verify.smoke.Core", wrong_core)
    failures = built.failures()
    assert "prefill" in failures
    assert failures.keys() <= {"prefill", "token by token"}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_core_that_is_wrong_only_for_single_tokens(gate, source, monkeypatch, name):
    class Forgetful(Core):
        def evaluate(self, tokens, n_logits=1):
            return super().evaluate(tokens[-1:] if n_logits == 1 else tokens, n_logits)

    monkeypatch.setattr("llamake.verify.smoke.Core", Forgetful)
    built = gate(source, {"max_tokens": 1}).export(name)
    assert list(built.failures()) == ["token by token"]


@pytest.mark.parametrize(("key", "value"), [("max_kl", 0.0), ("max_kl", 0.01), ("min_top1", 0.99)])
def test_a_limit_from_the_config_is_final(gate, source, key, value):
    built = gate(source, {"limits": {"q4_0": {key: value}}})
    assert f"smoke.limits {key} is {value:g}" in built.export("q4_0.gguf").failures()["prefill"]
    assert not built.export("q8_0.gguf").failures()


def test_the_reported_figures_pass_as_limits(gate, source):
    report = gate(source).export("q4_0.gguf").report()
    limits = {"q4_0": {"max_kl": report["mean_kl"], "min_top1": report["top1"]}}
    assert not gate(source, {"limits": limits}).export("q4_0.gguf").failures()


def test_the_error_names_each_failed_check(gate, source):
    built = gate(source)
    require_pass(built.export("f32.gguf").report(), "model.f32.gguf")
    report = built.export("f32.gguf", with_constants(built.source, rope_theta=1e6)).report()
    with pytest.raises(LlamakeError, match=r"(?s)model.f32.gguf.*constants: rope_theta.*prefill: "):
        require_pass(report, "model.f32.gguf")


def test_a_source_with_a_nan_gets_no_reference(gate, tmp_path):
    tensors = hf_tensors()
    tensors["model.layers.1.mlp.down_proj.weight"][3, 5] = float("nan")
    with pytest.raises(LlamakeError, match=f"{DOWN} holds a NaN"):
        gate(write_hf(tmp_path, tensors=tensors))
