"""A small model of Llama 3.1's architecture, in Q4_0, generates on the 64-bit Arm core."""

import numpy as np
import pytest

from llamake.checkpoint.reader import open_checkpoint
from llamake.runtime.decoding import generate_tokens
from llamake.runtime.sampling import Sampler
from tests.engine.models import float32_twin, random_ids
from tests.engine.toolchain import run

STEPS = 24


def describe_in_c(checkpoint):
    """There is no Python for that processor here, so this does runtime.binding's job."""
    a = checkpoint.architecture

    def field(name):
        tensor, member = checkpoint.tensors[name], name.split(".")[-2]
        if len(tensor.shape) == 1:
            return f".{member} = (const float *)(file + {tensor.offset})"
        kind, (rows, columns) = f"TYPE_{tensor.dtype.upper()}", tensor.shape
        return f".{member} = {{{kind}, {rows}, {columns}, file + {tensor.offset}, NULL, 0}}"

    layers = [", ".join(field(f"blk.{i}.{n}") for n in a.layer_shapes()) for i in range(a.n_layers)]
    return f"""
        static Model describe(const uint8_t *file) {{
            static const float frequencies[] = {{{", ".join(map(str, a.rope_frequencies()))}}};
            Layer layers[] = {{{{{"}, {".join(layers)}}}}};
            Model model = {{
                {a.dim}, {a.hidden_dim}, {a.n_layers}, {a.n_heads}, {a.n_kv_heads}, {a.head_size},
                {a.vocab_size}, 0, {a.norm_eps}, true, frequencies, true,
                {field("token_embd.weight")}, {field("output_norm.weight")},
                .layers = memcpy(allocate(sizeof layers), layers, sizeof layers)}};
            model.output = model.token_embd;
            return model;
        }}"""


@pytest.mark.parametrize(("cpu", "kernels"), [("cortex-a53", "neon"), ("cortex-a76", "neon-dot")])
def test_generates_the_same_tokens(arm, program, model_file, tmp_path, cpu, kernels):
    path, prompt = model_file("llama3", "q4_0.gguf"), random_ids(40)
    checkpoint = open_checkpoint(path)
    assert checkpoint.architecture.rope_divisors and checkpoint.architecture.tied_output
    (tmp_path / "model.h").write_text(describe_in_c(checkpoint))
    qemu = [program("qemu-aarch64"), "-cpu", cpu, arm.link("generate", f"-I{tmp_path}")]
    chosen, *ids = run(*qemu, path, tmp_path / "logits", STEPS, *prompt).split()

    twin = float32_twin(checkpoint)
    expected = list(generate_tokens(twin, prompt, Sampler(0), STEPS, ()))
    assert chosen == kernels
    assert list(map(int, ids)) == expected
    logits = np.fromfile(tmp_path / "logits", np.float32).reshape(STEPS, -1)
    assert np.abs(logits - twin.evaluate(prompt + expected[:-1], STEPS)).max() < 0.03
