"""What a job needs of a machine, from the model's size."""

import math
from typing import NamedTuple

BITS_PER_WEIGHT = {"f32": 32, "f16": 16, "bf16": 16, "q8_0": 8.5, "q4_0": 4.5}
MB = 1_000_000

# Under this size a job is mostly start-up, and several side by side beat one on many threads.
PARAMETERS_PER_THREAD = 150_000_000
# A tenth of a laptop's speed, so that a slow network disk does not run into the time limit.
SLOW_BYTES_PER_MINUTE = 3_000 * MB


class Needs(NamedTuple):
    threads: int
    mem_mb: int
    disk_mb: int
    runtime: int  # minutes


def export_bytes(parameters: int, export: str) -> int:
    """Of the weights. The vocabulary adds a few megabytes."""
    return math.ceil(parameters * BITS_PER_WEIGHT[export.partition(".")[0]] / 8)


def job_needs(step: str, parameters: int, export: str | None = None) -> Needs:
    source = 2 * parameters
    output = export_bytes(parameters, export) if export else 0
    # Bytes of memory, of disk, and read or written. All but the smoke test stream their weights.
    memory, disk, traffic = {
        "checklist": (100 * MB, 0, source),
        "tokenizer": (700 * MB, 50 * MB, 0),
        "export": (700 * MB, output, source + output),
        "reference": (1_500 * MB + parameters // 10, 200 * MB, 3 * source),
        "smoke": (800 * MB + output + parameters // 20, 0, source + 5 * output),
    }[step]
    return Needs(
        threads=math.ceil(parameters / PARAMETERS_PER_THREAD) if traffic else 1,
        mem_mb=math.ceil(memory / MB),
        disk_mb=math.ceil(disk / MB) + 10,
        runtime=5 + math.ceil(traffic / SLOW_BYTES_PER_MINUTE),
    )
