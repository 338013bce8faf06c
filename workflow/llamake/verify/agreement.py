"""How closely two sets of logits agree, and the limits that they are held to."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]

# A token is tied for first place when it trails by this share of the logits' standard deviation.
_TIE = 0.05


@dataclass(frozen=True)
class Limits:
    max_kl: float = math.inf
    min_top1: float = 0.0

    def loosened_to(self, max_kl: float = 0.0, min_top1: float = 1.0) -> "Limits":
        return Limits(max(self.max_kl, max_kl), min(self.min_top1, min_top1))


@dataclass(frozen=True)
class Agreement:
    positions: int
    mean_kl: float
    top1: float  # share of positions with the same likeliest token
    top1_or_tied: float

    def __str__(self) -> str:
        return f"mean KL {self.mean_kl:.2g}, top-1 {self.top1:.1%} over {self.positions} positions"


def measure(expected: Iterable[Logits], actual: Iterable[Logits]) -> Agreement:
    """Both yield one row of finite logits a position."""
    rows = [_measure_position(*pair) for pair in zip(expected, actual, strict=True)]
    return Agreement(len(rows), *np.mean(rows, axis=0).tolist())


def breaches(agreement: Agreement, limits: Limits, forgive_ties: bool = False) -> list[str]:
    """The limits that are broken, in words."""
    top1 = agreement.top1_or_tied if forgive_ties else agreement.top1
    broken = []
    if agreement.mean_kl > limits.max_kl:
        broken.append(f"max_kl is {limits.max_kl:g}")
    if top1 < limits.min_top1:
        broken.append(f"min_top1 is {limits.min_top1:g}")
    return broken


def _measure_position(expected: Logits, actual: Logits) -> tuple[float, bool, bool]:
    (p, log_p), (_, log_q) = _softmax(expected), _softmax(actual)
    kl = max(0.0, float(np.einsum("i,i", p, log_p - log_q)))
    shortfall = expected.max() - expected[actual.argmax()]
    return kl, bool(shortfall == 0), bool(shortfall == 0 or shortfall <= _TIE * expected.std())


def _softmax(logits: Logits) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The probabilities and their logarithms."""
    shifted = logits.astype(np.float64) - logits.max()
    weights = np.exp(shifted)
    total = weights.sum()
    return weights / total, shifted - np.log(total)
