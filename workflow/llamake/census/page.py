"""The census as one HTML page that needs no other file."""

from pathlib import Path

from jinja2 import Environment, StrictUndefined

from llamake.census.gaps import GOALS, Census

TEMPLATE_FILE = Path(__file__).with_name("page.html.jinja")


def render_page(census: Census) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"percent": _percent, "short": _short}
    operators = census["operators"]
    return environment.from_string(TEMPLATE_FILE.read_text("utf-8")).render(
        census,
        rows=sorted(
            operators,
            key=lambda name: (-operators[name]["flop_share"], -len(operators[name]["models"])),
        ),
        uses={label: _uses(model["routes"]) for label, model in census["models"].items()},
        inference=set(GOALS["inference"]),
    )


def _uses(routes: dict[str, Census]) -> dict[str, list[str]]:
    """The phases in which a model calls each operator, on any route."""
    uses: dict[str, list[str]] = {}
    for phases in routes.values():
        for phase, recorded in phases.items():
            for name in recorded["counts"]:
                if phase not in uses.setdefault(name, []):
                    uses[name].append(phase)
    return uses


def _percent(share: float) -> str:
    if not share:
        return ""
    return "<0.01%" if share < 1e-4 else f"{share:.2%}"


def _short(operator: str) -> str:
    return operator.removeprefix("aten.").removesuffix(".default")
