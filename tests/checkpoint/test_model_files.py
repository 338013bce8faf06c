"""GGUF and llama2.c weight files, which the runtime opens too, and failed downloads of any file."""

import os
import shutil
import struct

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamake.checkpoint.files import checkpoint_files
from llamake.checkpoint.model import Overrides
from llamake.checkpoint.reader import open_checkpoint
from llamake.checkpoint.source_file import SourceFile
from llamake.checkpoint.tensor import Grouped
from llamake.gguf_file import read_gguf
from tests.checkpoint.helpers import assert_refused
from tests.support.checkpoints import FAMILIES, write_hf, write_llama2c, write_meta
from tests.support.exports import exported
from tests.support.peers import LlamaCpp
from tests.support.spec import Spec


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_hf(tmp_path_factory.mktemp("source"))


def rewrite_gguf(path, values):
    """Sets metadata, through the gguf package."""
    reader = gguf.GGUFReader(path)
    writer = gguf.GGUFWriter(path.with_suffix(".edited"), "llama")
    for key, field in reader.fields.items():
        if not key.startswith("GGUF."):
            writer.add_key_value(key, field.contents(), field.types[0])
    for key, value in values.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.path


def test_the_parser_agrees_with_the_gguf_package(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "file", "llama")
    writer.add_custom_alignment(256)
    for kind in writer._simple_value_packing:
        writer.add_key_value(f"one.{kind.name}", 1, kind)
        writer.add_key_value(f"many.{kind.name}", [0, 1, 1], gguf.GGUFValueType.ARRAY, kind)
    writer.add_array("words", ["", "żółw", "a\0b"])
    writer.add_tensor("a", np.ones((2, 3), np.float32))
    writer.add_tensor("b", np.ones(5, np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    ours, theirs = read_gguf(writer.path), gguf.GGUFReader(writer.path)
    fields = {key: f.contents() for key, f in theirs.fields.items() if not key.startswith("GGUF.")}
    np.testing.assert_equal(ours.metadata, fields)
    assert [(t.shape, t.ggml_type, t.offset) for t in ours.tensors.values()] == [
        (t.data.shape, t.tensor_type, t.data_offset) for t in theirs.tensors
    ]


def test_every_type_in_a_file_that_llama_cpp_quantized_is_decoded(tmp_path, program):
    source = write_hf(tmp_path / "source", Spec(dim=256, hidden_dim=256))
    wide, mixed = exported(source, "f32.gguf", tmp_path), tmp_path / "mixed"
    LlamaCpp(program).run("quantize", wide, mixed, "Q4_0")
    original, quantized = open_checkpoint(wide), open_checkpoint(mixed)
    assert {tensor.dtype for tensor in quantized.tensors.values()} == {"f32", "q4_0", "q6_k"}
    for name, tensor in quantized.tensors.items():
        expected = original.tensors[name].read()
        np.testing.assert_allclose(tensor.rows(3, 9), expected[3:9], atol=abs(expected).max() / 7)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"general.architecture": "gemma"}, "gemma"),
        ({"llama.expert_count": 8}, "expert_count"),
        ({"llama.rope.scaling.type": "yarn"}, "yarn"),
        ({"llama.rope.dimension_count": 8}, "dimension_count"),
        ({"llama.attention.head_count_kv": [2, 2]}, "head_count_kv"),
        ({"llama.attention.sliding_window": [2, 2]}, "sliding_window"),
        ({"split.count": 3}, "llama-gguf-split"),
        ({"split.count": [1, 2]}, "split.count"),
        ({"llama.block_count": 3}, "blk.2.attn_norm"),
    ],
)
def test_gguf_refusals_name_their_cause(tmp_path, source, values, named):
    assert_refused(rewrite_gguf(exported(source, "f32.gguf", tmp_path), values), named)


@pytest.mark.parametrize("key", ["llama.rope.scale_linear", "llama.rope.scaling.factor"])
def test_a_factor_with_no_type_is_linear_as_in_llama_cpp(tmp_path, source, key):
    path = rewrite_gguf(exported(source, "f32.gguf", tmp_path), {key: 4.0})
    assert open_checkpoint(path).architecture.rope_linear_factor == 4


@pytest.mark.parametrize("name", ["q8_0.gguf", "f32.bin", "f32.v1.bin", "q8_0.bin"])
def test_a_truncated_file_names_both_sizes(tmp_path, source, name):
    path = exported(source, name, tmp_path)
    size = path.stat().st_size
    os.truncate(path, size - 100)
    assert_refused(path, f"{size} bytes, but the file has {size - 100}")


