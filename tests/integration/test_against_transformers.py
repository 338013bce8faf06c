"""Source, export, llamake.load: the logits must be those of transformers."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType, quants
from hypothesis import given, settings
from hypothesis import strategies as st

import llamake
from tests.support.checkpoints import FAMILIES, hf_tensors, write_hf, write_llama2c, write_meta
from tests.support.exports import exported
from tests.support.peers import mean_kl, transformers_logits
from tests.support.spec import LINEAR_SCALING, LLAMA3_SCALING, Spec

IDS = np.random.default_rng(0).integers(0, 400, 70).tolist()
TOLERANCE = 1e-3
FIT_BIN = ["llama", "codellama", "linear", "llama3", "mistral"]


def load(source, name, folder, **overrides):
    tokenizer = source if name.endswith(".bin") and (source / "tokenizer.json").exists() else None
    return llamake.load(exported(source, name, folder, **overrides), tokenizer, threads=1)


def both_ways(model):
    """Logits from one batch, and from a pass for each token."""
    batch = model.logits(IDS)
    model.core.truncate(0)
    return batch, np.concatenate([model.core.forward([token]) for token in IDS])


def assert_matches(model, hf_folder):
    expected = transformers_logits(hf_folder, IDS)
    for logits in both_ways(model):
        assert np.abs(logits - expected).max() < TOLERANCE


@pytest.mark.parametrize(
    ("family", "name"),
    [(family, "f32.gguf") for family in FAMILIES] + [(family, "f32.bin") for family in FIT_BIN],
)
def test_float32(family_folder, tmp_path, family, name):
    assert_matches(load(family_folder(family), name, tmp_path), family_folder(family))


@pytest.mark.parametrize("precision", ["f16", "bf16", "q8_0", "q4_0"])
@pytest.mark.parametrize("family", FAMILIES)
def test_other_precisions_against_weights_that_gguf_rounded(tmp_path, family, precision):
    spec = replace(FAMILIES[family], dtype="float32")
    kind = GGMLQuantizationType[precision.upper()]
    rounded = {
        name: torch.from_numpy(quants.dequantize(quants.quantize(weights.numpy(), kind), kind))
        for name, weights in hf_tensors(spec).items()
        if weights.ndim == 2
    }
    twin = write_hf(tmp_path / "rounded", spec, tensors=hf_tensors(spec) | rounded)
    expected = transformers_logits(twin, IDS)
    model = load(write_hf(tmp_path / "source", spec), f"{precision}.gguf", tmp_path)
    for logits in both_ways(model):
        assert mean_kl(expected, logits) < 1e-3


@pytest.mark.parametrize("family", FIT_BIN)
def test_llama2c_q8_0(family_folder, tmp_path, family):
    expected = transformers_logits(family_folder(family), IDS)
    for logits in both_ways(load(family_folder(family), "q8_0.bin", tmp_path)):
        assert mean_kl(expected, logits) < 3e-3


@pytest.mark.parametrize("name", ["f32.gguf", "f32.bin", "f32.v1.bin"])
@pytest.mark.parametrize(
    "write",
    [
        pytest.param(lambda f, s: write_hf(f, s, shards=3), id="safetensors shards"),
        pytest.param(lambda f, s: write_hf(f, s, shards=2, pickled=True), id="pickled shards"),
        pytest.param(lambda f, s: write_meta(f, s), id="meta"),
        pytest.param(lambda f, s: write_meta(f, s, shards=2), id="meta shards"),
        pytest.param(
            lambda f, s: write_meta(f, s, shards=2, embedding_axis=0), id="llama 3 shards"
        ),
    ],
)
def test_theta_survives_every_source_and_export(tmp_path, write, name):
    spec = Spec(rope_theta=1e6)
    model = load(write(tmp_path / "source", spec), name, tmp_path)
    assert_matches(model, write_hf(tmp_path / "twin", spec))


@pytest.mark.parametrize("compiled", [False, True])
def test_llama2c_training_checkpoint(tmp_path, compiled):
    source = write_llama2c(tmp_path / "source", compiled=compiled)
    assert_matches(load(source, "f32.bin", tmp_path), write_hf(tmp_path / "twin", Spec(tied=True)))


@pytest.mark.parametrize("family", ["codellama", "linear", "llama3", "mistral"])
def test_a_bin_file_as_a_source_loses_nothing(tmp_path, family):
    source = write_hf(tmp_path / "source", FAMILIES[family], tokenizer="sentencepiece")
    assert_matches(
        load(exported(source, "f32.bin", tmp_path / "bin"), "f32.gguf", tmp_path), source
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_a_folder_that_transformers_saved(family_folder, tmp_path, family):
    """Version 5 keeps theta and the scaling under rope_parameters alone."""
    from transformers import AutoModelForCausalLM

    source = write_hf(tmp_path / "source", FAMILIES[family])
    AutoModelForCausalLM.from_pretrained(family_folder(family)).save_pretrained(source)
    assert "rope_theta" not in json.loads((source / "config.json").read_text())
    assert_matches(load(source, "f32.gguf", tmp_path), family_folder(family))


def test_meta_scaled_rope_takes_its_factor_from_the_width(tmp_path):
    scaling = LLAMA3_SCALING | {"factor": 32.0, "original_max_position_embeddings": 8192}
    spec = Spec(dim=2048, n_heads=32, n_layers=1, rope_theta=5e5, context_length=131072)
    params = {"use_scaled_rope": True}
    source = write_meta(tmp_path / "source", spec, tokenizer="tiktoken", params=params)
    twin = write_hf(tmp_path / "twin", replace(spec, rope_scaling=scaling))
    assert_matches(load(source, "f32.gguf", tmp_path), twin)


@pytest.mark.parametrize("family", ["linear", "llama3"])
def test_scaling_given_by_the_user(family_folder, tmp_path, family):
    spec = FAMILIES[family]
    source = write_meta(tmp_path / "source", spec)
    model = load(source, "f32.gguf", tmp_path, rope_scaling=spec.rope_scaling)
    assert_matches(model, family_folder(family))


@pytest.mark.parametrize(
    "mistake",
    [
        {"rope_theta": 1e5},
        {"norm_eps": 1e-6},
        {"rope_scaling": LINEAR_SCALING},
        {"rope_scaling": LLAMA3_SCALING},
        {"family": "mistral", "sliding_window": len(IDS) - 1},
    ],
    ids=str,
)
def test_these_models_show_a_wrong_constant(family_folder, tmp_path, mistake):
    wrong = transformers_logits(write_hf(tmp_path, Spec(**mistake)), IDS)
    assert np.abs(wrong - transformers_logits(family_folder("llama"), IDS)).max() > 10 * TOLERANCE


@pytest.mark.parametrize(
    "spec",
    [
        Spec(rope_theta=1e6, rope_scaling=LLAMA3_SCALING, context_length=2500),
        Spec("mistral", sliding_window=1000, context_length=2500),
    ],
    ids=["scaled", "window"],
)
def test_a_long_context_on_several_threads(tmp_path, spec):
    source = write_hf(tmp_path / "source", spec)
    ids = np.random.default_rng(0).integers(0, spec.vocab_size, spec.context_length).tolist()
    logits = llamake.load(exported(source, "f32.gguf", tmp_path), threads=3).logits(ids)
    assert np.abs(logits - transformers_logits(source, ids)).max() < TOLERANCE


@st.composite
def specs(draw):
    family = draw(st.sampled_from(["llama", "mistral", "qwen2", "qwen3"]))
    n_kv_heads = draw(st.integers(1, 3))
    n_heads = n_kv_heads * draw(st.integers(1, 7))
    return Spec(
        family,
        dim=n_heads * 2 * draw(st.integers(1, 12)),
        hidden_dim=draw(st.integers(1, 200)),
        n_layers=draw(st.integers(1, 3)),
        n_heads=n_heads,
        n_kv_heads=n_kv_heads,
        head_size=draw(st.sampled_from([None, 6, 24, 80, 128, 256])),
        vocab_size=draw(st.integers(500, 570)),
        context_length=len(IDS),
        sliding_window=draw(st.integers(2, 80)) if family == "mistral" else None,
        tied=draw(st.booleans()),
        dtype=draw(st.sampled_from(["float32", "float16", "bfloat16"])),
    )


@settings(max_examples=25)
@given(specs())
def test_any_shape(tmp_path_factory, spec):
    folder = tmp_path_factory.mktemp("shape")
    source = write_hf(folder / "source", spec, tokens=500)
    assert_matches(load(source, "f32.gguf", folder), source)
