"""Generates token ids, checking guessed tokens in the same pass where that is faster."""

import time
from collections.abc import Container, Iterator, Sequence

from llamake.runtime.core import Core
from llamake.runtime.drafting import Drafter
from llamake.runtime.sampling import Sampler


def generate_tokens(
    core: Core,
    prompt_ids: Sequence[int],
    sampler: Sampler,
    max_tokens: int | None,
    stop_ids: Container[int],
    speculate: bool = True,
) -> Iterator[int]:
    """Ends before a stop id, after `max_tokens`, or when the context is full.

    Every token is sampled from the logits that plain decoding would give it, with the same random
    number. A right guess only means that the next token's logits are already there.
    """
    tokens = list(prompt_ids)
    # The token that follows a full context needs no place in it.
    end = core.architecture.context_length + 1
    if max_tokens is not None:
        if max_tokens <= 0:
            return
        end = min(end, len(tokens) + max_tokens)
    guesses: list[int] = []
    rows = core.evaluate(tokens)
    drafter = Drafter(tokens) if speculate else None
    while True:
        for logits, guess in zip(rows, [*guesses, None], strict=True):
            token = sampler.sample(logits)
            if token in stop_ids:
                return
            yield token
            tokens.append(token)
            if drafter:
                drafter.append(token)
            if token != guess:
                break
        if len(tokens) >= end:
            return
        guesses = drafter.draft(end - len(tokens) - 1) if drafter else []
        started = time.perf_counter()
        rows = core.evaluate(tokens + guesses, len(guesses) + 1)
        if drafter:
            drafter.record(len(guesses), time.perf_counter() - started)
