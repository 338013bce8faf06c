"""What this machine offers a build."""

import platform
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from llamake import machine
from llamake.doctor.findings import Findings
from llamake.store.folder import StoreFolder

# The features that the kernels look for, by their names in /proc/cpuinfo.
FEATURES = re.compile(r"avx2|fma|f16c|avx_vnni|avx512(f|bw|vl|_vnni|_bf16)|asimd(dp|hp)?|i8mm|sve")


@dataclass
class Host:
    processor: str
    features: list[str]
    kernels_available: list[str]
    kernels: str | None
    cores: int
    available_memory: int
    compiler: str | None
    cache: str
    free_disk: int


def examine_host(cache: Path, findings: Findings) -> Host:
    compiler = chosen = None
    available: list[str] = []
    with findings.blocking():
        compiler = shlex.join(machine.find_compiler())
        from llamake.runtime.core import instruction_sets

        # This compiles the core if no build has yet, which also proves that the compiler works.
        available, chosen = instruction_sets()
    if not StoreFolder(cache).is_writable():
        findings.warn(
            f"The cache at {cache} cannot be written, so what it lacks is kept under .llamake/. "
            "To share that between projects, point LLAMAKE_CACHE at a folder of your own."
        )
    name, flags = machine.cpuinfo("model name"), machine.cpuinfo("flags", "Features").split()
    return Host(
        processor=f"{name} ({platform.machine()})" if name else platform.machine(),
        features=list(filter(FEATURES.fullmatch, flags)),
        kernels_available=available,
        kernels=chosen,
        cores=machine.usable_cores(),
        available_memory=machine.available_memory(),
        compiler=compiler,
        cache=str(cache),
        free_disk=machine.free_disk(cache),
    )
