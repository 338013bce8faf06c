"""The real SmolLM2-135M checkpoints, against transformers and llama.cpp."""

import json
import shutil
from functools import cache

import numpy as np
import pytest

import llamake
from llamake.checkpoint.reader import open_checkpoint
from llamake.tokenizer.prompts import chat_ids
from llamake.verify.probes import TOKENIZER_PROBES
from llamake.verify.reference import write_reference
from llamake.verify.settings import SmokeSettings
from llamake.verify.smoke import smoke_test
from tests.support.exports import exported
from tests.support.peers import mean_kl, transformers_logits

pytestmark = pytest.mark.real

VARIANTS = ["plain", "instruct"]
TEXT = """A lighthouse keeper's day began before dawn. He trimmed the wicks, wound the clockwork
that turned the lens, and wrote the weather in a log. Supplies came by boat once a month, if the
sea allowed it, and in 1896 a storm kept the boat away for eleven weeks.

def moving_average(values, width):
    total = sum(values[:width])
    for index in range(width, len(values)):
        yield total / width
        total += values[index] - values[index - width]

Electricity changed the work, and automation ended it. Most towers are now visited twice a year by
an engineer, who checks the batteries and cleans the solar panels. Ships find their position by
satellite, yet many captains still look for the light, because it needs no receiver and cannot be
jammed. Each station has its own rhythm of flashes, which is printed on the chart beside its name.

Question: why does a Fresnel lens weigh less than an ordinary one of the same size?
Answer: it keeps only the curved surface, cut into rings, and leaves out the glass behind it.
"""
CONVERSATION = [
    {"role": "user", "content": "My name is Ada. What is the capital of France?"},
    {"role": "assistant", "content": "The capital of France is Paris."},
    {"role": "user", "content": "  And of Japan? 日本 🙂\n"},
]


@pytest.fixture(scope="module")
def model_file(smollm2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("smollm2")
    yield cache(lambda variant, name: exported(smollm2[variant], name, folder / variant))
    shutil.rmtree(folder)


def hf_tokenizer(folder):
    """tokenizer.json as it stands, which is also what llama.cpp follows.

    AutoTokenizer in transformers 5 gives these models GPT-2's splitting in place of the file's.
    The two differ where spaces come before a digit.
    """
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(folder)


@pytest.mark.parametrize("variant", VARIANTS)
def test_float32_logits(smollm2, model_file, variant):
    model = llamake.load(model_file(variant, "f32.gguf"))
    ids = model.tokenizer.encode(TEXT)
    expected = transformers_logits(smollm2[variant], ids)
    assert np.abs(model.logits(ids) - expected).max() < 1e-3
    model.core.truncate(len(ids) - 8)
    steps = np.concatenate([model.core.forward([token]) for token in ids[-8:]])
    assert np.abs(steps - expected[-8:]).max() < 1e-3


@pytest.mark.parametrize("variant", VARIANTS)
def test_q8_0_has_half_of_llama_cpps_kl(smollm2, model_file, llama_cpp, variant):
    path = model_file(variant, "q8_0.gguf")
    # From 32 tokens up, a build with BLAS leaves its Q8_0 kernels and multiplies in float32.
    ids, theirs = llama_cpp.logits(path, TEXT, "--ubatch-size", 16)
    expected = transformers_logits(smollm2[variant], ids)
    model = llamake.load(path)
    batch = model.logits(ids)
    model.core.truncate(0)
    steps = np.concatenate([model.core.forward([token]) for token in ids])
    for ours in (batch, steps):
        assert mean_kl(expected, ours) <= mean_kl(expected, theirs) / 2


@pytest.mark.parametrize("variant", VARIANTS)
def test_token_ids(smollm2, model_file, llama_cpp, variant):
    path, source = model_file(variant, "q8_0.gguf"), hf_tokenizer(smollm2[variant])
    tokenizer = llamake.load(path).tokenizer
    texts = [TEXT, *TOKENIZER_PROBES, "<|im_start|>user\nHi<|im_end|>", "a<repo_name>b"]
    for text in texts:
        assert tokenizer.encode(text) == source.encode(text, add_special_tokens=False)
        assert tokenizer.decode(tokenizer.encode(text)) == text
    everything = "".join(texts)
    listed = llama_cpp.run("tokenize", "-m", path, "--ids", "--no-escape", "-p", everything)
    assert json.loads(listed) == tokenizer.encode(everything)


@pytest.mark.parametrize("system", [[], [{"role": "system", "content": "Be brief."}]])
@pytest.mark.parametrize("turns", [1, 3])
def test_chat_ids(smollm2, model_file, system, turns):
    messages, source = system + CONVERSATION[:turns], hf_tokenizer(smollm2["instruct"])
    expected = source.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    tokenizer = llamake.load(model_file("instruct", "q8_0.gguf")).tokenizer
    assert chat_ids(tokenizer, messages) == expected


def test_a_conversation(model_file):
    model = llamake.load(model_file("instruct", "q8_0.gguf"))
    messages = []
    script = {
        "What is the capital of France?": "Paris",
        "Which river flows through that city?": "Seine",
    }
    for question, word in script.items():
        messages.append({"role": "user", "content": question})
        answer = "".join(model.chat(messages, max_tokens=64, temperature=0))
        assert word in answer
        assert "<|" not in answer
        messages.append({"role": "assistant", "content": answer})


def test_llama_cpp_continues_as_we_do(model_file, llama_cpp):
    path, prompt = model_file("plain", "f32.gguf"), "def sort(arr):"
    ours = "".join(llamake.load(path).generate(prompt, max_tokens=32, temperature=0))
    assert llama_cpp.continuation(path, prompt, 32) == ours


@pytest.fixture(scope="module")
def reference(smollm2, tmp_path_factory):
    path = tmp_path_factory.mktemp("reference") / "reference"
    write_reference(open_checkpoint(smollm2["instruct"]), SmokeSettings().prompts, path, 2)
    return path


@pytest.mark.parametrize("precision", ["f32", "f16", "bf16", "q8_0", "q4_0"])
def test_every_precision_passes_the_default_limits(smollm2, model_file, reference, precision):
    source, name = open_checkpoint(smollm2["instruct"]), f"{precision}.gguf"
    report = smoke_test(source, name, model_file("instruct", name), reference, SmokeSettings(), 2)
    assert report["verdict"] == "pass", report["checks"]
    assert ("own weights" in str(report["checks"])) == (precision == "q4_0")
    assert len(report["samples"][0]["text"].split()) > 5
