"""The core as an object: its cache, its errors, and its use from threads, forks and signals."""

import multiprocessing
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from llamake.errors import LlamakeError
from llamake.runtime import core as core_module
from llamake.runtime.core import instruction_sets
from tests.engine.models import load, random_ids


@pytest.fixture
def path(model_file):
    return model_file("llama", "q8_0.gguf")


class Spy:
    """Stands in for a core's library, and calls `before(batch)` ahead of each forward call."""

    def __init__(self, core, before):
        self._lib, self._before = core._lib, before
        core._lib = self

    def __getattr__(self, name):
        return getattr(self._lib, name)

    def core_forward(self, core, batch, first, end):
        self._before(batch)
        self._lib.core_forward(core, batch, first, end)


def test_evaluate_computes_only_what_the_cache_lacks(path):
    core, ids, batches = load(path), random_ids(300), []
    changed = [*ids[:280], 5, 6, 7]
    expected = load(path).forward(changed, all_logits=True)
    core.forward(ids)
    Spy(core, lambda batch: batches.append((batch.position, batch.n_tokens)))
    assert np.array_equal(core.evaluate(changed), expected[-1:])
    assert np.array_equal(core.evaluate(changed, 5), expected[-5:])
    assert np.array_equal(core.evaluate(changed[:9]), expected[8:9])
    assert batches == [(280, 3), (278, 5), (8, 1)]
    assert core.tokens == changed[:9]


def test_the_cache_grows_with_use(path):
    core = load(path)
    core.forward(random_ids(256))
    assert len(core._pages) == 1
    core.forward([1])
    assert len(core._pages) == 2


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([], "no tokens"),
        ([1, 768], "Token id 768 is not one of the 768"),
        ([-1], "Token id -1"),
        ([1 << 40], "Token id 1099511627776"),
        ([1] * 698, "701 tokens.* holds 700"),
    ],
)
def test_bad_tokens_are_refused_and_change_nothing(path, ids, message):
    core = load(path)
    core.forward([1, 2, 3])
    with pytest.raises(LlamakeError, match=message):
        core.forward(ids)
    assert core.tokens == [1, 2, 3]


@pytest.mark.parametrize("threads", [0, -1, 5000])
def test_bad_thread_counts_are_refused(path, threads):
    with pytest.raises(LlamakeError, match=f"threads is {threads}"):
        load(path, threads)


def test_an_instruction_set_can_be_forced(monkeypatch):
    monkeypatch.setenv("LLAMAKE_ISA", "plain")
    assert instruction_sets()[1] == "plain"
    monkeypatch.setenv("LLAMAKE_ISA", "sse9")
    with pytest.raises(LlamakeError, match=r"LLAMAKE_ISA is 'sse9'.*only plain"):
        instruction_sets()


def test_a_file_cut_short_while_loaded_is_an_error_not_a_crash(path, tmp_path):
    core = load(shutil.copy(path, tmp_path / "model.gguf"))
    (tmp_path / "model.gguf").write_bytes(b"")
    with pytest.raises(LlamakeError, match="changed while"):
        core.forward([1])


def test_ctrl_c_stops_a_prefill_between_layers(path, monkeypatch):
    monkeypatch.setattr(core_module, "_PRODUCTS_PER_CALL", 1)
    core, ids, calls = load(path), random_ids(600), []
    core.forward(ids[:10])

    def interrupt_once(batch):
        calls.append(batch.position)
        if len(calls) == 2:
            signal.raise_signal(signal.SIGINT)

    Spy(core, interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        core.forward(ids[10:])
    assert calls == [10, 10] and core.tokens == ids[:10]
    assert np.array_equal(core.forward(ids[10:]), load(path).forward(ids))


def test_python_threads_can_share_a_core(path):
    core, prompts = load(path, 4), [random_ids(20 + 9 * seed, seed % 3) for seed in range(40)]
    alone = load(path, 1)
    expected = [alone.evaluate(ids) for ids in prompts]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, pool.map(core.evaluate, prompts), expected))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_use_a_core_that_was_busy(path):
    core, ids = load(path, 3), random_ids(300)
    expected, inside, release = core.evaluate(ids), threading.Event(), threading.Event()
    spy = Spy(core, lambda _: (inside.set(), release.wait()))

    def child():
        core._lib = spy._lib
        assert np.array_equal(core.evaluate(ids), expected)
        del core._core  # joining the parent's threads would hang

    busy = threading.Thread(target=core.evaluate, args=(random_ids(50, seed=1),))
    busy.start()
    inside.wait()
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    release.set()
    busy.join()
    process.join(60)
    assert process.exitcode == 0
    assert np.array_equal(core.evaluate(ids), expected)
