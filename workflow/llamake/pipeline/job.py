"""What a running job knows, and its way to the store."""

import json
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from llamake.files import json_bytes, read_json, write_file
from llamake.locations import STATE_DIR
from llamake.pipeline.changes import describe_changes
from llamake.pipeline.variant import Variant
from llamake.progress import say
from llamake.store.records import Recipe
from llamake.store.store import Entry, Origin, Staging, Store

BUILD_VARIABLE = "LLAMAKE_BUILD_ID"
REMOTE_VARIABLE = "LLAMAKE_REMOTE_CACHE"
REMOTE_OUTAGE = STATE_DIR / "remote-outage"
JOBS_LOCK = STATE_DIR / "jobs.lock"
FAILURES_DIR = STATE_DIR / "failures"
CORE_STEP_FILE = STATE_DIR / "steps" / "core.json"
PUSH_REQUEST = STATE_DIR / "push.json"


class StepRun(NamedTuple):
    """The last time that a project asked for a step."""

    build: str
    recipe: Recipe
    origin: Origin
    why: str | None
    shared: bool
    info: dict[str, Any]

    @classmethod
    def read(cls, file: Path) -> "StepRun | None":
        try:
            build, recipe, *rest = json.loads(file.read_bytes())
            return cls(build, Recipe(*recipe), *rest)
        except (OSError, ValueError, TypeError):
            return None


def project_receipt(job_name: str) -> Path:
    """`Variant.receipt` for a job that belongs to no one variant."""
    return STATE_DIR / "done" / f"{job_name}.json"


def open_store() -> Store:
    if not (url := os.environ.get(REMOTE_VARIABLE)):
        return Store()
    from llamake.store.remote import Remote

    return Store(remote=Remote(url, REMOTE_OUTAGE))


class Job:
    def __init__(self, request: Path | None, threads: int, log: Callable[[str], object]) -> None:
        self._request = read_json(request) if request else {}
        self.threads = threads
        self.log = log
        self.store = open_store()

    @cached_property
    def variant(self) -> Variant:
        return Variant(**self._request["variant"])

    @property
    def generation(self) -> str | None:
        """Names the version of the request that this job works on."""
        return self._request.get("generation")

    def receipt(self, job_name: str) -> Path:
        return (self.variant.receipt if self._request else project_receipt)(job_name)

    def obtain(
        self, recipe: Recipe, build: Callable[[Staging], None], *, shared: bool = True
    ) -> Entry:
        """`Store.obtain`, telling the user and the log what changed since the last build."""
        file = self.variant.step_file(recipe.step) if self._request else CORE_STEP_FILE
        title = f"{self.variant.label}: {recipe.step}" if self._request else recipe.step
        last = StepRun.read(file)
        changes = describe_changes(last and last.recipe, recipe)
        why = changes or "its cache entry is gone or damaged"

        def announce_and_build(staging: Staging) -> None:
            say(f"{title} ({why})")
            self.log(f"{title}: building, because: {why}")
            build(staging)

        entry = self.store.obtain(recipe, announce_and_build, shared=shared)
        build_id = os.environ.get(BUILD_VARIABLE, "")
        # Later jobs of a build ask for a step again, which must not turn its "built" into "cached".
        if entry.origin != "cached" or changes or not last or last.build != build_id:
            reason = changes if entry.origin == "cached" else why
            run = StepRun(build_id, recipe, entry.origin, reason, shared, entry.record.info)
            write_file(file, json_bytes(run))
            self.log(f"{title}: {entry.origin} ({reason or 'nothing changed'}), key {recipe.key}")
        return entry
