import subprocess
import sys

import numpy as np
import pytest

from llamake.checkpoint.reader import open_checkpoint
from llamake.verify.agreement import measure
from llamake.verify.reference import write_reference
from llamake.verify.reference_file import Reference
from tests.support.checkpoints import FAMILIES, write_hf
from tests.support.peers import mean_kl, transformers_logits


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_are_those_of_transformers(tmp_path, monkeypatch, family):
    monkeypatch.setattr("llamake.verify.forward._BLOCK_WEIGHTS", 5000)
    source = write_hf(tmp_path / "source", FAMILIES[family])
    write_reference(open_checkpoint(source), ["Hi", "a longer one " * 30], tmp_path / "out", 1)
    reference = Reference.load(tmp_path / "out")
    assert [len(logits) for logits in reference.logits] == [64, len(reference.sequences[1]), 64]
    for ids, logits in zip(reference.sequences, reference.logits, strict=True):
        assert np.abs(logits - transformers_logits(source, ids)[-64:]).max() < 2e-4


def test_agreement():
    rng = np.random.default_rng(0)
    expected = rng.normal(0, 3, (50, 1000)).astype(np.float32)
    actual = expected + rng.normal(0, 1, expected.shape).astype(np.float32)
    agreement = measure(expected, actual)
    assert agreement.mean_kl == pytest.approx(mean_kl(expected, actual))
    assert agreement.top1 == np.mean(expected.argmax(1) == actual.argmax(1))
    assert agreement.top1 < agreement.top1_or_tied < 1


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("smoke", "torch"), ("reference", "torch"), ("reference", "llamake.runtime")],
)
def test_imports(module, unwanted):
    """The reference owes nothing to the core, and neither it nor a smoke test waits for torch."""
    code = f"import sys, llamake.verify.{module}; sys.exit({unwanted!r} in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
