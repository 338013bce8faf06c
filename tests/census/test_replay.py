import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from llamake.census.calls import decode, encode
from llamake.census.inputs import CPU, copy_to, make_arguments
from llamake.census.replay import replay_operator
from llamake.census.summary import read_census
from llamake.cli.main import main

FAULTY = {"silu", "mm", "embedding", "add_", "argmax", "multinomial", "bernoulli_", "cumsum"}


def replay_on_stand_in(census_file, **environment):
    command = [sys.executable, "-m", "llamake", "ops", "replay", "--census", census_file, "--json"]
    done = subprocess.run(
        [*command, "--device", "meta", "--import", "stand_in_device"],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent), **environment},
        capture_output=True,
    )
    return done.returncode, json.loads(done.stdout)["operators"]


def test_a_right_back_end_passes_though_it_rounds_differently(census_file):
    status, outcomes = replay_on_stand_in(census_file)
    assert [
        each for each in outcomes if each["failures"] or each["skipped"] or not each["passed"]
    ] == []
    assert status == 0


def test_wrong_operators_are_caught_and_no_others(census_file):
    status, outcomes = replay_on_stand_in(census_file, STAND_IN_FAULTS="1")
    assert {each["operator"].split(".")[1] for each in outcomes if each["failures"]} == FAULTY
    assert status == 1


def test_every_recorded_call_gets_inputs_that_the_cpu_accepts(census_file):
    for name, operator in read_census(census_file)["operators"].items():
        outcome = replay_operator(name, operator["calls"], CPU, 10**7, every_shape=True)
        assert (outcome.passed, outcome.skipped) == (len(operator["calls"]), []), outcome


@pytest.mark.parametrize("name", ["rsqrt.default", "sqrt.default", "nll_loss_forward.default"])
def test_inputs_lie_where_the_result_is_finite(census_file, name):
    for call in read_census(census_file)["operators"][f"aten.{name}"]["calls"]:
        operator = getattr(torch.ops.aten, name.split(".")[0]).default
        result = operator(**make_arguments(f"aten.{name}", call["arguments"]))
        assert (result[0] if isinstance(result, tuple) else result).isfinite().all()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("os.system.default", {"command": "touch MARK"}),
        ("aten.__class__.__init__", {}),
        ("aten.from_file.default", {"filename": "MARK", "shared": True, "size": 1}),
        ("aten.ones.default", {"size": [1], "dtype": {"constant": "save(0, 'MARK')"}}),
    ],
)
def test_records_are_only_data(tmp_path, monkeypatch, name, arguments):
    monkeypatch.chdir(tmp_path)
    outcome = replay_operator(name, [{"arguments": arguments, "outputs": []}], CPU, 100, False)
    assert (outcome.passed, len(outcome.skipped)) == (0, 1)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--device", "npu"], "cannot use the device 'npu'"),
        (["--import", "no_such_back_end"], "Install it"),
        (["aten.nothing"], "No operator matches"),
        (["mm", "--max-elements", "1"], "more than --max-elements"),
    ],
)
def test_a_replay_that_tests_nothing_fails(census_file, options, words):
    result = CliRunner().invoke(main, ["ops", "replay", "--census", str(census_file), *options])
    assert result.exit_code == 1
    assert words in result.output


CONSTANTS = st.sampled_from(
    [torch.bfloat16, torch.strided, torch.contiguous_format, CPU, -math.inf]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(st.recursive(CONSTANTS | SCALARS, st.lists, max_leaves=5))
def test_arguments_survive_strict_json(value):
    text = json.dumps(encode(value), allow_nan=False)
    assert repr(decode(json.loads(text), None, CPU)) == repr(value)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9)), max_size=4))
def test_inputs_have_the_recorded_strides(axes):
    shape, stride = [size for size, _ in axes], [step for _, step in axes]
    recorded = {"dtype": "float16", "shape": shape, "stride": stride}
    tensor = make_arguments("aten.neg.default", {"self": recorded})["self"]
    copy = copy_to(tensor, CPU)
    assert encode(tensor) == encode(copy) == recorded
    assert torch.equal(tensor, copy)
