"""Hugging Face folders: what a config means, and what is refused."""

import json
import shutil
import struct
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from llamake.checkpoint.files import checkpoint_files, wanted_files
from llamake.checkpoint.huggingface import read_architecture
from llamake.checkpoint.model import Overrides
from llamake.checkpoint.reader import open_checkpoint
from llamake.errors import LlamakeError
from tests.checkpoint.helpers import ABSENT, assert_refused, assert_same_tensors, edit_json
from tests.support.checkpoints import FAMILIES, hf_tensors, write_hf
from tests.support.spec import EMBEDDING, LINEAR_SCALING, LLAMA3_SCALING, OUTPUT, Spec

INDEX = "model.safetensors.index.json"


@pytest.fixture
def folder(tmp_path):
    return write_hf(tmp_path / "model")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return open_checkpoint(write_hf(tmp_path_factory.mktemp("plain")))


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("pickled", [False, True])
def test_every_container_gives_the_same_tensors(tmp_path, plain, shards, pickled):
    assert_same_tensors(open_checkpoint(write_hf(tmp_path, shards=shards, pickled=pickled)), plain)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("codellama-7b-hf/config.json", (32, 32, 32016, 16384, 1e-5, 1e6)),
        ("codellama-34b-instruct-hf/config.json", (48, 8, 32000, 16384, 1e-5, 1e6)),
        ("llama1-hf/config-7b.json", (32, 32, 32000, 2048, 1e-6, 1e4)),
        ("llama2/config-70b-chat.json", (80, 8, 32000, 2048, 1e-5, 1e4)),
    ],
)
def test_real_configs(tmp_path, data, config, expected):
    shutil.copy(data / config, tmp_path / "config.json")
    a = read_architecture(tmp_path)
    found = (a.n_layers, a.n_kv_heads, a.vocab_size, a.context_length, a.norm_eps, a.rope_theta)
    assert found == expected


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        (
            "llama",
            {"rope_theta": ABSENT, "rms_norm_eps": ABSENT, "max_position_embeddings": ABSENT},
        ),
        ("llama", {"rope_theta": ABSENT, "rope_parameters": {"rope_theta": 5e5}}),
        ("llama", {"rope_parameters": {"rope_theta": 5e5, **LLAMA3_SCALING}}),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 3.0}, "rope_theta": 1e6}),
        ("llama", {"rope_scaling": {**LLAMA3_SCALING, "original_max_position_embeddings": 200}}),
        ("llama", {"rope_scaling": LLAMA3_SCALING, "original_max_position_embeddings": 100}),
        ("llama", {"rope_scaling": LINEAR_SCALING, "rope_parameters": {"rope_theta": 1e4}}),
        ("mistral", {"sliding_window": ABSENT, "max_position_embeddings": ABSENT}),
        ("mistral", {"sliding_window": None}),
        ("qwen2", {"sliding_window": 8, "use_sliding_window": False}),
        ("qwen2", {"sliding_window": 8, "use_sliding_window": True, "max_window_layers": 0}),
        ("qwen3", {"head_dim": ABSENT, "max_position_embeddings": ABSENT}),
    ],
)
def test_a_config_means_what_it_means_to_transformers(tmp_path, family, changes):
    from transformers import AutoConfig
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

    (tmp_path / "config.json").write_text(json.dumps(FAMILIES[family].hf_config()))
    edit_json(tmp_path / "config.json", **changes)
    ours, theirs = read_architecture(tmp_path), AutoConfig.from_pretrained(tmp_path)
    frequencies = LlamaRotaryEmbedding(theirs).inv_freq.tolist()
    assert ours.rope_frequencies().tolist() == pytest.approx(frequencies, rel=2e-6, abs=0)
    assert ours.norm_eps == theirs.rms_norm_eps
    assert ours.context_length == theirs.max_position_embeddings
    assert ours.sliding_window == getattr(theirs, "sliding_window", None)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "gemma"}, "gemma"),
        ({"model_type": "mixtral"}, "mixtral"),
        ({"model_type": ABSENT}, "model_type"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"architectures": ["LlavaLlamaForCausalLM"]}, "LlavaLlamaForCausalLM"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"attention_bias": True}, "attention_bias"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4}}, "yarn"),
        ({"rope_scaling": {"factor": 4}}, "rope_type"),
        ({"rope_scaling": {"type": "linear"}}, "factor"),
        ({"quantization_config": {"quant_method": "awq"}}, "AWQ"),
        ({"quantization": {"bits": 4}}, "already quantized"),
        ({"model_type": "qwen3", "architectures": None, "use_sliding_window": True,
          "max_window_layers": 1}, "max_window_layers"),
        ({"model_type": "mistral", "architectures": None,
          "layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ({"num_key_value_heads": 3}, "8 heads cannot share 3"),
        ({"num_hidden_layers": 10**9}, "n_layers"),
        ({"num_hidden_layers": 3}, "lacks.*model.layers.2.input_layernorm"),
        ({"num_hidden_layers": 1}, "holds.*model.layers.1"),
        ({"vocab_size": 769}, r"embed_tokens.*\(768, 128\).*\(769, 128\)"),
        ({"hidden_size": ABSENT}, "hidden_size"),
        ({"hidden_size": 128.5}, "hidden_size"),
        ({"rope_theta": "big"}, "rope_theta"),
        ({"rope_theta": None}, "rope_theta"),
        ({"rope_scaling": {"type": "linear", "factor": 1e-30}}, "absurd"),
        ({"rope_theta": float("nan")}, "rope_theta"),
        ({"tie_word_embeddings": "no"}, "tie_word_embeddings"),
    ],
)  # fmt: skip
def test_refusals_name_their_cause(folder, changes, named):
    edit_json(folder / "config.json", **changes)
    assert_refused(folder, named)


