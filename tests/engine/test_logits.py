"""What the core computes."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from llamake.checkpoint.reader import open_checkpoint
from llamake.checkpoint.source_file import SourceFile
from llamake.checkpoint.tensor import Grouped, Stored
from llamake.errors import LlamakeError
from llamake.runtime.core import Core
from tests.engine.models import float32_twin, load, random_ids
from tests.support.peers import LlamaCpp, transformers_logits

# Logits spread by about 3. Rounding the KV cache to float16 moves them by a few thousandths.
HALF_CACHE_BOUND = 0.03


@pytest.mark.parametrize("name", ["llama", "window", "odd"])
def test_matches_transformers_across_pages_and_batches(model_file, name, each_instruction_set):
    path, ids = model_file(name, "f32.gguf"), random_ids(600)
    expected = transformers_logits(path.with_name("source"), ids)
    for _ in each_instruction_set:
        assert np.abs(load(path).forward(ids, all_logits=True) - expected).max() < 1e-3


@pytest.mark.parametrize("export", ["f16.gguf", "bf16.gguf", "q8_0.gguf", "q4_0.gguf", "q8_0.bin"])
def test_adds_little_error_to_that_of_the_weights(model_file, export, each_instruction_set):
    path, ids = model_file("llama", export), random_ids(80)
    expected = float32_twin(open_checkpoint(path)).forward(ids, all_logits=True)
    for _ in each_instruction_set:
        assert np.abs(load(path).forward(ids, all_logits=True) - expected).max() < HALF_CACHE_BOUND


@pytest.mark.parametrize(
    ("name", "export"), [("window", "q8_0.gguf"), ("llama", "q4_0.gguf"), ("odd", "f16.gguf")]
)
def test_logits_are_the_same_bits_in_any_batch_on_any_threads(
    model_file, name, export, each_instruction_set
):
    path, ids = model_file(name, export), random_ids(560)
    for _ in each_instruction_set:
        whole, core = load(path, 1).forward(ids, all_logits=True), load(path, 3)
        assert np.array_equal(core.forward(ids)[0], whole[-1])
        core.truncate(0)
        cuts = [0, 1, 3, 20, 45, 250, 255, 258, 259, 520, 526, 527, 560]
        for start, end in itertools.pairwise(cuts):
            assert np.array_equal(core.forward(ids[start:end], all_logits=True), whole[start:end])


def quantized_by_llama_cpp(model_file, program, folder, kind):
    LlamaCpp(program).run("quantize", model_file("wide", "f32.gguf"), folder / "model.gguf", kind)
    return folder / "model.gguf"


@pytest.mark.parametrize("kind", ["Q4_0", "Q6_K"])
def test_runs_what_llama_cpp_quantized(model_file, program, tmp_path, kind, each_instruction_set):
    path, ids = quantized_by_llama_cpp(model_file, program, tmp_path, kind), random_ids(60)
    assert open_checkpoint(path).tensors["output.weight"].dtype == "q6_k"
    expected = float32_twin(open_checkpoint(path)).forward(ids, all_logits=True)
    for _ in each_instruction_set:
        assert np.abs(load(path).forward(ids, all_logits=True) - expected).max() < HALF_CACHE_BOUND


def test_refuses_other_tensor_types_by_name(model_file, program, tmp_path):
    with pytest.raises(LlamakeError, match=r"model.gguf: blk.0.attn_q.weight is of type Q4_K"):
        load(quantized_by_llama_cpp(model_file, program, tmp_path, "Q4_K_M"))


def test_runs_stock_groups_that_span_rows(data, tmp_path, each_instruction_set):
    """stories260K's hidden width is 172, and export.py's groups of 64 run across its rows."""
    source = open_checkpoint(data / "stories260K" / "stories260K.bin")
    path, tensors = tmp_path / "weights", dict(source.tensors)
    offsets = {}
    with path.open("wb") as file:
        for name, tensor in tensors.items():
            if len(tensor.shape) == 2:
                groups = tensor.read().reshape(-1, 64)
                scales = np.abs(groups).max(axis=1, keepdims=True) / np.float32(127)
                offsets[name] = file.tell()
                file.write(np.round(groups / scales).astype(np.int8).tobytes() + scales.tobytes())
    weights = SourceFile(path)
    tensors |= {name: Grouped(weights, at, tensors[name].shape, 64) for name, at in offsets.items()}
    grouped, ids = replace(source, tensors=tensors), [token % 512 for token in random_ids(40)]
    expected = float32_twin(grouped).forward(ids, all_logits=True)
    for _ in each_instruction_set:
        assert np.abs(Core(grouped).forward(ids, True) - expected).max() < HALF_CACHE_BOUND


def test_reads_rows_and_tensors_past_4_gib(model_file, tmp_path):
    """A sparse file holds a giant embedding with the real one at its end, then the output."""
    small, ids = open_checkpoint(model_file("llama", "q4_0.gguf")), random_ids(5)
    (rows, dim), padding = small.tensors["output.weight"].shape, 1 << 23
    output_at, shape = (padding + rows) * dim * 4, (padding + rows, dim)
    with (tmp_path / "sparse").open("wb") as file:
        file.seek(padding * dim * 4)
        assert file.tell() >= 1 << 32
        file.write(small.tensors["token_embd.weight"].read().tobytes())
        file.write(small.tensors["output.weight"].raw_rows(0, rows).tobytes())
        file.truncate(output_at + (padding + rows) * dim // 32 * 18)
    sparse = SourceFile(tmp_path / "sparse")
    moved = {
        "token_embd.weight": Stored(sparse, 0, shape, "f32"),
        "output.weight": Stored(sparse, output_at, shape, "q4_0"),
    }
    architecture = replace(small.architecture, vocab_size=padding + rows)
    giant = Core(replace(small, architecture=architecture, tensors={**small.tensors, **moved}))
    logits = giant.forward([padding + token for token in ids])
    assert np.array_equal(logits[:, :rows], Core(small).forward(ids))
