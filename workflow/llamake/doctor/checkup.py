"""The whole examination."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from llamake.doctor.accelerators import Accelerator, probe
from llamake.doctor.artifacts import Artifact, examine_artifacts
from llamake.doctor.codes import CODES
from llamake.doctor.findings import Findings, Problem
from llamake.doctor.host import Host, examine_host
from llamake.pipeline.config import load_config
from llamake.store.store import Store, store_location


@dataclass
class Checkup:
    can_build: bool
    problems: list[Problem]
    machine: Host
    artifacts: list[Artifact]
    accelerators: list[Accelerator]


def examine(config_files: Sequence[Path], time_limit: float) -> Checkup:
    findings, variants, cache = Findings(), [], store_location()
    with findings.blocking():
        config = load_config(config_files)
        variants, cache = config.variants, config.cache
        os.environ.update(config.secrets, LLAMAKE_CACHE=str(cache))
    with ThreadPoolExecutor() as pool:
        probes = [pool.submit(probe, runtime, time_limit) for runtime in CODES]
        host, artifacts = examine_host(cache, findings), []
        with findings.blocking():
            artifacts = examine_artifacts(variants, Store(cache), findings)
        accelerators = [each.result() for each in probes]
    problems = list(dict.fromkeys(findings.problems))
    return Checkup(findings.can_build, problems, host, artifacts, accelerators)
