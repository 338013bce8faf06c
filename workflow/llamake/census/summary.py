"""Many traces as one census: the contents of operators.json."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from llamake.census.gaps import GOALS, Census, implementation_order, reachable
from llamake.errors import LlamakeError
from llamake.files import read_json

FORMAT = 1
PHASES = [phase for phases in GOALS.values() for phase in phases]

Trace = dict[str, Any]


def calls_of(trace: Trace) -> list[dict[str, Any]]:
    return [
        call
        for phases in trace["routes"].values()
        for phase in phases.values()
        for call in phase["calls"]
    ]


def summarize(
    about: dict[str, dict[str, Any]], traces: dict[str, Trace], decomposed: dict[str, Any]
) -> Census:
    """`about` describes each model, under the same labels as `traces`."""
    census: Census = {
        "format": FORMAT,
        "models": {label: about[label] | _model(trace) for label, trace in traces.items()},
        "operators": _operators(traces),
        "decompositions": dict(sorted(decomposed["recipes"].items())),
    }
    shares = [model["flop_shares"] for model in census["models"].values() if model["flop_shares"]]
    from_core = reachable(census, decomposed["core"])
    for name, operator in census["operators"].items():
        status = "decomposes" if name in from_core else "neither"
        operator["core_aten"] = "core" if name in decomposed["core"] else status
        operator["flop_share"] = sum(share.get(name, 0) for share in shares) / (len(shares) or 1)
    census["order"] = implementation_order(census)
    return census


def read_census(path: Path) -> Census:
    if not path.exists():
        raise LlamakeError(f"{path} does not exist: run `llamake build ops` to make the census.")
    census = read_json(path)
    if not isinstance(census, dict) or census.get("format") != FORMAT:
        raise LlamakeError(f"{path} is not a census in format {FORMAT}: run `llamake build ops`.")
    return census


def _model(trace: Trace) -> dict[str, Any]:
    flops = next(iter(trace["routes"].values()))["forward"].get("flops", {})
    total = sum(flops.values())
    return {
        "layers": trace["layers"],
        "traced_layers": trace["traced_layers"],
        "tokens": trace["tokens"],
        "forward_flops": total or None,
        "flop_shares": {name: count / total for name, count in sorted(flops.items())},
        "routes": {
            route: {name: _phase(phase) for name, phase in phases.items()}
            for route, phases in trace["routes"].items()
        },
    }


def _phase(phase: dict[str, Any]) -> dict[str, Any]:
    counts: Counter[str] = Counter()
    for call in phase["calls"]:
        counts[call["operator"]] += call["count"]
    kept = {key: phase[key] for key in ("narrow", "failure") if key in phase}
    return kept | {"counts": dict(sorted(counts.items()))}


def _operators(traces: dict[str, Trace]) -> dict[str, dict[str, Any]]:
    distinct: dict[str, dict[str, dict[str, Any]]] = {}
    for label, trace in traces.items():
        for phases in trace["routes"].values():
            for phase, recorded in phases.items():
                for call in recorded["calls"]:
                    record = {key: call[key] for key in ("arguments", "outputs")}
                    record["narrow"] = recorded["narrow"]
                    records = distinct.setdefault(call["operator"], {})
                    record = records.setdefault(json.dumps(record), record | _unused())
                    _add_use(record, [label], [phase], call["count"])
    return {name: _operator(list(distinct[name].values())) for name in sorted(distinct)}


def _operator(calls: list[dict[str, Any]]) -> dict[str, Any]:
    operator = _unused()
    for call in calls:
        _add_use(operator, call["models"], call["phases"], call["count"])
    return operator | {"calls": calls}


def _unused() -> dict[str, Any]:
    return {"models": [], "phases": [], "count": 0}


def _add_use(record: dict[str, Any], models: list[str], phases: list[str], count: int) -> None:
    record["models"] = sorted({*record["models"], *models})
    record["phases"] = sorted({*record["phases"], *phases}, key=PHASES.index)
    record["count"] += count
