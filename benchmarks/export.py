"""Times `llamake export`, llama.cpp's converter and the disk alone, alternating in one run.

    python -m benchmarks.export HF_FOLDER META_FOLDER=HF_FOLDER --converter convert_hf_to_gguf.py

The converter reads only Hugging Face folders, so a Meta folder names its twin after `=`.
llamake's time is the whole command, flush included; the converter's leaves the flush out.
The disk alone writes as many bytes from memory and flushes them, in two ways: as programs usually
do, and directly, as llamake does.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from llamake.export.output_file import aligned_buffer

_BLOCK_BYTES = 4 << 20


class Sample(NamedTuple):
    seconds: float
    peak_rss_mb: float | None = None


def run_program(command: list[Any]) -> Sample:
    """The peak RSS is that of the largest process: the program, or one that it started."""
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read()[-2000:].decode(errors='replace')}")
    return Sample(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def write_disk(path: Path, size: int, flags: int) -> Sample:
    block = aligned_buffer(_BLOCK_BYTES).data
    block[:] = os.urandom(_BLOCK_BYTES)
    started = time.perf_counter()
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | flags)
    if flags:
        os.posix_fallocate(descriptor, 0, size)
    for _ in range(0, size, _BLOCK_BYTES):
        os.write(descriptor, block)
    os.fsync(descriptor)
    os.close(descriptor)
    return Sample(time.perf_counter() - started)


def contenders(
    source: str, precision: str, out: Path, options: argparse.Namespace
) -> dict[str, Callable[[int], Sample]]:
    """Each is given the size of llamake's file, which is written first."""
    folder, _, twin = source.partition("=")
    is_meta = (Path(folder) / "params.json").exists()
    llamake = [sys.executable, "-m", "llamake", "export", out, "--precision", precision]
    llamake += ["--meta-llama", folder, "--no-verify-checklist"] if is_meta else ["--hf", folder]
    runs: dict[str, Callable[[int], Sample]] = {"llamake": lambda _: run_program(llamake)}
    if options.converter and (twin or not is_meta):
        converter = [options.converter_python, options.converter, twin or folder]
        converter += ["--outfile", out, "--outtype", precision]
        runs["converter"] = lambda _: run_program(converter)
    runs["disk"] = lambda size: write_disk(out, size, 0)
    if hasattr(os, "O_DIRECT"):
        runs["direct disk"] = lambda size: write_disk(out, size, os.O_DIRECT)
    return runs


def warm(folder: Path) -> None:
    """Every contender starts with as much of the source in the page cache as fits."""
    buffer = bytearray(_BLOCK_BYTES)
    for path in filter(Path.is_file, folder.iterdir()):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def measure(source: str, precision: str, options: argparse.Namespace) -> dict[str, Any]:
    folder, _, twin = source.partition("=")
    samples: dict[str, list[Sample]] = {}
    size = 0
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        out = Path(scratch) / "model.gguf"
        for _ in range(options.runs):
            for name, run in contenders(source, precision, out, options).items():
                if "disk" not in name:
                    warm(Path(twin if twin and name == "converter" else folder))
                samples.setdefault(name, []).append(run(size))
                size = size or out.stat().st_size
                out.unlink()
                os.sync()
    return {
        "source": source,
        "precision": precision,
        "bytes": size,
        "seconds": {name: [s.seconds for s in each] for name, each in samples.items()},
        "peak_rss_mb": {
            name: max(s.peak_rss_mb or 0 for s in each)
            for name, each in samples.items()
            if each[0].peak_rss_mb
        },
    }


def describe(result: dict[str, Any]) -> str:
    medians = {name: statistics.median(times) for name, times in result["seconds"].items()}
    lines = [f"{result['source']} to {result['precision']}, {result['bytes'] / 1e6:.0f} MB"]
    for name, seconds in medians.items():
        times = result["seconds"][name]
        line = f"  {name:12} {seconds:6.2f} s ({min(times):.2f} to {max(times):.2f})"
        if name in result["peak_rss_mb"]:
            line += f", peak RSS {result['peak_rss_mb'][name]:.0f} MB"
        if name == "converter":
            line += f"; llamake is {seconds / medians['llamake']:.1f} times as fast"
        elif name != "llamake":
            line += f", {result['bytes'] / seconds / 1e9:.1f} GB/s"
            line += f"; llamake takes {medians['llamake'] / seconds:.2f} times as long"
        lines.append(line)
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sources", nargs="+", metavar="FOLDER[=HF_TWIN]")
    parser.add_argument("--precisions", nargs="+", default=["q8_0", "f32"])
    parser.add_argument("--converter", type=Path, help="the path of convert_hf_to_gguf.py")
    parser.add_argument("--converter-python", default=sys.executable)
    parser.add_argument("--runs", type=int, default=3, help="medians are taken over these")
    parser.add_argument("--scratch", type=Path, default=Path(), help="a folder on the disk to test")
    parser.add_argument("--json", type=Path, help="a file for every sample")
    options = parser.parse_args()
    # Compiling the quantizer happens once per machine, so it is not part of an export's time.
    compile_once = "from llamake.export.convert import CONVERT, native; native.load(CONVERT)"
    run_program([sys.executable, "-P", "-c", compile_once])
    results = []
    for source in options.sources:
        for precision in options.precisions:
            results.append(measure(source, precision, options))
            print(describe(results[-1]), flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
