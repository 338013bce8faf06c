"""llama.cpp's side of the inference benchmark, run by a Python that has llama-cpp-python.

Reads a request as JSON from standard input. Prints speeds, or saves the logits of given ids.
"""

import json
import random
import statistics
import sys
import time
from typing import Any

import numpy as np
from llama_cpp import Llama


def rate(model: Llama, passes: int, tokens: int, depth: int) -> float:
    batches = [random.choices(range(model.n_vocab()), k=tokens) for _ in range(passes)]
    model.n_tokens = depth
    started = time.perf_counter()
    for batch in batches:
        model.eval(batch)
    return passes * tokens / (time.perf_counter() - started)


def speeds(model: Llama, request: dict[str, Any]) -> dict[str, float]:
    prompt, steps, depth = request["prompt"], request["steps"], request["depth"]
    rate(model, 1, depth or prompt or 1, 0)  # warms up, and fills the context
    repetitions = range(request["repetitions"])
    return {
        name: statistics.fmean(rate(model, passes, tokens, depth) for _ in repetitions)
        for name, passes, tokens in (("prefill", 1, prompt), ("decode", steps, 1))
        if passes * tokens
    }


def main() -> None:
    request = json.load(sys.stdin)
    ids = request.get("ids")
    model = Llama(
        request["model"],
        n_ctx=len(ids) if ids else request["depth"] + max(request["prompt"], request["steps"]),
        n_threads=request["threads"],
        n_threads_batch=request["threads"],
        flash_attn=request["flash_attention"],
        logits_all=bool(ids),
        verbose=False,
    )
    if ids:
        model.eval(ids)
        np.save(request["out"], model.scores[: len(ids)])
    else:
        print(json.dumps(speeds(model, request)))


if __name__ == "__main__":
    main()
