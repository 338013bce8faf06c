"""`llamake doctor`: what this machine can build and run, and why a device fails."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

import click

from llamake.doctor.logs import explain_log
from llamake.doctor.tables import checkup_table, explanation_table
from llamake.errors import LlamakeError

MAX_LOG_BYTES = 32 << 20


@click.command("doctor")
@click.option(
    "--configfile",
    "config_files",
    multiple=True,
    type=click.Path(path_type=Path),
    help="The config to check. Default: the one that a build here would read.",
)
@click.option(
    "--explain",
    "log",
    metavar="LOG",
    type=click.File("rb"),
    help="Find the root cause in a CANN or CUDA error log; - reads standard input.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 3600, min_open=True),
    default=10,
    show_default=True,
    help="Seconds that each accelerator's runtime gets.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    config_files: tuple[Path, ...], log: BinaryIO | None, timeout: float, as_json: bool
) -> None:
    """Say what this machine can build and run.

    Exits with 1 only if the configured build cannot work.
    """
    if log:
        found = explain_log(_read_log(log))
        click.echo(json.dumps(asdict(found), indent=2) if as_json else explanation_table(found))
        return
    from llamake.doctor.checkup import examine

    checkup = examine(config_files, timeout)
    click.echo(json.dumps(asdict(checkup), indent=2) if as_json else checkup_table(checkup))
    if not checkup.can_build:
        sys.exit(1)


def _read_log(log: BinaryIO) -> str:
    content = log.read(MAX_LOG_BYTES + 1)
    if len(content) > MAX_LOG_BYTES:
        raise LlamakeError(
            f"{log.name} is over {MAX_LOG_BYTES >> 20} MiB. Pass the part around its first error."
        )
    return content.decode(errors="replace")
