import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import TopPLogitsWarper

from llamake.errors import LlamakeError
from llamake.runtime.sampling import Sampler

LOGITS = np.random.default_rng(0).normal(0, 3, 1003).astype(np.float32)


def draws(logits, count, *settings):
    sampler = Sampler(*settings)
    return [sampler.sample(logits) for _ in range(count)]


@pytest.mark.parametrize(("temperature", "top_p"), [(1, 0.9), (0.6, 1), (2, 0.3), (1, 0.01)])
def test_distribution_is_that_of_transformers(temperature, top_p, each_instruction_set):
    scores = torch.from_numpy(LOGITS / temperature)[None]
    expected = TopPLogitsWarper(top_p)(None, scores).softmax(-1)[0].numpy() * 10_000
    for _ in each_instruction_set:
        counts = np.bincount(draws(LOGITS, 10_000, temperature, top_p, 1), minlength=len(LOGITS))
        assert not counts[expected == 0].any()
        assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected) + 2).all()


def test_ties_enter_the_nucleus_in_order_of_id():
    assert set(draws(np.zeros(1000, np.float32), 500, 1, 0.0095, 1)) == set(range(10))


def test_a_seed_fixes_the_draws():
    first, again, other = (draws(LOGITS, 30, 1, 0.9, seed) for seed in (1, 1, 2))
    assert first == again != other


def test_top_p_of_zero_is_off():
    assert draws(LOGITS, 30, 1, 0, 1) == draws(LOGITS, 30, 1, 1, 1)


@pytest.mark.parametrize("temperature", [0, 1e-300, 1e-20])
def test_cold_sampling_is_greedy(temperature):
    assert set(draws(LOGITS, 10, temperature, 0.9, 1)) == {LOGITS.argmax()}


@given(
    st.lists(st.floats(-1e4, 1e4, width=32), min_size=1, max_size=40),
    st.floats(0, allow_nan=False),
    st.floats(0, 1),
)
def test_never_draws_a_masked_token(values, temperature, top_p):
    logits = np.array([-np.inf, *values, -np.inf], np.float32)
    assert all(0 < token <= len(values) for token in draws(logits, 3, temperature, top_p, 1))


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_broken_logits_are_an_error(temperature, value, each_instruction_set):
    logits = LOGITS.copy()
    logits[500] = value
    for _ in each_instruction_set:
        with pytest.raises(LlamakeError, match="not numbers"):
            Sampler(temperature).sample(logits)


@pytest.mark.parametrize("settings", [(-1, 0.9), (np.nan, 0.9), (1, 1.5), (1, -0.1), (1, np.nan)])
def test_bad_settings_are_refused(settings):
    with pytest.raises(LlamakeError, match=r"temperature|top_p"):
        Sampler(*settings)
