"""llama.cpp's own program loads our tokenizer.gguf and tokenizes as we do."""

import json
import re
import subprocess

import pytest

from llamake.tokenizer.codec import Tokenizer
from llamake.tokenizer.gguf import write_tokenizer_gguf
from llamake.tokenizer.prompts import chat_ids, prompt_ids
from llamake.tokenizer.reader import read_vocabulary
from tests.support.checkpoints import FAMILIES, write_meta
from tests.support.exports import exported
from tests.tokenizer.helpers import generated, vectors

TEXT = "Once upon a time,  a dog's 3333+777 café 🦙\n\n\tdef f():\n        return 你好  \r\n I'LL"


@pytest.fixture
def compare(program, tmp_path):
    def check(source, text):
        vocabulary = read_vocabulary(source)
        write_tokenizer_gguf(vocabulary, tmp_path / "tokenizer.gguf")
        command = [program("llama-tokenize"), "-m", tmp_path / "tokenizer.gguf", "--ids"]
        command += ["--stdin", "--no-escape", "--log-disable"]
        output = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
        assert json.loads(output.stdout) == prompt_ids(Tokenizer(vocabulary), text)

    return check


@pytest.mark.parametrize(
    ("kind", "marker"),
    [
        ("sentencepiece", ""),
        ("sentencepiece-json", "</s>"),
        ("gpt2", "<|im_end|>"),
        ("llama3", "<|im_end|>"),
        ("qwen2", "<|im_end|>"),
    ],
)
def test_generated_tokenizers(compare, tmp_path, kind, marker):
    compare(generated(tmp_path / "source", kind), TEXT + marker + TEXT)


@pytest.mark.parametrize("source", ["llama2", "codellama-7b-meta", "codellama-7b-hf", "llama3"])
def test_real_tokenizers(compare, data, source):
    published = " ".join(text for text, _ in vectors(data, "bpe"))
    compare(data / source, f"{TEXT} <PRE> a <SUF>b <MID><|eot_id|>{published}")


@pytest.mark.real
@pytest.mark.parametrize("variant", ["plain", "instruct"])
def test_smollm2(compare, smollm2, variant):
    compare(smollm2[variant], f"<|im_start|>user\n{TEXT}<|im_end|>\n{TEXT}")


@pytest.mark.parametrize(
    ("template", "tokenizer"),
    [("llama2", "sentencepiece"), ("mistral", "sentencepiece"), ("llama3", "tiktoken")],
)
def test_llama_cpp_renders_our_templates_as_we_do(program, tmp_path, template, tokenizer):
    source = write_meta(tmp_path / "source", FAMILIES["llama"], tokenizer=tokenizer)
    model = exported(source, "f32.gguf", tmp_path, chat=template, context_length=256)
    command = [program("llama-completion"), "-m", model, "--jinja", "-cnv", "-st", "-t", "1"]
    command += ["-sys", "Be brief.", "-p", "Hi", "-n", "1", "--verbose-prompt"]
    log = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True).stderr
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    ids = [int(token) for token in re.findall(rb"(\d+) -> '", log)]
    assert ids == chat_ids(Tokenizer(read_vocabulary(model)), messages)
