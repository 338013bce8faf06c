from collections import Counter
from functools import cache

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from llamake.census import phases
from llamake.census.calls import tensors_in
from llamake.census.entry import Entry
from llamake.census.models import fake_model, load_config, real_model
from llamake.census.shrink import fewest_layers
from llamake.census.trace import trace
from llamake.errors import LlamakeError
from tests.census.small_models import GROUPED, SMALL

PRODUCTS = ("aten.mm.default", "aten.addmm.default", "aten.bmm.default")


@cache
def traced(name):
    return trace(Entry(SMALL[name]))


def operators(phase):
    return {call["operator"].removeprefix("aten.") for call in phase["calls"]}


def record(model):
    recordings = phases.run_forward(model, 16, {})
    if model.can_generate():
        recordings |= phases.run_decode(model, 16)
    recordings |= phases.run_training(model, 16)
    return {phase: counted(recorder.calls()) for phase, recorder in recordings.items()}


def counted(calls):
    """Without the strides of axes of size 1, which address nothing."""
    counts = Counter()
    for call in calls:
        for tensor in tensors_in([*call["arguments"].values(), call["outputs"]]):
            axes = zip(tensor["shape"], tensor["stride"], strict=True)
            tensor["stride"] = [step for size, step in axes if size > 1]
        count = call.pop("count")
        counts[repr(call)] += count
    return counts


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("name", SMALL)
def test_fake_and_real_tensors_give_the_same_calls(name, attention):
    entry = Entry(SMALL[name])
    config = load_config(entry)
    fake = record(fake_model(entry, config, attn_implementation=attention))
    real = record(real_model(entry, config, attn_implementation=attention))
    assert list(fake) == list(real)
    for phase in real:
        assert fake[phase] == real[phase], phase


@pytest.mark.parametrize("name", ["llama", "gpt2", "bert", "t5"])
def test_flops_at_full_depth_equal_pytorchs_count_of_the_whole_model(name):
    entry, result = Entry(SMALL[name]), traced(name)
    model = real_model(entry, load_config(entry), attn_implementation="eager").eval()
    ids = torch.ones(1, result["tokens"], dtype=torch.int64)
    with FlopCounterMode(display=False) as counter:
        model(input_ids=ids, **({"decoder_input_ids": ids} if name == "t5" else {}))
    eager, fused = (
        result["routes"][f"{r} attention"]["forward"]["flops"] for r in ("eager", "fused")
    )
    assert result["traced_layers"] < result["layers"]
    assert sum(eager.get(product, 0) for product in PRODUCTS) == counter.get_total_flops()
    if name != "t5":
        kernel = "aten._scaled_dot_product_flash_attention_for_cpu.default"
        assert fused[kernel] == eager["aten.bmm.default"] - fused.get("aten.bmm.default", 0)


@pytest.mark.parametrize(
    ("config", "repeats"),
    [
        (SMALL["llama"], [3]),
        (SMALL["qwen2_moe"], [1, 2]),
        (SMALL["t5"], [1, 2, 1, 4]),
        (
            GROUPED
            | {
                "model_type": "qwen2",
                "num_hidden_layers": 9,
                "max_window_layers": 7,
                "use_sliding_window": True,
            },
            [7, 2],
        ),
        (SMALL["qwen2_moe"] | {"num_hidden_layers": 6, "mlp_only_layers": [3]}, [5 / 3] * 3 + [1]),
    ],
)
def test_every_kind_of_layer_is_kept_and_counted(config, repeats):
    entry = Entry(config)
    assert list(fewest_layers(entry, load_config(entry))[1].values()) == repeats


def test_phases_and_routes_are_kept_apart():
    fused, eager = traced("llama")["routes"].values()
    expected = {
        "nll_loss_forward.default": {"loss"},
        "nll_loss_backward.default": {"backward"},
        "addcdiv_.default": {"optimizer"},
        "multinomial.default": {"generate"},
        "silu.default": {"forward", "decode", "generate", "loss"},
    }
    for name, wanted in expected.items():
        assert {phase for phase in fused if name in operators(fused[phase])} == wanted
    assert "_softmax.default" in operators(eager["forward"]) - operators(fused["forward"])


def test_decode_attends_from_one_token_to_the_cache():
    result = traced("llama")
    calls = result["routes"]["fused attention"]["decode"]["calls"]
    (call,) = (call["arguments"] for call in calls if "flash" in call["operator"])
    assert call["query"]["shape"] == [1, 4, 1, 16]
    assert call["key"]["shape"][2] == result["tokens"]


def test_only_phases_that_need_values_are_narrow():
    routes = traced("mixtral")["routes"]
    grouped, eager = (routes[f"fused attention, {kind} experts"] for kind in ("grouped", "eager"))
    assert [phase for phase in grouped if grouped[phase]["narrow"]] == ["generate"]
    assert all(phase["narrow"] for phase in eager.values())
    assert "nonzero.default" in operators(eager["forward"])
    assert "flops" not in eager["forward"]


def test_true_widths_take_no_memory_and_ties_survive():
    huge = {"hidden_size": 1 << 16, "num_attention_heads": 512, "vocab_size": 1 << 22}
    result = trace(Entry(SMALL["llama"] | huge | {"tie_word_embeddings": True}))
    shapes = Counter()
    for call in result["routes"]["fused attention"]["optimizer"]["calls"]:
        if call["operator"] == "aten.addcdiv_.default":
            shapes[tuple(call["arguments"]["self"]["shape"])] += call["count"]
    assert shapes[1 << 22, 1 << 16] == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_cuda_is_refused_where_there_is_none():
    with pytest.raises(LlamakeError, match="finds no CUDA device"):
        trace(Entry(SMALL["llama"], device="cuda"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_gives_its_own_kernels():
    phases = trace(Entry(SMALL["gpt2"], device="cuda"))["routes"]["fused attention"]
    assert {
        "native_dropout.default",
        "_scaled_dot_product_efficient_attention.default",
    } <= operators(phases["loss"])
