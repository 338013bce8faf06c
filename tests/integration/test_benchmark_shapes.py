"""The benchmarks' streamed checkpoints are real ones, so what is timed on them counts."""

import numpy as np
import torch

import llamake
from benchmarks import shapes
from llamake.checkpoint.checklist import read_checklist, verify_file
from tests.support.exports import exported
from tests.support.peers import transformers_logits
from tests.support.spec import Spec


def test_both_layouts_hold_one_model(tmp_path, monkeypatch):
    monkeypatch.setitem(shapes.SHAPES, "13b", Spec(rope_theta=1e6))
    hf, meta = (shapes.write_shape("13b", tmp_path / kind, kind, 3) for kind in ("hf", "meta"))
    assert len(torch.load(meta / "consolidated.01.pth", weights_only=True)) == 3 + 3 * 9
    for name, md5 in read_checklist(meta).items():
        verify_file(meta / name, md5)
    ids = list(range(300, 340))
    logits = llamake.load(exported(meta, "f32.gguf", tmp_path), threads=1).logits(ids)
    assert 1 < logits.std() < 4
    assert np.abs(logits - transformers_logits(hf, ids)).max() < 1e-3
