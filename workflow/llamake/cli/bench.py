"""`llamake bench`: prefill and decode speed."""

import json
import statistics
from pathlib import Path

import click

from llamake.checkpoint.reader import open_checkpoint
from llamake.errors import LlamakeError
from llamake.runtime.core import Core, instruction_sets
from llamake.runtime.timing import decode_rate, prefill_rate

_COUNT = click.IntRange(min=0)


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.option("-p", "--prompt", type=_COUNT, help="Prompt tokens; 0 skips prefill.  [default: 512]")
@click.option("-n", "--steps", type=_COUNT, help="Tokens to decode; 0 skips it.  [default: 64]")
@click.option("-d", "--depth", type=_COUNT, default=0, help="Tokens in the context beforehand.")
@click.option("-r", "--repetitions", type=click.IntRange(min=1), default=3, show_default=True)
@click.option("-t", "--threads", type=int, help="[default: the usable cores]")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    model: Path,
    prompt: int | None,
    steps: int | None,
    depth: int,
    repetitions: int,
    threads: int | None,
    as_json: bool,
) -> None:
    """Time prefill and plain decoding, as llama-bench times pp and tg."""
    core = Core(open_checkpoint(model), threads)
    context = core.architecture.context_length
    prompt = min(512, context - depth) if prompt is None else prompt
    steps = min(64, context - depth) if steps is None else steps
    if (needed := depth + max(prompt, steps, 1)) > context:
        raise LlamakeError(
            f"The context of {model} holds {context} tokens, not {needed}. Lower -p, -n or -d."
        )
    prefill_rate(core, max(prompt, 1), depth)  # llama-bench's warm-up, which reads the file in
    report: dict[str, object] = {
        "model": str(model),
        "instruction_set": instruction_sets()[1],
        "threads": core.threads,
        "depth": depth,
    }
    lines = [f"{model}: {report['instruction_set']}, {core.threads} threads"]
    for name, rate, count in (("prefill", prefill_rate, prompt), ("decode", decode_rate, steps)):
        rates = [rate(core, count, depth) for _ in range(repetitions if count else 0)]
        mean = statistics.fmean(rates) if rates else None
        report |= {f"{name}_tokens": count, f"{name}_tokens_per_s": mean}
        if rates:
            spread = statistics.pstdev(rates)
            lines.append(f"{name:<8}{count:>6} tokens {mean:>10.1f} ± {spread:.1f} tokens/s")
    click.echo(json.dumps(report) if as_json else "\n".join(lines))
