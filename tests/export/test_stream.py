"""The writing pipeline: any cut into batches, bad weights, a source that changes, and memory."""

import errno
import os
import subprocess
import sys

import numpy as np
import pytest
from blake3 import blake3
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.shapes import write_shape
from llamake.checkpoint.reader import open_checkpoint
from llamake.errors import LlamakeError
from llamake.export import plan, stream
from llamake.export.targets import EXPORTS
from llamake.export.writer import export
from tests.support.checkpoints import hf_tensors, write_hf, write_meta
from tests.support.spec import Spec

UP = "model.layers.1.mlp.up_proj.weight"
# Runs a program as the child of a small process, since peak RSS is inherited.
PEAK_RSS = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(stream, "BATCH_BYTES", 3 * 4096)
    monkeypatch.setattr(plan, "PIECE_ELEMENTS", 1000)


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([0, 1, 4095, 4096, 5000, 8192, 30000]), max_size=40), st.integers(1, 9)
)
def test_any_parts_arrive_whole_and_are_hashed(tmp_path_factory, sizes, threads):
    parts = [b"x", *(np.random.default_rng(i).bytes(size) for i, size in enumerate(sizes))]
    out, steps = tmp_path_factory.mktemp("stream") / "out", []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "BATCH_BYTES", 3 * 4096)
        digest = stream.write_plan(plan.Plan(parts, []), out, threads, steps.append)
    assert out.read_bytes() == b"".join(parts)
    assert digest == blake3(out.read_bytes()).hexdigest()
    assert sum(steps) == out.stat().st_size


@pytest.mark.parametrize("write", [write_hf, write_meta])
def test_bytes_do_not_depend_on_the_batches(tmp_path, request, write):
    source = open_checkpoint(write(tmp_path / "source", shards=2))
    whole = [export(source, name, tmp_path / "out", 1) for name in EXPORTS]
    request.getfixturevalue("small_batches")
    assert [export(source, name, tmp_path / "out", 3) for name in EXPORTS] == whole


@pytest.mark.parametrize("call", ["posix_fallocate", "pwrite"])
def test_a_file_system_without_direct_writes(tmp_path, monkeypatch, call):
    source = open_checkpoint(write_hf(tmp_path / "source"))
    real = getattr(os, call)

    def refuse_once(*_):
        monkeypatch.setattr(os, call, real)
        raise OSError(errno.EINVAL, "Invalid argument")

    expected = export(source, "f32.gguf", tmp_path / "direct", 2).digest
    monkeypatch.setattr(os, call, refuse_once)
    export(source, "f32.gguf", tmp_path / "out", 2)
    assert getattr(os, call) is real
    assert blake3((tmp_path / "out").read_bytes()).hexdigest() == expected


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("tensor", [UP, "model.norm.weight"])
@pytest.mark.parametrize("value", [float("nan"), -float("inf")])
def test_nan_and_inf_are_refused_by_name(tmp_path, name, tensor, value):
    tensors = hf_tensors()
    tensors[tensor].view(-1)[-1] = value
    source = open_checkpoint(write_hf(tmp_path / "source", tensors=tensors))
    with pytest.raises(LlamakeError, match=f"{tensor}.* holds {value}"):
        export(source, name, tmp_path / "out", 2)


@pytest.mark.parametrize(
    ("name", "value"), [("f16.gguf", 7e4), ("q4_0.gguf", 6e5), ("q8_0.gguf", 9e6)]
)
def test_a_value_too_large_for_float16_is_refused_by_name(tmp_path, name, value):
    tensors = hf_tensors()
    tensors[UP][5, 5] = value
    source = open_checkpoint(write_hf(tmp_path / "source", tensors=tensors))
    with pytest.raises(LlamakeError, match=f"{UP}.*too large.*float16"):
        export(source, name, tmp_path / "out", 2)
    export(source, "bf16.gguf", tmp_path / "out", 2)


@pytest.mark.parametrize("write", [write_hf, write_meta])
@pytest.mark.parametrize("change", ["truncate", "overwrite"])
def test_a_source_that_changes_midway_is_an_error(tmp_path, small_batches, write, change):
    folder = write(tmp_path / "source", Spec())
    weights = max(folder.iterdir(), key=lambda path: path.stat().st_size)
    os.utime(weights, (0, 0))

    def damage(_):
        with weights.open("r+b") as file:
            file.truncate(1000) if change == "truncate" else file.write(b"\0")

    with pytest.raises(LlamakeError, match=f"{weights.name} changed while"):
        export(open_checkpoint(folder), "q8_0.gguf", tmp_path / "out", 2, damage)


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in other units elsewhere")
@pytest.mark.parametrize(("shape", "layout"), [("vocab150k", "hf"), ("7b", "meta")])
def test_memory_stays_small(tmp_path, shape, layout):
    """Each has an embedding that takes over 500 MB in float32."""
    source = write_shape(shape, tmp_path / "source", layout, layers=1)
    command = [sys.executable, "-m", "llamake", "export", tmp_path / "out.q8_0.gguf"]
    command += ["--hf" if layout == "hf" else "--meta-llama", source, "--no-verify-checklist"]
    kilobytes = subprocess.check_output([sys.executable, "-c", PEAK_RSS, *command])
    for file in [*source.iterdir(), tmp_path / "out.q8_0.gguf"]:
        file.unlink()
    assert int(kilobytes) * 1024 < 500e6
