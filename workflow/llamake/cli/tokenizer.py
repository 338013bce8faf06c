"""`llamake tokenizer`: one tokenizer build."""

from pathlib import Path

import click

from llamake.errors import LlamakeError


@click.command("tokenizer")
@click.option(
    "-t",
    "--tokenizer-model",
    "source",
    type=click.Path(path_type=Path),
    default="tokenizer.model",
    show_default=True,
    help="A tokenizer.model, tokenizer.json, tokenizer.bin or GGUF file, or a checkpoint folder.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="OUT.gguf for llama.cpp; any other name for llama2.c.  [default: the source's, as .bin]",
)
def command(source: Path, output: Path | None) -> None:
    """Write llama2.c's tokenizer.bin, or a vocabulary-only GGUF."""
    from llamake.tokenizer.gguf import write_tokenizer_gguf
    from llamake.tokenizer.llama2c import write_tokenizer_bin
    from llamake.tokenizer.reader import read_vocabulary

    vocabulary = read_vocabulary(source)
    output = output or (source / "tokenizer.bin" if source.is_dir() else source.with_suffix(".bin"))
    inputs = [source / "tokenizer.model", source / "tokenizer.json", source]
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise LlamakeError(f"{output} is the source itself. Name another output with -o.")
    if output.suffix == ".gguf":
        write_tokenizer_gguf(vocabulary, output)
    else:
        write_tokenizer_bin(vocabulary, output)
        if vocabulary.squeeze_spaces:
            click.echo(
                "Note: the source sets remove_extra_whitespaces, for which llama2.c's format has "
                "no field. A .gguf keeps it.",
                err=True,
            )
    click.echo(f"wrote {output} ({len(vocabulary)} tokens)")
