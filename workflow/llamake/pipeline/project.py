"""What the Snakefile and its rules see of llamake: the targets, the job command and the hooks."""

import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from llamake.census.request import reconcile_census
from llamake.errors import LlamakeError
from llamake.files import json_bytes, write_file, write_link
from llamake.locations import PACKAGE_DIR, RESULTS_DIR, STATE_DIR
from llamake.machine import available_memory, explain_os_error, usable_cores
from llamake.pipeline.config import load_config
from llamake.pipeline.console import mute_routine_messages
from llamake.pipeline.job import (
    BUILD_VARIABLE,
    FAILURES_DIR,
    JOBS_LOCK,
    PUSH_REQUEST,
    REMOTE_OUTAGE,
    Job,
    project_receipt,
)
from llamake.pipeline.reconcile import reconcile, reconcile_core
from llamake.pipeline.sizing import MB, Needs, job_needs
from llamake.pipeline.source import Source
from llamake.pipeline.space import require_room
from llamake.pipeline.steps.dist import SUMS
from llamake.pipeline.summary import closing_table
from llamake.pipeline.variant import Variant
from llamake.progress import say
from llamake.store import locks
from llamake.store.store import Store

PROJECT_LOCK = STATE_DIR / "project.lock"
LOCK_PATIENCE_SECONDS = 2  # enough for a dry run, or for a killed build, to let go
SPARE_JOBS = 2  # beyond the usable cores: they compute while others wait for the disk
SNAKEMAKE_LOCKS = Path(".snakemake/locks")
# Holds one link, to this package, so that a job in a conda environment borrows no other.
IMPORT_DIR = STATE_DIR / "python"


@contextmanager
def _exiting_on_failure() -> Iterator[None]:
    """Snakemake would wrap an exception in a traceback."""
    try:
        yield
    except LlamakeError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {explain_os_error(error)}")


def _lock_project() -> int | None:
    deadline = time.monotonic() + LOCK_PATIENCE_SECONDS
    while (lock := locks.acquire(PROJECT_LOCK, wait=False)) is None and time.monotonic() < deadline:
        time.sleep(0.05)
    return lock


def _malloc_tunables() -> str:
    """Page faults are much of a short job's time. The user's settings come last, and so win."""
    ours = {"hugetlb": 1, "top_pad": 8 << 20, "mmap_threshold": 16 << 20}
    settings = [f"glibc.malloc.{name}={value}" for name, value in ours.items()]
    settings += filter(None, [os.environ.get("GLIBC_TUNABLES")])
    return f"GLIBC_TUNABLES={shlex.quote(':'.join(settings))}"


def any_of(names: Iterable[str]) -> str:
    """A wildcard constraint."""
    return "|".join(map(re.escape, names)) or "(?!)"


