"""Guesses the next tokens from earlier text, and decides how many are worth checking."""

import sys
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable

MAX_DRAFT = 23

# A guess is what followed the latest earlier occurrence of the longest of these suffixes.
_SUFFIX_LENGTHS = (1, 2, 3, 4, 6, 9, 16)
# How often such a guess is right, to begin with. Every token corrects it, checked or not.
_PRIOR_HIT_RATES = (0.1, 0.25, 0.35, 0.5, 0.7, 0.85, 0.95)
_LEARNING_RATE = 0.1
# What one more token adds to a pass, as a share of a plain pass, until it has been timed.
_PRIOR_COST = 0.3
_LEAST_COST = 0.02
_BATCH_OVERHEAD = 0.5  # in tokens: what leaving the one-token kernels costs
# A draft must promise this much, because the estimates are rough.
_LEAST_SPEEDUP = 1.1
_TIMINGS_KEPT = 5


def _spell(tokens: Iterable[int]) -> str:
    """One character for each token, so that str.rfind does the searching."""
    return "".join([chr(token % sys.maxunicode) for token in tokens])


def _median(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return ordered[len(ordered) // 2]


class Drafter:
    """Its choices, and so its timings, change how fast tokens come but never which."""

    def __init__(self, tokens: list[int]) -> None:
        self._text = _spell(tokens)
        self._hit_rates = list(_PRIOR_HIT_RATES)
        self._plain_seconds: deque[float] = deque(maxlen=_TIMINGS_KEPT)
        self._costs = deque([_PRIOR_COST], maxlen=_TIMINGS_KEPT)
        self._find_match()

    def append(self, token: int) -> None:
        letter = _spell([token])
        if self._level >= 0:
            hit = self._text[self._source] == letter
            self._hit_rates[self._level] += _LEARNING_RATE * (hit - self._hit_rates[self._level])
        self._text += letter
        self._find_match()

    def draft(self, limit: int) -> list[int]:
        """Up to `limit` guesses: as many as promise the most tokens a second."""
        count = self._best_length(min(limit, MAX_DRAFT)) if self._level >= 0 else 0
        # A match that runs into the end of the text is a loop, and is taken to go on.
        continuation = self._text[self._source : self._source + count]
        return [ord(continuation[index % len(continuation)]) for index in range(count)]

    def record(self, drafted: int, seconds: float) -> None:
        """Learns from the time of a pass that checked `drafted` guesses."""
        if not drafted:
            self._plain_seconds.append(seconds)
        elif self._plain_seconds:
            extra = seconds / min(self._plain_seconds) - 1
            self._costs.append(max(extra / (drafted + _BATCH_OVERHEAD), _LEAST_COST))

    def _find_match(self) -> None:
        self._level, self._source = -1, 0
        end = len(self._text) - 1
        for level, length in enumerate(_SUFFIX_LENGTHS):
            start = self._text.rfind(self._text[-length:], 0, end)
            if start < 0:
                break
            self._level = level
            self._source = end = start + length

    def _best_length(self, limit: int) -> int:
        cost = _median(self._costs)
        best, best_speedup = 0, _LEAST_SPEEDUP
        chance = tokens = 1.0
        for count in range(1, limit + 1):
            matched = _SUFFIX_LENGTHS[self._level] + count - 1
            chance *= self._hit_rates[bisect_right(_SUFFIX_LENGTHS, matched) - 1]
            if chance < cost:
                break
            tokens += chance
            if (speedup := tokens / (1 + cost * (count + _BATCH_OVERHEAD))) > best_speedup:
                best, best_speedup = count, speedup
        return best
