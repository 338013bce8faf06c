"""Times the workflow against an empty Snakefile and llama.cpp's converter, alternating in one run.

    python -m benchmarks.workflow --converter convert_hf_to_gguf.py [--config FILE]

The config is the default one unless given. Checkpoints are downloaded before the clock starts.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.export import run_program
from llamake.locations import ROOT_DIR
from llamake.pipeline.config import load_config
from llamake.sources.hub import download_checkpoint
from tests.support.checkpoints import LLAMA, write_hf

Trial = Callable[[], float]
SNAKEMAKE = [sys.executable, "-m", "snakemake"]


class Folder:
    """A project and a store of its own."""

    def __init__(self, root: Path, config: Path) -> None:
        self.project, self.cache, self.config = root / "project", root / "cache", config

    def build(self, cores: int = 8) -> float:
        os.environ["LLAMAKE_CACHE"] = str(self.cache)
        command = [*SNAKEMAKE, "all", f"--cores={cores}", f"--snakefile={ROOT_DIR}/Snakefile"]
        command += [f"--directory={self.project}", f"--configfile={self.config}"]
        return run_program(command).seconds

    def restore(self) -> float:
        shutil.rmtree(self.project, ignore_errors=True)
        return self.build()

    def cold(self, cores: int = 8) -> float:
        for folder in (self.project, self.cache):
            shutil.rmtree(folder, ignore_errors=True)
        os.sync()
        return self.build(cores)


def empty_snakefile(root: Path) -> Trial:
    (root / "Snakefile").write_text("rule all:\n    input: 'Snakefile'\n")
    command = [
        *SNAKEMAKE,
        "all",
        "--cores=8",
        f"--snakefile={root}/Snakefile",
        f"--directory={root}",
    ]
    return lambda: run_program(command).seconds


def converter_alone(options: argparse.Namespace, out: Path) -> Trial:
    commands = []
    for variant in load_config([options.config]).variants:
        source = variant.path or download_checkpoint(str(variant.hub), variant.revision)
        command = [options.converter_python, options.converter, source, "--outfile", out]
        commands += [[*command, "--outtype", name.partition(".")[0]] for name in variant.exports]
    return lambda: sum(run_program(command).seconds for command in commands)


def first_token(model: Path) -> float:
    command = [sys.executable, "-m", "llamake", "run", str(model), "-t", "0", "-n", "8"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        if not (process.stdout and process.stdout.read(1)):
            raise SystemExit(f"{command} printed nothing")
        return time.perf_counter() - started


def small_variants(root: Path, count: int) -> Folder:
    variants = {
        f"v{seed}": {"path": str(write_hf(root / f"source{seed}", replace(LLAMA, seed=seed)))}
        for seed in range(count)
    }
    (root / "config.json").write_text(json.dumps({"models": {"small": variants}}))
    return Folder(root, root / "config.json")


def compare(trials: dict[str, Trial], runs: int) -> None:
    """Prints each trial's median, and its ratio to the first trial's."""
    rounds = [[trial() for trial in trials.values()] for _ in range(runs)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, seconds in zip(trials, medians, strict=True):
        print(f"{name:34}{seconds:7.2f} s {seconds / medians[0]:6.2f}x", flush=True)
    print()


def measure(part: str, root: Path, folder: Folder, options: Any) -> dict[str, Trial]:
    if part == "cold":
        peer = (
            {"converter, exports alone": converter_alone(options, root / "out.gguf")}
            if options.converter
            else {}
        )
        return peer | {"cold, --cores 8": folder.cold, "cold, --cores 2": lambda: folder.cold(2)}
    if part == "variants":
        few, many = small_variants(root / "few", 2), small_variants(root / "many", 20)
        return {
            "cold, per variant of 2": lambda: few.cold() / 2,
            "cold, per variant of 20": lambda: many.cold() / 20,
            "restore, per variant of 2": lambda: few.restore() / 2,
            "restore, per variant of 20": lambda: many.restore() / 20,
        }
    folder.build()
    model = min(folder.project.glob("results/*/*/model.*"), key=lambda file: file.stat().st_size)
    return {
        "empty Snakefile": empty_snakefile(root),
        "no-op": folder.build,
        "restore into an empty folder": folder.restore,
        "llamake run, first token": lambda: first_token(model),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = ["cold", "warm", "variants"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--config",
        type=lambda name: Path(name).absolute(),
        default=ROOT_DIR / "config.yaml",
        help="with absolute paths",
    )
    parser.add_argument("--converter", type=Path, help="the path of convert_hf_to_gguf.py")
    parser.add_argument("--converter-python", default=sys.executable)
    parser.add_argument("--runs", type=int, default=3, help="medians are taken over these")
    parser.add_argument("--scratch", type=Path, default=Path(), help="a folder on the disk to test")
    options = parser.parse_args()
    for variant in load_config([options.config]).variants:
        if variant.hub:
            download_checkpoint(variant.hub, variant.revision)
    with tempfile.TemporaryDirectory(dir=options.scratch.absolute()) as scratch:
        folder = Folder(Path(scratch), options.config)
        for part in options.parts:
            compare(measure(part, Path(scratch), folder, options), options.runs)


if __name__ == "__main__":
    main()
