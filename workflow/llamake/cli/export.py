"""`llamake export`: one export to a real file, with the flags of llama2.c's export.py."""

import re
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from llamake.checkpoint.files import is_instruct_name
from llamake.errors import LlamakeError
from llamake.export.targets import BIN_VERSIONS, GGUF_PRECISIONS
from llamake.machine import usable_cores
from llamake.progress import format_size, say

_PATH = click.Path(path_type=Path)
_BIN_NAMES = {version: name for name, version in BIN_VERSIONS.items()}


def _parse_scaling(_: click.Context, __: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    import yaml

    with suppress(ValueError, yaml.YAMLError):
        if short := re.fullmatch(r"(?!factor)([a-z]\w*)(?::(.+))?", text):
            return {"rope_type": short[1]} | ({"factor": float(short[2])} if short[2] else {})
        if isinstance(scaling := yaml.safe_load(text), dict):
            return scaling
    raise click.BadParameter("write it as linear:4, llama3:8, none, or a JSON object.")


@click.command("export")
@click.argument("out", type=_PATH)
@click.option("--meta-llama", type=_PATH, metavar="DIR", help="A folder in Meta's layout.")
@click.option("--hf", metavar="DIR_OR_ID", help="A Hugging Face folder, or a repository's name.")
@click.option("--checkpoint", type=_PATH, metavar="FILE", help="A llama2.c .pt or .bin, or a GGUF.")
@click.option("--revision", help="The branch, tag or commit of a repository.")
@click.option(
    "--version",
    type=click.IntRange(0, 2),
    help="llama2.c's layout: 0 is float32 for `run`, 1 float32 with a header, 2 Q8_0 for `runq`.  "
    "[default: 0]",
)
@click.option(
    "--precision",
    type=click.Choice(GGUF_PRECISIONS, case_sensitive=False),
    help="For OUT.gguf.  [default: the one in OUT's name, else f32]",
)
@click.option(
    "--dtype",
    type=click.Choice(["fp32", "fp16"]),
    help="As in export.py, it has no effect on versions 0 to 2.",
)
@click.option("-z", "--tokenizer", type=_PATH, help="A tokenizer in place of the checkpoint's.")
@click.option("--chat", help="none, a known template's name, or a Jinja file.")
@click.option("--context-length", type=click.IntRange(1), help="In place of the checkpoint's.")
@click.option(
    "--rope-scaling",
    callback=_parse_scaling,
    help="linear:FACTOR, llama3:FACTOR, none, or a JSON object as in config.json.",
)
@click.option("--verify", is_flag=True, help="Run the smoke test, and write OUT only if it passes.")
@click.option(
    "--verify-checklist/--no-verify-checklist",
    default=True,
    help="Check a Meta folder's MD5s.  [default: on]",
)
@click.option("--threads", type=click.IntRange(1), help="[default: all usable cores]")
def command(out: Path, **options: Any) -> None:
    """Write a checkpoint as OUT.gguf for llama.cpp or, under any other name, for llama2.c."""
    name = _export_name(out, options["version"], options["precision"], options["dtype"])
    source, source_name = _source(**options)

    from llamake.checkpoint.model import Overrides
    from llamake.pipeline.one_export import OneExport

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the partial file is removed
    overrides = Overrides(
        **{key: options[key] for key in ("tokenizer", "chat", "context_length", "rope_scaling")},
        named_instruct=is_instruct_name(source_name),
    )
    threads = min(options["threads"] or usable_cores(), usable_cores())
    job = OneExport(source, overrides, name, out, threads)
    size = job.run(options["verify"], options["verify_checklist"])
    for note in job.notes:
        say(f"Note: {note}")
    click.echo(f"wrote {out} ({name}, {format_size(size)})")
    click.echo(job.verdict or "It ran no smoke test: --verify runs one.")


def _export_name(out: Path, version: int | None, precision: str | None, dtype: str | None) -> str:
    if out.suffix.lower() == ".gguf":
        if version is not None or dtype is not None:
            raise click.UsageError("A .gguf file takes --precision, not --version or --dtype.")
        words = out.stem.lower().replace("-", ".").split(".")
        named = next((word for word in reversed(words) if word in GGUF_PRECISIONS), "f32")
        return f"{precision or named}.gguf"
    if precision is not None:
        raise click.UsageError(
            "--precision is for a .gguf file. For llama2.c, --version 0 is float32 and 2 is Q8_0."
        )
    if dtype == "fp16":
        say("Note: --dtype has no effect on llama2.c's files. For float16, write a .gguf.")
    return _BIN_NAMES[version or 0]


def _source(
    meta_llama: Path | None, hf: str | None, checkpoint: Path | None, revision: str | None, **_: Any
) -> tuple[Path, str]:
    """The checkpoint, downloaded if need be, and the name that the user knows it by."""
    given = [Path(each).expanduser() for each in (meta_llama, hf, checkpoint) if each is not None]
    if len(given) != 1:
        raise click.UsageError("Give exactly one of --meta-llama, --hf and --checkpoint.")
    path = given[0]
    # What starts with a local folder is a path, even if mistyped, unless it has a revision.
    is_local = path.exists() or (path.parent.exists() and not revision)
    if hf and re.fullmatch(r"\w[\w.-]*/[\w.-]+", hf) and not is_local:
        from llamake.sources.hub import download_checkpoint

        return download_checkpoint(hf, revision), path.name
    if revision:
        raise LlamakeError(f"--revision is for a repository on the hub, and {path} is not one.")
    return path, path.absolute().name
