"""Runs llamake, its peers and the bandwidth probe, each in a process of its own."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from llamake.machine import find_compiler

Rates = dict[str, float]  # tokens a second, under "prefill" and "decode"


class Workload(NamedTuple):
    model: str
    threads: int
    prompt: int
    steps: int
    depth: int
    repetitions: int


def output_of(*command: object, stdin: str = "") -> str:
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def build_bandwidth_probe(folder: Path) -> Path:
    source, probe = Path(__file__).with_name("bandwidth.c"), folder / "bandwidth"
    output_of(*find_compiler(), "-O2", "-march=native", "-pthread", source, "-o", probe)
    return probe


def time_llamake(work: Workload) -> Rates:
    flags = ["-t", work.threads, "-r", work.repetitions]
    flags += ["-p", work.prompt, "-n", work.steps, "-d", work.depth]
    command = [sys.executable, "-m", "llamake", "bench", work.model, "--json", *flags]
    report = json.loads(output_of(*command))
    rates = {name: report[f"{name}_tokens_per_s"] for name in ("prefill", "decode")}
    return {name: rate for name, rate in rates.items() if rate}


def time_ik(llama_bench: Path, repack: bool, work: Workload) -> Rates:
    """Its own warm-up is one token, so the first repetition serves as a full one."""
    flags: list[object] = ["-t", work.threads, "-r", work.repetitions + 1, "-rtr", int(repack)]
    if work.depth:
        flags += ["-p", 0, "-n", 0, "-gp", f"{work.depth},{work.steps}"]
    else:
        flags += ["-p", work.prompt, "-n", work.steps]
    tests = json.loads(output_of(llama_bench, "-m", work.model, "-o", "json", *flags))
    return {
        "decode" if test["n_gen"] else "prefill": fmean(test["samples_ts"][1:]) for test in tests
    }


def ask_llama_cpp(python: Path, **request: Any) -> str:
    script = Path(__file__).with_name("inference_llama_cpp.py")
    return output_of(python, script, stdin=json.dumps(request))


def time_llama_cpp(python: Path, flash_attention: bool, work: Workload) -> Rates:
    answer = ask_llama_cpp(python, flash_attention=flash_attention, **work._asdict())
    return dict(json.loads(answer))