@pytest.mark.parametrize("name", ["f16.gguf", "f32.bin", "q8_0.bin"])
def test_formats_are_told_by_content_and_roles_by_nothing(tmp_path, source, name):
    path = exported(source, name, tmp_path)
    expected, roles = open_checkpoint(path).architecture, set(checkpoint_files(path))
    for misleading in ("0123abcd", "model.pt", "other.gguf"):
        path = path.rename(tmp_path / misleading)
        assert open_checkpoint(path).architecture == expected
        assert set(checkpoint_files(path)) == roles


@pytest.mark.parametrize("dim", [640, 896, 1152, 1408])
def test_a_width_that_starts_like_a_pickle(tmp_path, dim):
    source = write_hf(tmp_path / "source", Spec(dim=dim, n_layers=1))
    assert open_checkpoint(exported(source, "f32.bin", tmp_path)).architecture.dim == dim


def test_a_tensor_past_4_gib(tmp_path):
    dim, vocab, path = 1024, 600_000, tmp_path / "sparse.bin"
    size = 256 + 4 * (3 * dim + 2 * vocab * dim + 7 * dim * dim)
    with path.open("wb") as file:
        file.write(struct.pack("<I8i", 0x616B3432, 1, dim, dim, 1, 8, 8, vocab, 64))
        file.seek(size - 4)
        file.write(struct.pack("<f", 7))
    output = open_checkpoint(path).tensors["output.weight"]
    assert output.end > 1 << 32
    assert output.rows(vocab - 1, vocab)[0, -1] == 7


@given(st.sampled_from([1, 4, 64]), st.integers(0, 16), st.integers(0, 20))
def test_stock_groups_that_span_rows(tmp_path_factory, group, start, stop):
    rng = np.random.default_rng(0)
    values, scales = rng.integers(-127, 128, (16, 172), np.int8), rng.random(16 * 172 // group, "f")
    path = tmp_path_factory.mktemp("groups") / "file"
    path.write_bytes(b"x" + values.tobytes() + scales.tobytes())
    expected = (values.reshape(-1, group) * scales[:, None]).reshape(16, 172)
    tensor = Grouped(SourceFile(path), 1, (16, 172), group)
    np.testing.assert_array_equal(tensor.rows(start, stop), expected[start:stop])


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (b"version https://git-lfs.github.com/spec/v1\nsize 1\n", "Git LFS pointer.*git lfs pull"),
        (b"<!doctype html><html>Expired", "web page"),
        (b'\n<?xml version="1.0"?><Error>AccessDenied', "web page"),
        (b"", "empty"),
    ],
)
@pytest.mark.parametrize(
    ("write", "name"),
    [
        (write_hf, "config.json"),
        (write_hf, "model.safetensors"),
        (lambda folder: write_hf(folder, shards=2), "model.safetensors.index.json"),
        (lambda folder: write_hf(folder, pickled=True), "pytorch_model.bin"),
        (write_meta, "params.json"),
        (write_meta, "consolidated.00.pth"),
        (write_meta, "tokenizer.model"),
        (write_llama2c, "ckpt.pt"),
    ],
)
def test_failed_downloads_are_explained(tmp_path, write, name, content, advice):
    path = write(tmp_path)
    (tmp_path / name).write_bytes(content)
    assert_refused(path, f"{name}.*{advice}")


def test_a_real_lfs_pointer_as_weights(tmp_path, data):
    shutil.copy(data / "bad-inputs/lfs-pointer-tokenizer.model", tmp_path / "model.gguf")
    assert_refused(tmp_path / "model.gguf", "git lfs pull")


def test_what_is_no_model_at_all(tmp_path, source):
    assert_refused(tmp_path / "absent", "does not exist")
    assert_refused(tmp_path, "neither config.json")
    assert_refused(source / "tokenizer.model", "not a model")
    assert_refused(exported(source, "f32.bin", tmp_path).with_name("tokenizer.bin"), "not a model")
    os.mkfifo(tmp_path / "pipe")
    assert_refused(tmp_path / "pipe", "not a regular file")
    (tmp_path / "adapter_config.json").write_text("{}")
    assert_refused(tmp_path, "LoRA adapter")


def test_a_rope_override_replaces_a_files_own(tmp_path):
    source = write_hf(tmp_path / "source", FAMILIES["llama3"])
    for name in ("f32.gguf", "f32.bin"):
        overrides = Overrides(rope_scaling={"rope_type": "linear", "factor": 2})
        a = open_checkpoint(exported(source, name, tmp_path), overrides).architecture
        assert (a.rope_linear_factor, a.rope_divisors) == (2, None)
