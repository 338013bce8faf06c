"""The `llamake` command. Each subcommand is a module beside this one, imported when used."""

import errno
import os
from importlib import import_module
from typing import Any

import click

from llamake import __version__
from llamake.errors import LlamakeError
from llamake.machine import explain_os_error

COMMANDS = ["build", "run", "export", "tokenizer", "bench", "cache", "ops", "doctor"]


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # numpy's BLAS would spin a thread per core. The reference has threads of its own.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        return import_module(f"llamake.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except LlamakeError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            if error.errno == errno.EPIPE:  # click ends quietly when a reader such as head leaves
                raise
            raise click.ClickException(explain_os_error(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="llamake")
def main() -> None:
    """Build, verify and run Llama-family model files."""
