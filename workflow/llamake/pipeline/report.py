"""A variant's page in `snakemake --report`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from llamake.files import read_json
from llamake.locations import ROOT_DIR
from llamake.pipeline.job import StepRun
from llamake.pipeline.variant import Variant
from llamake.progress import format_size

TEMPLATE = ROOT_DIR / "workflow" / "report" / "variant.html.jinja"
PLOT_WIDTH, PLOT_HEIGHT = 600, 220
MOST_TICKS = 12


class Plot(NamedTuple):
    """In SVG coordinates, with errors on a logarithmic axis."""

    lines: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, int]]
    y_ticks: list[tuple[float, str]]
    width: int = PLOT_WIDTH
    height: int = PLOT_HEIGHT


def plot_errors(errors: Mapping[str, Sequence[float]]) -> Plot | None:
    """Relative error by layer for each export that has any."""
    positive = [error for series in errors.values() for error in series if error > 0]
    if not positive:
        return None
    low, high = math.floor(math.log10(min(positive))), math.floor(math.log10(max(positive))) + 1
    layers = max(map(len, errors.values()))

    def x(layer: int) -> float:
        return round((layer + 0.5) / layers * PLOT_WIDTH, 1)

    def y(error: float) -> float:
        return round((high - math.log10(error)) / (high - low) * PLOT_HEIGHT, 1)

    lines = {
        name: [(x(layer), y(error)) for layer, error in enumerate(series) if error > 0]
        for name, series in errors.items()
        if any(series)
    }
    x_ticks = [(x(layer), layer) for layer in range(0, layers, math.ceil(layers / MOST_TICKS))]
    return Plot(lines, x_ticks, [(y(10.0**power), f"1e{power}") for power in range(low, high + 1)])


def render_page(variant: Variant, manifest: Mapping[str, Any]) -> str:
    from jinja2 import Environment, StrictUndefined

    reports = {export: read_json(variant.smoke_file(export)) for export in variant.exports}
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    return environment.from_string(TEMPLATE.read_text(encoding="utf-8")).render(
        label=variant.label,
        manifest=manifest,
        reports=reports,
        plot=plot_errors({export: report["error_by_layer"] for export, report in reports.items()}),
        runs=filter(None, (StepRun.read(variant.step_file(step)) for step in variant.steps)),
        format_size=format_size,
    )
