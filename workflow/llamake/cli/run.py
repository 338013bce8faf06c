"""`llamake run`: llama2.c's `run`, for every model file."""

import gc
from pathlib import Path

import click


@click.command("run")
@click.argument("model_file", metavar="MODEL", type=click.Path(path_type=Path))
@click.option(
    "-z",
    "--tokenizer",
    type=click.Path(path_type=Path),
    help="Default: the model's own, else the one beside it, else ./tokenizer.bin.",
)
@click.option("-t", "--temperature", default=1.0, show_default=True, help="0 is greedy.")
@click.option("-p", "--top-p", "--topp", default=0.9, show_default=True, help="1 turns it off.")
@click.option("-s", "--seed", default=0, help="Default, or 0: a new one each run.")
@click.option(
    "-n",
    "--steps",
    type=int,
    help="Positions to run, the prompt's included; 0 for the whole context. "
    "Default: 256, which in chat and infill counts only each answer's own tokens.",
)
@click.option("-i", "--prompt", "--input", help="The text, first user message or infill prefix.")
@click.option(
    "-m",
    "--mode",
    type=click.Choice(["generate", "chat", "infill"]),
    default="generate",
    show_default=True,
)
@click.option("-y", "--system-prompt", "--system", help="The system message, in chat mode.")
@click.option("--suffix", help="The text after the gap, in infill mode.")
@click.option("--chat", metavar="NAME_OR_FILE", help="A chat template in place of the model's.")
@click.option("--threads", type=click.IntRange(min=1), help="Default: the usable cores.")
@click.option("--echo/--no-echo", default=True, help="Print the prompt and the suffix too.")
@click.option(
    "--speculate/--no-speculate", default=True, help="Check guessed tokens in one pass (lossless)."
)
def command(
    model_file: Path,
    tokenizer: Path | None,
    temperature: float,
    top_p: float,
    seed: int,
    steps: int | None,
    prompt: str | None,
    mode: str,
    system_prompt: str | None,
    suffix: str | None,
    chat: str | None,
    threads: int | None,
    echo: bool,
    speculate: bool,
) -> None:
    """Continue a text, chat, or fill in the middle. Text goes to stdout, speed to stderr."""
    if suffix is not None and mode != "infill":
        raise click.UsageError("--suffix is for infill. Add -m infill.")
    gc.disable()  # loading makes many objects and no garbage
    from llamake.runtime.console import Console
    from llamake.runtime.model import TOP_P, load
    from llamake.runtime.sampling import Sampler

    model = load(model_file, tokenizer, threads, chat)
    gc.freeze()
    gc.enable()
    # Stock `run` mends values out of range in the same way.
    sampler = Sampler(
        max(temperature, 0.0), top_p if 0 <= top_p <= 1 else TOP_P, seed if seed > 0 else None
    )
    console = Console(model, sampler, steps, echo, speculate)
    if mode == "chat":
        console.chat(system_prompt, prompt)
    elif mode == "infill":
        console.infill(prompt or "", suffix or "")
    else:
        console.generate(prompt or "")
    console.report_speed()
