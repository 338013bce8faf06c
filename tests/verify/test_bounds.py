"""The rounding bounds admit all that gguf's own quantizer writes, and little else."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType, quants
from hypothesis import given
from hypothesis import strategies as st

from llamake.checkpoint.tensor import Tensor
from llamake.verify.tensors import measure_tensors

NAME = "token_embd.weight"


class InMemory(Tensor):
    def __init__(self, values, dtype="f32"):
        super().__init__(values.shape, dtype, [])
        self.data = quants.quantize(values, GGMLQuantizationType[dtype.upper()]).view(np.uint8)

    def raw_rows(self, start, stop):
        return self.data[start:stop]


@pytest.mark.parametrize("dtype", ["f16", "bf16", "q8_0", "q4_0"])
def test_stored_weights_are_read_as_gguf_reads_them(dtype):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(5000, 64)) * 10 ** rng.uniform(-9, 3, (5000, 1))
    stored = InMemory(values.astype(np.float32), dtype)
    decoded = InMemory(quants.dequantize(stored.data, GGMLQuantizationType[dtype.upper()]))
    assert measure_tensors({NAME: stored}, {NAME: decoded}, 1)[NAME].outside == 0


def outside(values, stored):
    return measure_tensors({NAME: InMemory(values)}, {NAME: stored}, 1)[NAME].outside


@pytest.mark.parametrize("dtype", ["f16", "bf16", "q8_0", "q4_0"])
@given(seed=st.integers(0, 2**32), exponent=st.floats(-30, 2), tail=st.sampled_from([0, 1, 3]))
def test_correct_rounding_is_inside(dtype, seed, exponent, tail):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=(64, 256)) ** tail * rng.choice([-1, 1], 256) * 10**exponent).astype(
        np.float32
    )
    assert outside(values, InMemory(values, dtype)) == 0


@pytest.mark.parametrize(
    ("dtype", "low_byte"), [("f32", 0), ("f16", 0), ("bf16", 0), ("q8_0", 2), ("q4_0", 2)]
)
def test_a_weight_two_steps_off_is_outside(dtype, low_byte):
    values = np.random.default_rng(0).normal(size=(1000, 32)).astype(np.float32)
    stored = InMemory(values.copy(), dtype)
    stored.data[:, low_byte] ^= 2
    assert outside(values, stored) == 1000


@given(seed=st.integers(0, 2**32), columns=st.integers(1, 100))
def test_every_weight_of_a_ragged_row_is_counted(seed, columns):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(7, columns)).astype(np.float32)
    changed = values + (rng.random(values.shape) < 0.3)
    found = measure_tensors({NAME: InMemory(values)}, {NAME: InMemory(changed)}, 1)[NAME]
    assert found.outside == np.sum(changed != values)
    assert found.error_squares == pytest.approx(np.sum((changed - values) ** 2), rel=1e-5)
    assert found.source_squares == pytest.approx(np.sum(values**2), rel=1e-5)
