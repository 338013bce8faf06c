"""Compiles the inference core."""

from llamake import native
from llamake.pipeline.job import Job
from llamake.runtime.unit import CORE
from llamake.store.store import Entry


def obtain(job: Job) -> Entry:
    recipe = native.recipe(CORE, job.store)
    # Machine code is never taken from a remote cache.
    return job.obtain(recipe, lambda staging: native.compile_unit(CORE, staging), shared=False)