def test_gptq_is_refused_before_any_weights_are_looked_for(tmp_path, data):
    shutil.copy(data / "bad-inputs/gptq-codellama-34b-config.json", tmp_path / "config.json")
    assert_refused(tmp_path, "already quantized, with GPTQ")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, plain, encoding):
    write_hf(tmp_path, shards=2, config={"hidden_size": 128.0, "vocab_size": -1, "head_dim": None})
    for name in ("config.json", INDEX):
        text = (tmp_path / name).read_text()
        (tmp_path / name).write_text(text, encoding=encoding, newline="\r\n")
    assert open_checkpoint(tmp_path).architecture == plain.architecture


def test_an_override_amends_or_replaces_the_scaling(tmp_path):
    def divisors(recorded, override):
        write_hf(tmp_path, Spec(rope_scaling=recorded))
        return read_architecture(tmp_path, Overrides(rope_scaling=override)).rope_divisors

    assert divisors(LLAMA3_SCALING, {"factor": 2}) == divisors(LLAMA3_SCALING | {"factor": 2}, None)
    assert divisors({"type": "yarn", "factor": 4}, {"rope_type": "none"}) is None
    assert_refused(tmp_path, "factr.*factor", rope_scaling={"type": "linear", "factr": 2})
    assert_refused(write_hf(tmp_path), "rope_type", rope_scaling={"factor": 2})


@pytest.mark.parametrize(
    ("config_ties", "stored", "tied"),
    [
        (True, "embedding", True),
        (True, "output", True),
        (True, "equal", True),
        (True, "different", False),  # as in transformers
        (False, "equal", True),  # as in export.py
    ],
)
def test_tying(tmp_path, config_ties, stored, tied):
    tensors = hf_tensors(Spec(tied=True))
    if stored != "embedding":
        tensors[OUTPUT] = tensors.pop(EMBEDDING) if stored == "output" else tensors[EMBEDDING] + 0
    if stored == "different":
        tensors[OUTPUT][-1, -1] += 1
    checkpoint = open_checkpoint(write_hf(tmp_path, Spec(tied=config_ties), tensors=tensors))
    assert (
        checkpoint.architecture.tied_output == tied == ("output.weight" not in checkpoint.tensors)
    )


def test_missing_surplus_and_quantized_tensors_are_named(tmp_path):
    tensors = hf_tensors()
    for name in (OUTPUT, "model.layers.1.mlp.up_proj.weight"):
        rest = {key: tensor for key, tensor in tensors.items() if key != name}
        assert_refused(write_hf(tmp_path, tensors=rest), f"lacks the tensor {name}")
    bias = {"model.layers.0.self_attn.o_proj.bias": torch.zeros(128)}
    assert_refused(write_hf(tmp_path, tensors=tensors | bias), "o_proj.bias")
    narrow = {OUTPUT: tensors[OUTPUT].to(torch.float8_e4m3fn)}
    assert_refused(write_hf(tmp_path, tensors=tensors | narrow), f"{OUTPUT} is stored as F8_E4M3")


