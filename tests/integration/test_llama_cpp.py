"""llama.cpp runs our files as we do, and we run the files that it writes."""

from dataclasses import replace

import numpy as np
import pytest

import llamake
from llamake.errors import LlamakeError
from llamake.tokenizer.prompts import prompt_ids
from tests.support.checkpoints import FAMILIES, write_hf, write_meta
from tests.support.exports import exported
from tests.support.peers import FLOAT32_CACHE, mean_kl
from tests.support.spec import Spec

PROMPT = "Once upon a time, there was a little girl who lived near the river with her old dog."
TEXT = f'{PROMPT} She said: "3333+777 isn\'t 4111,  naïve one."'

# llama.cpp rounds activations to the weights' type, or to 8 bits.
MAX_KL = {"f32": 1e-8, "f16": 1e-4, "bf16": 1e-3, "q8_0": 5e-3, "q4_0": 5e-3}
SPECS = FAMILIES | {
    # llama.cpp applies no window to this architecture, so the two agree only inside it.
    "mistral": Spec("mistral", sliding_window=128),
    "ragged": Spec(hidden_dim=172),
}


def assert_same_predictions(llama_cpp, path, max_kl):
    ids, theirs = llama_cpp.logits(path, TEXT, *FLOAT32_CACHE)
    model = llamake.load(path, threads=1)
    assert prompt_ids(model.tokenizer, TEXT) == ids
    assert mean_kl(model.logits(ids), theirs) < max_kl


def assert_same_continuation(llama_cpp, path):
    ours = "".join(llamake.load(path, threads=1).generate(PROMPT, max_tokens=20, temperature=0))
    assert len(ours) > 10
    assert llama_cpp.continuation(path, PROMPT, 20) == ours


@pytest.mark.parametrize("precision", MAX_KL)
@pytest.mark.parametrize("family", SPECS)
def test_same_predictions(llama_cpp, tmp_path, family, precision):
    path = exported(write_hf(tmp_path / "source", SPECS[family]), f"{precision}.gguf", tmp_path)
    assert_same_predictions(llama_cpp, path, MAX_KL[precision])


@pytest.mark.parametrize("family", SPECS)
def test_same_continuation(llama_cpp, tmp_path, family):
    source = write_hf(tmp_path / "source", SPECS[family])
    assert_same_continuation(llama_cpp, exported(source, "f32.gguf", tmp_path))


def test_llama_cpp_ignores_a_sliding_window(llama_cpp, family_folder, tmp_path):
    path = exported(family_folder("mistral"), "f32.gguf", tmp_path)
    ids, theirs = llama_cpp.logits(path, TEXT, *FLOAT32_CACHE)
    ours, window = llamake.load(path, threads=1).logits(ids), FAMILIES["mistral"].sliding_window
    assert mean_kl(ours[:window], theirs[:window]) < MAX_KL["f32"]
    assert mean_kl(ours[window:], theirs[window:]) > 0.1


@pytest.mark.parametrize("tokenizer", ["sentencepiece", "tiktoken"])
def test_meta_source(llama_cpp, tmp_path, tokenizer):
    source = write_meta(tmp_path / "source", shards=2, tokenizer=tokenizer)
    assert_same_predictions(llama_cpp, exported(source, "f32.gguf", tmp_path), MAX_KL["f32"])


@pytest.mark.parametrize("tokenizer", ["sentencepiece", "sentencepiece-json", "gpt2", "qwen2"])
def test_padded_embedding(llama_cpp, tmp_path, tokenizer):
    source = write_hf(tmp_path / "source", tokenizer=tokenizer, tokens=700)
    assert_same_predictions(llama_cpp, exported(source, "f32.gguf", tmp_path), MAX_KL["f32"])


def quantized_by_llama_cpp(llama_cpp, folder, family, kind):
    """Rows of 256 make it choose its K-quants, even for the output of a Q4_0 file."""
    spec = replace(FAMILIES[family], dim=256, hidden_dim=512)
    ours = exported(write_hf(folder / "source", spec), "f32.gguf", folder)
    llama_cpp.run("quantize", ours, folder / "theirs.gguf", kind, 1)
    return folder / "theirs.gguf"


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q4_0"])
@pytest.mark.parametrize("family", ["llama3", "qwen2", "qwen3"])
def test_files_that_llama_cpp_quantized(llama_cpp, tmp_path, family, kind):
    theirs = quantized_by_llama_cpp(llama_cpp, tmp_path, family, kind)
    assert_same_predictions(llama_cpp, theirs, MAX_KL[kind.lower()])


def test_a_type_without_a_kernel_is_refused_by_name(llama_cpp, tmp_path):
    with pytest.raises(LlamakeError, match="Q4_K"):
        llamake.load(quantized_by_llama_cpp(llama_cpp, tmp_path, "llama", "Q4_K_M"))


def test_a_trained_model_that_llama_cpp_converted(llama_cpp, data, tmp_path):
    stories, theirs = data / "stories260K", tmp_path / "theirs.gguf"
    llama_cpp.run(
        "convert-llama2c-to-ggml",
        *("--copy-vocab-from-model", stories / "tok512.bin"),
        *("--llama2c-model", stories / "stories260K.bin"),
        *("--llama2c-output-model", theirs),
    )
    ours = exported(stories / "stories260K.bin", "f32.gguf", tmp_path)
    ids = list(range(260, 324))
    logits = [llamake.load(path, threads=1).logits(ids) for path in (ours, theirs)]
    assert np.array_equal(*logits)
    for path in (ours, theirs):
        assert_same_continuation(llama_cpp, path)
