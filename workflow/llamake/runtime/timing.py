"""Speed as llama-bench measures it: random tokens, no sampling, no speculation."""

import random
import time

from llamake.runtime.core import Core


def prefill_rate(core: Core, count: int, depth: int = 0) -> float:
    """Tokens a second for one prompt of `count` tokens, after `depth` others."""
    return _rate(core, [_random_tokens(core, count)], depth)


def decode_rate(core: Core, count: int, depth: int = 0) -> float:
    """Tokens a second for `count` passes of one token each, after `depth` others."""
    return _rate(core, [[token] for token in _random_tokens(core, count)], depth)


def _random_tokens(core: Core, count: int) -> list[int]:
    return random.Random(0).choices(range(core.architecture.vocab_size), k=count)


def _rate(core: Core, passes: list[list[int]], depth: int) -> float:
    core.truncate(depth)
    if missing := depth - len(core.tokens):
        core.forward(_random_tokens(core, missing))
    started = time.perf_counter()
    for tokens in passes:
        core.forward(tokens)
    return sum(map(len, passes)) / (time.perf_counter() - started)
