"""Which models a set of operators runs, and what to implement next. Needs no PyTorch."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llamake.census.attention import attention_role
from llamake.errors import LlamakeError

Census = dict[str, Any]  # the contents of operators.json

GOALS = {
    "inference": ("forward", "decode", "generate"),
    "training": ("loss", "backward", "optimizer"),
}
_OPERATOR = re.compile(r"(?:torch\.ops\.)?(?:(aten)\.|(\w+)::|(\w+)\.(?=\w+\.))?(\w+)(?:\.(\w+))?")


@dataclass(frozen=True)
class Gap:
    route: str  # the one that lacks least
    missing: list[str]


def read_supported(path: Path) -> set[str]:
    """One operator a line, as PyTorch prints it (aten.add.Tensor) or registers it (aten::mm)."""
    supported = set()
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if not (text := line.partition("#")[0].strip()):
            continue
        if not (match := _OPERATOR.fullmatch(text)):
            raise LlamakeError(
                f"{path}, line {number}: {text[:80]!r} is not an operator. "
                "Write one a line in UTF-8, such as aten.add.Tensor."
            )
        namespace = match[2] or match[3] or "aten"
        supported.add(f"{namespace}.{match[4]}.{match[5] or 'default'}")
    return supported


def reachable(census: Census, supported: Iterable[str]) -> set[str]:
    """The supported operators and all that decompose into them, in any number of steps."""
    available = set(supported)
    fused = {attention_role(name) for name in available} - {None}
    available |= {name for name in census["operators"] if attention_role(name) in fused}
    while gained := {
        name
        for name, recipes in census["decompositions"].items()
        if name not in available and any(map(available.issuperset, recipes))
    }:
        available |= gained
    return available


def find_gaps(census: Census, available: set[str], goal: str) -> dict[str, Gap]:
    """Each model's gap. A model whose phases for this goal could not be traced is left out."""
    gaps = {}
    for label, model in census["models"].items():
        options = [
            Gap(route, sorted(needed - available))
            for route, phases in model["routes"].items()
            if (needed := _needs(phases, goal))
        ]
        if options:
            gaps[label] = min(options, key=lambda gap: len(gap.missing))
    return gaps


def implementation_order(census: Census) -> list[dict[str, Any]]:
    """Steps that each unlock the most models for an operator: inference first, then training."""
    steps = []
    done: set[str] = set()
    for goal in GOALS:
        waiting = find_gaps(census, reachable(census, done), goal)
        while waiting:
            options = {
                operators: _unlocked(census, done.union(operators), goal, waiting)
                for operators in _candidates(census, done, waiting)
            }
            best = max(options, key=lambda added: len(options[added]) / (len(added) or 0.5))
            steps.append({"goal": goal, "operators": list(best), "unlocks": options[best]})
            done.update(best)
            gaps = find_gaps(census, reachable(census, done), goal)
            waiting = {label: gaps[label] for label in waiting if label not in options[best]}
    return steps


def _needs(phases: dict[str, Any], goal: str) -> set[str]:
    wanted = [phases[phase] for phase in GOALS[goal] if phase in phases]
    if any("failure" in phase for phase in wanted):
        return set()
    return {name for phase in wanted for name in phase["counts"]}


def _candidates(census: Census, done: set[str], gaps: dict[str, Gap]) -> list[tuple[str, ...]]:
    """Each distinct gap, most wanted operator first, without those that the rest would bring."""
    wanted = Counter(name for gap in gaps.values() for name in gap.missing)
    candidates = []
    for missing in dict.fromkeys(tuple(gap.missing) for gap in gaps.values()):
        kept = sorted(missing, key=lambda name: -wanted[name])
        for name in reversed(kept.copy()):
            others = done.union(kept) - {name}
            if name in reachable(census, others):
                kept.remove(name)
        candidates.append(tuple(kept))
    return candidates


def _unlocked(census: Census, supported: set[str], goal: str, waiting: Iterable[str]) -> list[str]:
    gaps = find_gaps(census, reachable(census, supported), goal)
    return [label for label in waiting if not gaps[label].missing]
