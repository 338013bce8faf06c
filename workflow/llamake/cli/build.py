"""`llamake build`: the Snakemake workflow, from any folder."""

import os
import sys

import click

from llamake.locations import ROOT_DIR

CONFIGFILE_FLAGS = ("--configfile", "--configfiles")
SCHEDULING_FLAGS = ("-c", "--cores", "-j", "--jobs", "--profile", "--executor")
CONFIG_SUFFIXES = (".yaml", ".yml", ".json")


def targets_first(arguments: list[str]) -> list[str]:
    """Move the targets that --configfile would swallow to the front."""
    targets: list[str] = []
    rest: list[str] = []
    files_seen = None  # since the flag; None outside its arguments
    for argument in arguments:
        is_file = argument.lower().endswith(CONFIG_SUFFIXES) and not argument.startswith("results/")
        if argument.startswith("-"):
            files_seen = 0 if argument in CONFIGFILE_FLAGS else None
        elif files_seen and not is_file:
            targets.append(argument)
            continue
        elif files_seen is not None:
            files_seen += 1
        rest.append(argument)
    return targets + rest


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...]) -> None:
    """Run the workflow in this folder. ARGUMENTS go to Snakemake, as in `--cores 8 all`.

    The config is ./config.yaml if there is one, or the file given with --configfile.
    """
    snakemake = [sys.executable, "-P", "-m", "snakemake", f"--snakefile={ROOT_DIR / 'Snakefile'}"]
    if not any(argument.startswith(SCHEDULING_FLAGS) for argument in arguments):
        snakemake.append("--cores=all")
    os.execv(sys.executable, [*snakemake, *targets_first(list(arguments))])
