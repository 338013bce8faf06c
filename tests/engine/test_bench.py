import json

from click.testing import CliRunner

from llamake.cli.main import main
from llamake.runtime.core import Core


def bench(*arguments):
    return CliRunner().invoke(main, ["bench", *map(str, arguments)])


def test_times_one_batch_then_single_tokens(model_file, monkeypatch):
    passes, forward = [], Core.forward

    def record(core, tokens):
        passes.append((len(core.tokens), len(tokens)))
        return forward(core, tokens)

    monkeypatch.setattr(Core, "forward", record)
    flags = ["-p", 20, "-n", 2, "-d", 7, "-r", 1, "--threads", 3, "--json"]
    report = json.loads(bench(model_file("llama", "q8_0.gguf"), *flags).output)
    assert passes == [(0, 7), (7, 20), (7, 20), (7, 1), (8, 1)]
    assert report["threads"] == 3
    assert report["prefill_tokens_per_s"] > 0 and report["decode_tokens_per_s"] > 0


def test_defaults_fit_a_short_context_and_zero_skips(model_file):
    output = bench(model_file("short", "q8_0.gguf"), "-n", 0).output
    assert "40 tokens" in output and "decode" not in output


def test_more_than_the_context_is_an_error(model_file):
    result = bench(model_file("short", "q8_0.gguf"), "-p", 41)
    assert result.exit_code == 1 and "holds 40 tokens, not 41" in result.output
