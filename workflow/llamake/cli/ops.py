"""`llamake ops`: use the operator census to port models to a back end."""

import json
import sys
from dataclasses import asdict
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import click

from llamake.census.failure import explain
from llamake.census.gaps import GOALS, Census, Gap, find_gaps, reachable, read_supported
from llamake.census.summary import read_census
from llamake.errors import LlamakeError
from llamake.locations import RESULTS_DIR

if TYPE_CHECKING:
    from llamake.census.replay import Outcome

census_option = click.option(
    "--census",
    "census_file",
    type=click.Path(path_type=Path),
    default=RESULTS_DIR / "ops" / "operators.json",
    show_default=True,
    help="What `llamake build ops` wrote.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group("ops")
def command() -> None:
    """Check and test a back end against the operator census."""


@command.command()
@click.argument("supported_file", metavar="SUPPORTED.txt", type=click.Path(path_type=Path))
@click.option("--goal", type=click.Choice(list(GOALS)), help="Only this one. Default: both.")
@click.option("--strict", is_flag=True, help="Exit with 1 if a model lacks an operator.")
@census_option
@json_option
def check(
    supported_file: Path, goal: str | None, strict: bool, census_file: Path, as_json: bool
) -> None:
    """Say which models a back end can run, and what each still lacks.

    SUPPORTED.txt lists the back end's operators, one a line, such as aten.add.Tensor.
    """
    census = read_census(census_file)
    available = reachable(census, read_supported(supported_file))
    gaps = {name: find_gaps(census, available, name) for name in ([goal] if goal else GOALS)}
    if as_json:
        report = {name: {label: asdict(gap) for label, gap in gaps[name].items()} for name in gaps}
        click.echo(json.dumps(report | {"untraced": census["untraced"]}, indent=2))
    else:
        for name in gaps:
            _print_gaps(census, name, gaps[name])
        for name, reason in census["untraced"].items():
            click.echo(f"{name} was not traced: {reason}")
    if strict and any(gap.missing for found in gaps.values() for gap in found.values()):
        sys.exit(1)


def _print_gaps(census: Census, goal: str, gaps: dict[str, Gap]) -> None:
    running = sum(not gap.missing for gap in gaps.values())
    click.echo(f"{goal.capitalize()}: {running} of {len(census['models'])} models run")
    width = max(map(len, census["models"]))
    for label in sorted(gaps, key=lambda label: len(gaps[label].missing)):
        missing = gaps[label].missing
        verdict = f"lacks {len(missing)}" if missing else "runs"
        listed = f": {' '.join(missing)}" if missing else ""
        click.echo(f"  {label:{width}}  {verdict} with {gaps[label].route}{listed}")
    for label in sorted(census["models"].keys() - gaps.keys()):
        click.echo(f"  {label:{width}}  unknown: its {goal} could not be traced")
    click.echo()


@command.command()
@click.argument("patterns", metavar="[OPERATOR]...", nargs=-1)
@click.option("--device", help="A PyTorch device. Default: the accelerator, or else cpu.")
@click.option("--import", "modules", multiple=True, help="A module that provides the device.")
@click.option("--every-shape", is_flag=True, help="All recorded calls, not one of each variety.")
@click.option(
    "--max-elements",
    type=click.IntRange(min=1),
    default=40_000_000,
    show_default=True,
    help="Skip a call whose tensors hold more in all.",
)
@census_option
@json_option
def replay(
    patterns: tuple[str, ...],
    device: str | None,
    modules: tuple[str, ...],
    every_shape: bool,
    max_elements: int,
    census_file: Path,
    as_json: bool,
) -> None:
    """Run the recorded calls on a device, and compare the results with the CPU's.

    An OPERATOR may hold wildcards, as in 'aten.index*'. Exits with 1 if a call fails.
    """
    census = read_census(census_file)
    names = _matching(list(census["operators"]), patterns)
    from llamake.census.replay import open_device, replay_operator

    _import_back_end(modules)
    opened = open_device(device)
    outcomes = []
    for name in names:
        calls = census["operators"][name]["calls"]
        outcomes.append(replay_operator(name, calls, opened, max_elements, every_shape))
        if not as_json:
            _print_outcome(outcomes[-1])
    if as_json:
        report = {"device": str(opened), "operators": [asdict(outcome) for outcome in outcomes]}
        click.echo(json.dumps(report, indent=2))
    else:
        _print_totals(outcomes, str(opened))
    if any(each.failures for each in outcomes) or not any(each.passed for each in outcomes):
        sys.exit(1)


def _matching(names: list[str], patterns: tuple[str, ...]) -> list[str]:
    chosen: set[str] = set()
    for pattern in patterns or ["*"]:
        forms = (pattern, f"{pattern}.*", f"aten.{pattern}", f"aten.{pattern}.*")
        found = {name for name in names if any(fnmatchcase(name, form) for form in forms)}
        if not found:
            raise LlamakeError(f"No operator matches {pattern!r}: operators.txt lists them.")
        chosen |= found
    return sorted(chosen)


def _import_back_end(modules: tuple[str, ...]) -> None:
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            raise LlamakeError(
                f"--import {module}: {explain(error)}. Install it, or add its folder to PYTHONPATH."
            ) from error


def _print_outcome(outcome: "Outcome") -> None:
    verdict = "FAIL" if outcome.failures else "ok" if outcome.passed else "skip"
    judged = outcome.passed + len(outcome.failures)
    skipped = f", {len(outcome.skipped)} skipped ({outcome.skipped[0]})" if outcome.skipped else ""
    click.echo(f"{verdict:4} {outcome.operator}: {outcome.passed} of {judged} agree{skipped}")
    for failure in outcome.failures[:1]:
        click.echo(f"       {failure['reason']}\n       for {json.dumps(failure['arguments'])}")


def _print_totals(outcomes: "list[Outcome]", device: str) -> None:
    wrong = sum(bool(outcome.failures) for outcome in outcomes)
    passed = sum(outcome.passed for outcome in outcomes)
    failed = sum(len(outcome.failures) for outcome in outcomes)
    skipped = sum(len(outcome.skipped) for outcome in outcomes)
    click.echo(
        f"\n{wrong} of {len(outcomes)} operators fail on {device}. "
        f"Calls: {passed} agree, {failed} fail, {skipped} skipped."
    )
    if device == "cpu":
        click.echo("The CPU was compared with itself. Pass --device to test another.")
