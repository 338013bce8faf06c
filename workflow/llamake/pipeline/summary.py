"""The table that closes a build."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from llamake.files import read_json
from llamake.pipeline.job import CORE_STEP_FILE, StepRun
from llamake.pipeline.source import Source
from llamake.pipeline.variant import Variant
from llamake.progress import format_size

SAMPLE_CHARACTERS = 60


class Row(NamedTuple):
    artifact: str
    size: str
    status: str
    agreement: str = ""
    generated: str = ""


def printable(text: str) -> str:
    """One line, with nothing in it that a terminal would obey."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def describe_agreement(report: dict[str, Any]) -> str:
    return f"KL {report['mean_kl']:.1e}, top-1 {report['top1']:.0%}"


def _status(step_file: Path, build_id: str) -> str:
    run = StepRun.read(step_file)
    return "built" if run and run.build == build_id and run.origin == "built" else "cached"


def _rows(variant: Variant, build_id: str) -> Iterator[Row]:
    def row(file: Path, step: str, *more: str) -> Row:
        status = _status(variant.step_file(step), build_id)
        return Row(f"{variant.label}/{file.name}", format_size(file.stat().st_size), status, *more)

    for export in variant.exports:
        if variant.weight_file(export).exists() and variant.smoke_file(export).exists():
            report = read_json(variant.smoke_file(export))
            sample = printable(report["samples"][0]["text"])[:SAMPLE_CHARACTERS]
            yield row(
                variant.weight_file(export), f"export {export}", describe_agreement(report), sample
            )
    for file in sorted(variant.results.glob("tokenizer.*"), reverse=True):
        yield row(file, "tokenizer", "same ids")


def _reasons(title: str, runs: Sequence[StepRun | None], build_id: str) -> Iterator[str]:
    steps_by_reason: dict[str, list[str]] = {}
    for run in runs:
        if run and run.build == build_id and run.origin == "built":
            steps_by_reason.setdefault(str(run.why), []).append(run.recipe.step)
    for reason, steps in steps_by_reason.items():
        yield f"{title}ran {', '.join(steps)}: {reason}"


def _remarks(variant: Variant, build_id: str) -> Iterator[str]:
    runs = [StepRun.read(variant.step_file(step)) for step in variant.steps]
    yield from _reasons(f"{variant.label}: ", runs, build_id)
    for key, inference in Source.read(variant).description["inferred"].items():
        yield f"{variant.label}: inferred {key}: {inference}"
    for run in filter(None, runs):
        yield from (f"{variant.label}: {run.recipe.step}: {n}" for n in run.info.get("notes", ()))


def closing_table(variants: Sequence[Variant], build_id: str) -> str:
    """Plain columns that are never wrapped or cut, so that a CI log holds every name whole."""
    rows = [Row("Artifact", "Size", "Status", "Agreement", "Generated")]
    rows += [row for variant in variants for row in _rows(variant, build_id)]
    if core := StepRun.read(CORE_STEP_FILE):
        rows.append(Row("inference core", "", _status(CORE_STEP_FILE, build_id)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    remarks = [*_reasons("", [core], build_id)]
    remarks += [remark for variant in variants for remark in _remarks(variant, build_id)]
    return "\n".join(["", *lines, "", *map(printable, remarks)]).rstrip()
