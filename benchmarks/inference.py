"""Measures the core beside llama.cpp and ik_llama.cpp, alternating in one run.

    python -m benchmarks.inference speed MODEL.gguf... --ik LLAMA_BENCH --llama-cpp PYTHON
    python -m benchmarks.inference accuracy MODEL.gguf... --source HF_FOLDER --llama-cpp PYTHON
    python -m benchmarks.inference speculation INSTRUCT_MODEL.gguf...

LLAMA_BENCH is ik_llama.cpp's llama-bench, and PYTHON has llama-cpp-python installed. Each peer
runs in two settings (run-time repacking; flash attention), and its better one counts.
"""

import argparse
import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import llamake
from benchmarks import inference_engines as engines
from benchmarks.inference_tasks import PASSAGE, REQUESTS
from llamake.checkpoint.reader import open_checkpoint
from llamake.checkpoint.tensor import Stored
from llamake.machine import usable_cores
from llamake.runtime.sampling import Sampler
from llamake.tokenizer.prompts import chat_ids, prompt_ids

Result = dict[str, Any]
Timer = Callable[[engines.Workload], engines.Rates]


def bytes_per_token(model: Path, position: int) -> int:
    """What decoding must read: the weights but for an untied embedding, and the KV cache."""
    checkpoint = open_checkpoint(model)
    a, tensors = checkpoint.architecture, dict(checkpoint.tensors)
    if not a.tied_output:
        del tensors["token_embd.weight"]
    weights = sum(t.end - t.offset for t in tensors.values() if isinstance(t, Stored))
    item = 4 if tensors["blk.0.attn_k.weight"].dtype == "f32" else 2
    seen = min(position, a.sliding_window or position)
    return weights + 2 * a.n_layers * a.n_kv_heads * a.head_size * seen * item


def contenders(options: argparse.Namespace) -> list[tuple[str, Timer]]:
    timers: list[tuple[str, Timer]] = [("llamake", engines.time_llamake)]
    for setting in (False, True):
        if options.ik:
            timers.append(("ik_llama.cpp", partial(engines.time_ik, options.ik, setting)))
        if options.llama_cpp:
            timer = partial(engines.time_llama_cpp, options.llama_cpp, setting)
            timers.append(("llama.cpp", timer))
    return timers


