import json
import random

import pytest
import torch
from click.testing import CliRunner

from llamake.census.gaps import find_gaps, reachable, read_supported
from llamake.census.page import render_page
from llamake.census.summary import read_census
from llamake.cli.main import main


@pytest.fixture(scope="module")
def census(census_file):
    return read_census(census_file)


@pytest.fixture
def check(census_file, tmp_path):
    def run(supported, *options):
        (tmp_path / "supported.txt").write_text("\n".join(supported))
        arguments = [str(tmp_path / "supported.txt"), "--census", str(census_file), *options]
        return CliRunner().invoke(main, ["ops", "check", *arguments])

    return run


def missing(result, goal):
    return {label: gap["missing"] for label, gap in json.loads(result.stdout)[goal].items()}


def without(census, *names):
    return census["operators"].keys() - {f"aten.{name}" for name in names}


def test_the_whole_list_runs_every_model(census, check):
    result = check(census["operators"], "--strict")
    assert result.exit_code == 0
    assert "Inference: 3 of 3 models run" in result.stdout
    assert "Training: 3 of 3 models run" in result.stdout
    assert "absent was not traced: no such model" in result.stdout


def test_a_gap_is_named_for_the_models_that_have_it(census, check):
    supported = without(census, "cos.default")
    lacks = ["aten.cos.default"]
    assert missing(check(supported, "--json"), "inference") == {
        "llama": lacks,
        "gpt2": [],
        "mixtral": lacks,
    }
    assert (check(supported).exit_code, check(supported, "--strict").exit_code) == (0, 1)


def test_training_is_judged_apart(census, check):
    result = check(without(census, "sqrt.default"), "--json")
    assert missing(result, "inference")["llama"] == []
    assert missing(result, "training")["llama"] == ["aten.sqrt.default"]


def test_an_operator_counts_only_if_all_its_parts_do(census, check):
    supported = without(census, "silu.default", "sigmoid.default")
    assert missing(check(supported, "--json"), "inference")["llama"] == ["aten.silu.default"]
    assert (
        missing(check({*supported, "aten.sigmoid.default"}, "--json"), "inference")["llama"] == []
    )


def test_any_route_will_do(census, check):
    result = check(without(census, "_grouped_mm.default"), "--json")
    gap = json.loads(result.stdout)["training"]["mixtral"]
    assert gap["missing"] == []
    assert "eager experts" in gap["route"]


def test_another_devices_attention_kernel_counts(census):
    available = reachable(census, ["aten._scaled_dot_product_efficient_attention.default"])
    assert "aten._scaled_dot_product_flash_attention_for_cpu.default" in available
    assert "aten._scaled_dot_product_flash_attention_for_cpu_backward.default" not in available


def test_core_status_agrees_with_pytorchs_own_lowering(census):
    """torch.export lowers to Core ATen, so what it leaves of an operator is one of our recipes."""
    x = torch.randn(4, 4)
    for module, name in (
        (torch.nn.SiLU(), "aten.silu.default"),
        (torch.nn.Tanh(), "aten.tanh.default"),
    ):
        graph = torch.export.export(module, (x,)).run_decompositions().graph
        lowered = {str(node.target) for node in graph.nodes if node.op == "call_function"}
        assert census["operators"][name]["core_aten"] == (
            "core" if name in lowered else "decomposes"
        )
        assert name in reachable(census, lowered | {"aten._to_copy.default"})
    assert census["operators"]["aten.multinomial.default"]["core_aten"] == "neither"


def test_each_step_of_the_order_unlocks_what_it_says_and_wastes_nothing(census):
    done, running = set(), {"inference": set(), "training": set()}

    def runs(supported, goal):
        gaps = find_gaps(census, reachable(census, supported), goal)
        return {label for label, gap in gaps.items() if not gap.missing}

    for step in census["order"]:
        done |= set(step["operators"])
        running[step["goal"]] |= set(step["unlocks"])
        assert runs(done, step["goal"]) == running[step["goal"]]
        for name in step["operators"]:
            assert name not in reachable(census, done - {name})
    assert running["inference"] == running["training"] == census["models"].keys()


def test_more_support_never_widens_a_gap(census):
    generator, names = random.Random(0), list(census["operators"])
    for _ in range(30):
        more = generator.sample(names, generator.randrange(len(names)))
        few, many = (find_gaps(census, reachable(census, s), "training") for s in (more[::2], more))
        assert all(len(many[label].missing) <= len(few[label].missing) for label in few)


def test_lists_are_read_as_people_write_them(tmp_path):
    lines = [
        "# ours",
        "aten.add.Tensor  # done",
        "",
        " aten::mm ",
        "torch.ops.aten.t.default",
        "mul.Tensor",
        "aten.cos",
        "aten::div.Scalar",
        "npu.fused.default",
    ]
    (tmp_path / "list").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    names = ["add.Tensor", "mm.default", "t.default", "mul.Tensor", "cos.default", "div.Scalar"]
    assert read_supported(tmp_path / "list") == {f"aten.{name}" for name in names} | {
        "npu.fused.default"
    }


def test_bad_input_is_explained(check, tmp_path):
    assert "line 2: 'a, b' is not an operator" in check(["aten.mm.default", "a, b"]).stderr
    assert "llamake build ops" in check([], "--census", str(tmp_path / "none.json")).stderr
    (tmp_path / "other.json").write_text("[]")
    assert "is not a census" in check([], "--census", str(tmp_path / "other.json")).stderr


def test_names_stay_text_on_the_page(census):
    hostile = '"><script>alert(1)</script>{{ 7 * 191 }}'
    page = render_page(
        json.loads(json.dumps(census).replace('"llama"', json.dumps(hostile)))
        | {"untraced": {hostile: hostile}}
    )
    assert "<script" not in page
    assert "&#34;&gt;&lt;script&gt;alert(1)&lt;/script&gt;{{ 7 * 191 }}" in page