class Project:
    def __init__(self, workflow: Any) -> None:
        self.workflow = workflow
        with _exiting_on_failure():
            settings = workflow.config_settings
            self.config = load_config(settings.configfiles, settings.config or {})
            self.variants = self.config.variants
            self._by_label = {variant.label: variant for variant in self.variants}
            os.environ.update(self.config.secrets, LLAMAKE_CACHE=str(self.config.cache))
            # Snakemake copies its config into the report, and ours may hold signed links.
            workflow.config.clear()
            workflow.configfiles.clear()
            if workflow.is_main_process:
                os.environ[BUILD_VARIABLE] = os.urandom(8).hex()
                if not (workflow.output_settings.dryrun or workflow.output_settings.verbose):
                    mute_routine_messages()
                self._limit_to_machine()
                self._prepare()

    def job_command(self, name: str) -> str:
        in_conda = any(
            m.name == "CONDA" for m in self.workflow.deployment_settings.deployment_method
        )
        python = "python" if in_conda else shlex.quote(sys.executable)
        # The census forks workers, which would each copy whole huge pages.
        tunables = "" if name == "census" else _malloc_tunables()
        return f"{tunables} PYTHONPATH={IMPORT_DIR} {python} -P -m llamake.pipeline {name}"

    @property
    def on_cluster(self) -> bool:
        return self.workflow.resource_settings.nodes is not None

    @property
    def variant_names(self) -> list[str]:
        return list(dict.fromkeys(variant.name for variant in self.variants))

    def variants_of(self, target: str) -> list[Variant]:
        return [variant for variant in self.variants if target in ("all", "dist", variant.name)]

    def variant(self, wildcards: Any) -> Variant:
        return self._by_label[f"{wildcards.model}/{wildcards.variant}"]

    def files_of(self, target: str) -> list[Path]:
        files = [project_receipt("core")]
        for variant in self.variants_of(target):
            files += [*variant.artifacts, variant.manifest_file]
            files += [variant.dist / SUMS] if target == "dist" else []
        return files

    def goal(self, target: str) -> list[Path]:
        return [project_receipt(f"push-{target}")] if self.config.push else self.files_of(target)

    def need(self, step: str, resource: str) -> Callable[[Any], int]:
        """Snakemake asks again just before a job starts, when the model's size is known."""

        def amount(wildcards: Any) -> int:
            parameters = 0
            with suppress(LlamakeError, KeyError, TypeError):
                parameters = Source.read(self.variant(wildcards)).description["parameters"]
            needs = job_needs(step, parameters, wildcards.get("export"))
            return int(max(1, getattr(needs, resource)))

        return amount

    def resources(self, step: str) -> dict[str, Callable[[Any], int]]:
        return {name: self.need(step, name) for name in Needs._fields if name != "threads"}

    def refuse_reserved_names(self) -> None:
        with _exiting_on_failure():
            if taken := next(filter(self.workflow.is_rule, self.variant_names), None):
                raise LlamakeError(f"The variant name {taken!r} is that of a rule. Choose another.")

    def on_start(self) -> None:
        self._drop_void_rate_limit()
        shutil.rmtree(FAILURES_DIR, ignore_errors=True)
        REMOTE_OUTAGE.unlink(missing_ok=True)
        planned: dict[str, list[str]] = {}
        with _exiting_on_failure():
            for job in self.workflow.dag.needrun_jobs():
                if job.rule.name == "export_weights":
                    variant, export = self.variant(job.wildcards), job.wildcards.export
                    if export not in variant.exports:
                        raise LlamakeError(
                            f"{variant.label} does not list {export} in `exports`. Add it."
                        )
                    planned.setdefault(variant.label, []).append(export)
            requests = {self._by_label[label].request_file: e for label, e in planned.items()}
            require_room({Job(r, 1, lambda _: None): e for r, e in requests.items()})

    def on_success(self) -> None:
        labels = {
            f"{job.wildcards.model}/{job.wildcards.variant}"
            for job in self.workflow.dag.jobs
            if job.rule.name.startswith("publish_")
        }
        if variants := [variant for variant in self.variants if variant.label in labels]:
            say(closing_table(variants, os.environ[BUILD_VARIABLE]))

    def on_error(self) -> None:
        failures = {file.read_text(errors="replace") for file in FAILURES_DIR.glob("[!.]*")}
        for failure in sorted(failures):
            say(f"\nError: {failure}")

    def _limit_to_machine(self) -> None:
        """Snakemake takes --cores at its word, and without a total, mem_mb limits nothing."""
        if self.on_cluster:  # whose scheduler knows its machines
            return
        settings = self.workflow.resource_settings
        if settings.cores is not None:
            cores = min(settings.cores, usable_cores() + SPARE_JOBS)
            self.workflow.register_resource("_cores", cores)
        if "mem_mb" not in self.workflow.global_resources:
            self.workflow.register_resource("mem_mb", available_memory() // MB)

    def _drop_void_rate_limit(self) -> None:
        """Snakemake looks again after each timespan, so the profile's 0 s would spin a core."""
        scheduler = self.workflow.scheduler
        if scheduler.job_rate_limiter and scheduler.job_rate_limiter.timespan == 0:
            scheduler.job_rate_limiter = None

    def _prepare(self) -> None:
        dry_run = self.workflow.output_settings.dryrun
        if (lock := _lock_project()) is None:
            if dry_run:
                return
            raise LlamakeError(f"{Path.cwd()} is locked by a running build. Wait for it to end.")
        # The kernel releases our lock when a build dies, so any of Snakemake's is a leftover.
        shutil.rmtree(SNAKEMAKE_LOCKS, ignore_errors=True)
        with locks.locked(JOBS_LOCK, wait=False) as no_job_is_left:
            if not no_job_is_left:
                say("Waiting for the jobs of an interrupted build to end...")
        with locks.locked(JOBS_LOCK):
            self._reconcile()
        if dry_run:
            os.close(lock)

    def _reconcile(self) -> None:
        (STATE_DIR / ".gitignore").write_text("*\n")
        write_link(IMPORT_DIR / PACKAGE_DIR.name, PACKAGE_DIR)
        store = Store()
        if len(store.folders) > 1:
            say(
                f"{self.config.cache} is read-only; what it lacks goes to {store.writable.location}"
            )
        store.lease()
        store.register(RESULTS_DIR)
        reconcile_core(store)
        for variant in self.variants:
            reconcile(variant, store)
        reconcile_census(self.config)
        if self.config.push:
            # New in every run, since only the remote knows whether it still has everything.
            targets = {
                target: [str(variant.request_file) for variant in self.variants_of(target)]
                for target in ("all", "dist", *self.variant_names)
            }
            write_file(
                PUSH_REQUEST, json_bytes({"build": os.environ[BUILD_VARIABLE], "targets": targets})
            )
