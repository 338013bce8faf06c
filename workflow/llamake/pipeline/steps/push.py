"""Uploads a target's cache entries, once all of the target is verified."""

from pathlib import Path

from llamake.files import read_json
from llamake.pipeline.job import PUSH_REQUEST, Job, StepRun
from llamake.pipeline.variant import Variant
from llamake.progress import say


def run(job: Job, target: str) -> None:
    store, remote, pushed = job.store, job.store.remote, 0
    assert remote, "the config allows no push without a remote"
    for request in read_json(PUSH_REQUEST)["targets"][target]:
        variant = Variant(**read_json(Path(request))["variant"])
        for step in variant.steps:
            last = StepRun.read(variant.step_file(step))
            entry = store.lookup(last.recipe.key) if last and last.shared else None
            if entry and remote.push(entry.record, entry.folder, store.writable):
                job.log(f"{variant.label}: pushed {step}")
                pushed += 1
    if pushed:
        say(f"Pushed {pushed} entries to the remote cache.")