def test_old_rope_buffers_and_a_missing_prefix_are_understood(tmp_path, plain):
    tensors = {name.removeprefix("model."): tensor for name, tensor in hf_tensors().items()}
    tensors["layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(8)
    assert_same_tensors(open_checkpoint(write_hf(tmp_path, tensors=tensors)), plain)


def test_a_missing_shard_is_named(tmp_path):
    (write_hf(tmp_path, shards=3) / "model-00002-of-00003.safetensors").unlink()
    assert_refused(tmp_path, "lacks the shard model-00002-of-00003")
    with pytest.raises(LlamakeError, match="lacks the shard model-00002-of-00003"):
        checkpoint_files(tmp_path)


def test_leftovers_of_other_downloads_are_not_read(tmp_path, plain):
    write_hf(tmp_path, Spec(seed=1), shards=3)
    write_hf(tmp_path, Spec(seed=2), shards=2, pickled=True)
    write_hf(tmp_path, shards=2)
    first, second = (tmp_path / f"model-0000{n}-of-00002.safetensors" for n in (1, 2))
    stale = {name: tensor + 1 for name, tensor in load_file(first).items()}
    save_file({name: t.clone() for name, t in load_file(second).items()} | stale, second)
    assert_same_tensors(open_checkpoint(tmp_path), plain)
    weights = [name for name in checkpoint_files(tmp_path) if "model-" in name or "index" in name]
    assert weights == [first.name, second.name, INDEX]


def test_an_index_whose_shards_were_not_downloaded_is_passed_over(tmp_path, plain):
    for shard in write_hf(tmp_path, shards=2).glob("*.safetensors"):
        shard.unlink()
    assert_same_tensors(open_checkpoint(write_hf(tmp_path, shards=2, pickled=True)), plain)


@pytest.mark.parametrize("name", ["../x", "/x", "a/../../x", "..", "..\\x", "", 7, "a\0b"])
def test_an_index_cannot_name_a_file_elsewhere(tmp_path, name):
    folder = write_hf(tmp_path / "model", shards=2)
    shutil.copy(folder / "model-00001-of-00002.safetensors", tmp_path / "x")
    edit_json(folder / INDEX, weight_map={OUTPUT: name})
    assert_refused(folder, "not a file in its own folder")
    with pytest.raises(LlamakeError, match="not a file in its own folder"):
        checkpoint_files(folder)


def test_a_header_that_claims_terabytes_is_refused(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(struct.pack("<Q", 1 << 42) + b"{}")
    assert_refused(folder, "calls for 4398046511112 bytes, but the file has 10")
    entry = {"dtype": "F32", "shape": [1 << 20, 1 << 20], "data_offsets": [0, 1 << 42]}
    header = json.dumps({OUTPUT: entry}).encode()
    weights.write_bytes(struct.pack("<Q", len(header)) + header)
    assert_refused(folder, "calls for 43980465")


def test_a_truncated_file_names_both_sizes(folder):
    weights = folder / "model.safetensors"
    content = weights.read_bytes()
    weights.write_bytes(content[:-1])
    assert_refused(folder, f"{len(content)} bytes, but the file has {len(content) - 1}")


def test_only_what_is_read_is_wanted_from_a_listing():
    wanted = ["config.json", "model-00001-of-00001.safetensors", INDEX, "tokenizer.json"]
    others = ["README.md", "pytorch_model.bin", "training_args.bin", "vocab.json", "merges.txt"]
    others += ["original/params.json", "onnx/config.json", "params.json", "consolidated.00.pth"]
    assert wanted_files(others + wanted) == wanted


def test_safetensors_need_no_torch_and_listing_files_no_numpy(folder):
    script = f"""
import sys, pathlib
from llamake.checkpoint.files import checkpoint_files
assert checkpoint_files(pathlib.Path({str(folder)!r})) and "numpy" not in sys.modules
from llamake.checkpoint.reader import open_checkpoint
assert open_checkpoint(pathlib.Path({str(folder)!r})).vocabulary and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "shard", ["pytorch_model-00001-of-00002", "model_00001-of-00002", "model.safetensors-1-of-2"]
)
def test_shards_under_other_names_are_wanted(shard):
    names = [INDEX, f"{shard}.safetensors", "consolidated.safetensors", "pytorch_model.bin"]
    assert wanted_files(names) == sorted(names[:2])