def speed(model: Path, options: argparse.Namespace, scratch: Path) -> Result:
    prompt = 0 if options.depth else options.prompt
    sizes = (prompt, options.steps, options.depth, options.repetitions)
    work = engines.Workload(str(model), options.threads, *sizes)
    probe, timers = engines.build_bandwidth_probe(scratch), contenders(options)
    bandwidths = []
    samples: list[list[engines.Rates]] = [[] for _ in timers]
    for _ in range(options.rounds):
        bandwidths.append(float(engines.output_of(probe, options.threads)))
        for (_, timer), rates in zip(timers, samples, strict=True):
            rates.append(timer(work))

    best: dict[str, dict[str, float]] = defaultdict(dict)
    for (engine, _), rates in zip(timers, samples, strict=True):
        for test in rates[0]:
            middle = median(each[test] for each in rates)
            best[test][engine] = max(best[test].get(engine, 0), middle)
    limit = median(bandwidths) / bytes_per_token(model, options.depth + options.steps // 2)
    print(f"  memory {median(bandwidths) / 1e9:.1f} GB/s, so at most {limit:.1f} tokens/s")
    for test, by_engine in best.items():
        for engine, rate in by_engine.items():
            line = f"  {test:8}{engine:14}{rate:9.1f} tokens/s"
            line += f", {rate / limit:.0%} of the limit" if test == "decode" else ""
            ratio = by_engine["llamake"] / rate
            print(line + (f"; llamake is {ratio:.2f} times as fast" if engine != "llamake" else ""))
    runs = [[engine, rates] for (engine, _), rates in zip(timers, samples, strict=True)]
    return {"medians": best, "decode_limit": limit, "bandwidths": bandwidths, "samples": runs}


def accuracy(model: Path, options: argparse.Namespace, scratch: Path) -> Result:
    from tests.support.peers import mean_kl, transformers_logits

    ours = llamake.load(model, threads=options.threads)
    ids = prompt_ids(ours.tokenizer, PASSAGE)
    expected = transformers_logits(options.source, ids)
    logits = {"llamake": ours.logits(ids)}
    if options.llama_cpp:
        out = scratch / "logits.npy"
        request = {"model": str(model), "ids": ids, "out": str(out), "threads": options.threads}
        engines.ask_llama_cpp(options.llama_cpp, flash_attention=False, **request)
        logits["llama.cpp"] = np.load(out)
    result: Result = {"tokens": len(ids)}
    for engine, actual in logits.items():
        kl, error = mean_kl(expected, actual), float(np.abs(expected - actual).max())
        top1 = float(np.mean(expected.argmax(-1) == actual.argmax(-1)))
        result[engine] = {"mean_kl": kl, "top1": top1, "largest_logit_error": error}
        print(f"  {engine:10} KL {kl:.2e}, top-1 {top1:.1%}, logits within {error:.1e}", end="")
        print(f" ({len(ids)} tokens)")
    return result


def generate(
    model: llamake.Model, ids: list[int], temperature: float, steps: int, speculate: bool
) -> tuple[list[int], float]:
    """The tokens, and their rate from the first on: the prompt's time is left out."""
    tokens = model.tokens(ids, Sampler(temperature, 0.9, seed=1), steps, speculate)
    first = next(tokens)
    started = time.perf_counter()
    rest = list(tokens)
    return [first, *rest], len(rest) / (time.perf_counter() - started)


def speculation(model: Path, options: argparse.Namespace, scratch: Path) -> Result:
    ours = llamake.load(model, threads=options.threads)
    result: Result = {}
    for task, request in REQUESTS.items():
        ids = chat_ids(ours.tokenizer, [{"role": "user", "content": request}])
        for temperature in (0, 1):
            run = partial(generate, ours, ids, temperature, options.steps)
            pairs = [(run(False), run(True)) for _ in range(options.rounds)]
            if any(plain[0] != guessed[0] for plain, guessed in pairs):
                raise SystemExit(f"Speculation changed the output of {task}.")
            rate = median(plain[1] for plain, _ in pairs)
            gain = median(guessed[1] / plain[1] for plain, guessed in pairs)
            name = f"{task}, temperature {temperature}"
            result[name] = {"tokens": len(pairs[0][0][0]), "plain": rate, "gain": gain}
            print(
                f"  {name:34}{len(pairs[0][0][0]):4} tokens, plain {rate:.1f}/s, {gain:.2f} times"
            )
    return result


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=MEASURES)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--ik", type=Path, metavar="LLAMA_BENCH")
    parser.add_argument("--llama-cpp", type=Path, metavar="PYTHON")
    parser.add_argument("--source", type=Path, help="the Hugging Face folder that the files are of")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--prompt", type=int, default=512, help="0 leaves prefill out")
    parser.add_argument("--steps", type=int, help="tokens to decode: 64, or 400 for speculation")
    parser.add_argument("--depth", type=int, default=0, help="time only decoding, from here on")
    parser.add_argument("--rounds", type=int, default=3, help="medians are taken over these")
    parser.add_argument("--repetitions", type=int, default=2, help="within a process")
    parser.add_argument("--json", type=Path, help="a file for the results")
    options = parser.parse_args()
    if options.measure == "accuracy" and not options.source:
        parser.error("accuracy needs --source")
    if options.steps is None:
        options.steps = 400 if options.measure == "speculation" else 64
    return options


MEASURES = {"speed": speed, "accuracy": accuracy, "speculation": speculation}


def main() -> None:
    options = parse_options()
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        for model in options.models:
            print(model, flush=True)
            results[str(model)] = MEASURES[options.measure](model, options, Path(scratch))
    if options.json:
        options.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
