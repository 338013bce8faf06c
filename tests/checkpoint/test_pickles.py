"""torch.save files, read in place, both in this process and in the one started for them."""

import os
import pickle
import sys
import zipfile

import numpy as np
import pytest
import torch

from llamake.checkpoint.pickle_file import read_pickles
from llamake.checkpoint.reader import open_checkpoint
from llamake.checkpoint.source_file import SourceFile
from llamake.errors import LlamakeError
from tests.checkpoint.helpers import assert_refused, assert_same_tensors
from tests.support.checkpoints import write_hf, write_llama2c, write_meta
from tests.support.spec import Spec


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def read(path, in_child=False):
    with pytest.MonkeyPatch.context() as patch:
        if in_child:
            patch.delitem(sys.modules, "torch")
        return read_pickles([SourceFile(path)])[0].tensors


@pytest.mark.parametrize("in_child", [False, True])
def test_views_of_a_shared_storage(tmp_path, in_child):
    whole = torch.arange(600.0).reshape(20, 30)
    views = {
        "whole": torch.nn.Parameter(whole),
        "rows": whole[5:9],
        "columns": whole[2:, 7:19],
        "transposed": whole.bfloat16()[1:, 3:].T,
        "vector": whole.half()[3],
    }
    torch.save(views, tmp_path / "views.safetensors")  # the name must not choose the loader
    for name, tensor in read(tmp_path / "views.safetensors", in_child).items():
        expected = views.pop(name).detach().float().numpy()
        np.testing.assert_array_equal(tensor.read(), expected)
        np.testing.assert_array_equal(tensor.rows(1, 3), expected[1:3])
    assert not views


@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize("bare", [False, True])
def test_a_pickle_that_runs_code_is_refused_and_nothing_ran(tmp_path, monkeypatch, in_child, bare):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    content, path = {"w": Calls(os.mkdir, str(tmp_path / "ran"))}, tmp_path / "consolidated.00.pth"
    path.write_bytes(pickle.dumps(content)) if bare else torch.save(content, path)
    with pytest.raises(LlamakeError, match=r"consolidated\.00\.pth.*run code"):
        read(path, in_child)
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is set from /proc")
def test_a_pickle_cannot_take_the_machines_memory(tmp_path):
    torch.save({"w": Calls(bytearray, 3 << 30)}, tmp_path / "big")
    with pytest.raises(LlamakeError, match="MemoryError"):
        read(tmp_path / "big", in_child=True)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_repacked_archive_is_not_misread(tmp_path, compression):
    torch.save({"a": torch.ones(50), "b": torch.zeros(50)}, tmp_path / "saved")
    with (
        zipfile.ZipFile(tmp_path / "saved") as saved,
        zipfile.ZipFile(tmp_path / "repacked", "w", compression) as repacked,
    ):
        for name in saved.namelist():
            repacked.writestr(name, saved.read(name))
    with pytest.raises(LlamakeError, match="repacked"):
        read(tmp_path / "repacked")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"w": torch.ones(2, dtype=torch.int8)}, "w is stored as int8"),
        ({"w": torch.ones(2, device="meta")}, "values of w"),
        ({"w": torch.ones(4, 4)[::2, ::2]}, "w was saved as a view"),
        ({"w": 3}, "w is a int"),
        ([1], "not a plain dictionary"),
    ],
)
def test_other_contents_are_refused(tmp_path, content, cause):
    torch.save(content, tmp_path / "file")
    with pytest.raises(LlamakeError, match=cause):
        read(tmp_path / "file")


def test_a_truncated_shard_is_named(tmp_path):
    shard = write_meta(tmp_path) / "consolidated.00.pth"
    os.truncate(shard, 50_000)
    assert_refused(tmp_path, "consolidated.00.pth is truncated.*50000 bytes")


@pytest.mark.parametrize("compiled", [False, True])
def test_a_training_checkpoint_with_its_optimizer_and_masks(tmp_path, compiled):
    path = write_llama2c(tmp_path / "training", compiled=compiled)
    saved = torch.load(path, weights_only=True)
    saved["model"]["layers.0.attention.mask"] = torch.zeros(1, 1, 4, 4)
    optimizer = {"state": {0: {"step": torch.tensor(1.0), "exp_avg": torch.ones(9)}}}
    torch.save({"optimizer": optimizer, "best_val_loss": torch.tensor(1.0), **saved}, path)
    training = open_checkpoint(path.rename(path.with_name("no extension")))
    hf = open_checkpoint(write_hf(tmp_path / "hf", Spec(tied=True)))
    assert training.architecture == hf.architecture
    assert_same_tensors(training, hf)


def test_a_lone_state_dict_is_not_a_training_checkpoint(tmp_path):
    torch.save({"w": torch.ones(2)}, tmp_path / "model.pt")
    assert_refused(tmp_path / "model.pt", "no model_args")


def test_a_tensor_past_4_gib(tmp_path):
    """Beyond that, the archive's own layout changes. Skipping the data makes the file sparse."""
    tensors = {name: torch.empty(1 << 15, 20_000) for name in "ab"} | {"c": torch.empty(2, 2)}
    with torch.serialization.skip_data():
        torch.save(tensors, tmp_path / "large")
    last = read(tmp_path / "large")["c"]
    assert last.offset > 1 << 32
    with (tmp_path / "large").open("r+b") as file:
        file.seek(last.offset)
        file.write(np.arange(4, dtype="<f4").tobytes())
    loaded = torch.load(tmp_path / "large", weights_only=True, mmap=True)["c"]
    assert loaded.tolist() == last.read().tolist() == [[0, 1], [2, 3]]
