"""GGUF exports, read by the gguf package."""

import shutil
from dataclasses import replace

import gguf
import numpy as np
import pytest
from safetensors.torch import load_file

from llamake.checkpoint.model import Overrides
from llamake.checkpoint.reader import open_checkpoint
from llamake.export.targets import EXPORTS, GGUF_PRECISIONS
from llamake.export.writer import export, exported_architecture, exported_dtype, plan_export
from llamake.gguf_header import HeaderWriter
from tests.support.checkpoints import FAMILIES, hf_tensors, write_hf, write_meta
from tests.support.spec import Spec


def assert_tensors_are_the_librarys(file, tensors, architecture, precision):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.family.upper()], 99)
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
    stored.pop("rope_freqs.weight", None)
    assert len(stored) == len(tensors)
    for name, tensor in tensors.items():
        values = tensor.float().numpy()
        if architecture.family == "llama" and ("q_proj" in name or "k_proj" in name):
            halves = values.reshape(-1, 2, architecture.head_size // 2, architecture.dim)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        ragged = precision[0] == "q" and values.shape[-1] % 32
        kind = "f32" if values.ndim == 1 else "f16" if ragged else precision
        found = stored[names.get_name(name, try_suffixes=(".weight", ".bias"))]
        assert found.tensor_type.name == kind.upper()
        assert tuple(found.shape[::-1]) == values.shape
        assert found.data.tobytes() == gguf.quantize(values, found.tensor_type).tobytes(), name


@pytest.mark.parametrize("precision", GGUF_PRECISIONS)
@pytest.mark.parametrize(
    "spec",
    [
        FAMILIES["llama3"],
        replace(FAMILIES["qwen2"], dtype="float16"),
        replace(FAMILIES["qwen3"], dtype="float32", hidden_dim=172),
    ],
    ids=lambda spec: spec.family,
)
def test_tensor_bytes_equal_the_librarys(tmp_path, spec, precision):
    source, out = open_checkpoint(write_hf(tmp_path / "source", spec)), tmp_path / "out"
    notes = export(source, f"{precision}.gguf", out, 2).notes
    assert_tensors_are_the_librarys(out, hf_tensors(spec), source.architecture, precision)
    assert any("172" in note for note in notes) == (spec.hidden_dim == 172 and precision[0] == "q")


@pytest.mark.real
def test_smollm2s_tensor_bytes_equal_the_librarys(tmp_path, smollm2):
    source = open_checkpoint(smollm2["instruct"])
    export(source, "q8_0.gguf", tmp_path / "out", 2)
    tensors = load_file(smollm2["instruct"] / "model.safetensors")
    assert_tensors_are_the_librarys(tmp_path / "out", tensors, source.architecture, "q8_0")


@pytest.mark.parametrize("family", FAMILIES)
def test_an_export_reads_back_as_promised(tmp_path, family):
    source, out = open_checkpoint(write_hf(tmp_path / "source", FAMILIES[family])), tmp_path / "out"
    for name in EXPORTS[: len(GGUF_PRECISIONS)] if family.startswith("qwen") else EXPORTS:
        assert (
            export(source, name, out, 2).size
            == out.stat().st_size
            == plan_export(source, name).size
        )
        stored = open_checkpoint(out)
        assert stored.architecture == exported_architecture(source, name)
        dtypes = {key: tensor.dtype for key, tensor in stored.tensors.items()}
        assert dtypes == {key: exported_dtype(source, name, key) for key in source.tensors}
        assert stored.format != "gguf" or stored.vocabulary == source.vocabulary


@pytest.mark.parametrize("name", EXPORTS)
def test_bytes_depend_on_neither_path_nor_threads_nor_sharding(tmp_path, name):
    first = write_meta(tmp_path / "first")
    renamed = shutil.copytree(first, tmp_path / 'Zoë\'s "other" copy')
    by_columns = write_meta(tmp_path / "by columns", shards=2, embedding_axis=1)
    by_rows = write_meta(tmp_path / "by rows", shards=2, embedding_axis=0)
    digests = {
        export(open_checkpoint(source), name, tmp_path / f"{threads}", threads).digest
        for threads, source in enumerate([first, renamed, by_columns, by_rows], 1)
    }
    assert len(digests) == 1


def test_a_gguf_as_a_source_gives_the_same_file(tmp_path):
    source = open_checkpoint(write_hf(tmp_path / "source", FAMILIES["llama3"], chat=True))
    export(source, "f32.gguf", tmp_path / "f32", 2)
    direct = export(source, "q8_0.gguf", tmp_path / "q8_0", 2)
    assert export(open_checkpoint(tmp_path / "f32"), "q8_0.gguf", tmp_path / "again", 2) == direct
    requantized = export(open_checkpoint(tmp_path / "q8_0"), "q4_0.gguf", tmp_path / "q4_0", 2)
    assert "already quantized" in requantized.notes[-1]


def test_overrides_reach_the_file(tmp_path):
    overrides = Overrides(
        chat="chatml", context_length=99, rope_scaling={"type": "linear", "factor": 2}
    )
    export(open_checkpoint(write_hf(tmp_path, Spec()), overrides), "f16.gguf", tmp_path / "out", 1)
    fields = {
        key: field.contents() for key, field in gguf.GGUFReader(tmp_path / "out").fields.items()
    }
    assert fields["llama.context_length"] == 99
    assert (fields["llama.rope.scaling.type"], fields["llama.rope.scaling.factor"]) == ("linear", 2)
    assert "<|im_start|>" in fields["tokenizer.chat_template"]


def test_the_fast_header_equals_the_librarys(tmp_path):
    ours, theirs = HeaderWriter("llama"), gguf.GGUFWriter(tmp_path / "theirs", "llama")
    for writer in (ours, theirs):
        for key, array in enumerate([["a", "", "żó"], [b"\xff"], (1, -2), [0.5], [True], b"xy"]):
            writer.add_array(f"key.{key}", array)
        writer.add_tensor_info("tensor", (2, 3), np.dtype(np.float32), 24)
    theirs.write_header_to_file()
    theirs.write_kv_data_to_file()
    theirs.write_ti_data_to_file()
    theirs.write_padding(theirs.fout[0], theirs.fout[0].tell())
    theirs.close()
    assert ours.to_bytes() == (tmp_path / "theirs").read_bytes()
