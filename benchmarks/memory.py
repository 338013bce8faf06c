"""Runs a build, and prints each job's time and peak RSS. Linux only.

    python -m benchmarks.memory llamake build --cores 8 all

A job's figure adds the peaks of its own process and of those that it starts, as sampled ten
times a second. A smoke test's includes the pages of the weight file that it maps.
"""

import re
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

JOB_MODULE = "llamake.pipeline"


def job_name(process: psutil.Process) -> str | None:
    """Of the job that a process is, or belongs to."""
    for each in (process, *process.parents()):
        if JOB_MODULE in (words := each.cmdline()):
            log = str(words[words.index(JOB_MODULE) + 3])
            return log.removeprefix("logs/").removesuffix(".log")
    return None


def peak_megabytes(pid: int) -> float:
    found = re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0


def main(command: list[str]) -> int:
    peaks: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    seen: dict[str, list[float]] = defaultdict(list)
    started = time.perf_counter()
    with subprocess.Popen(command) as build:
        while build.poll() is None:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error, OSError):
                    if name := job_name(process):
                        peak = max(peaks[name][process.pid], peak_megabytes(process.pid))
                        peaks[name][process.pid] = peak
                        seen[name].append(time.perf_counter())
            time.sleep(0.1)
    for name, times in seen.items():
        print(f"{name:50}{times[-1] - times[0]:7.1f} s {sum(peaks[name].values()):7.0f} MB")
    print(f"{'in all':50}{time.perf_counter() - started:7.1f} s")
    return build.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
