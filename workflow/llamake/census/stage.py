"""The workflow's census job."""

import json
from contextlib import suppress

from llamake.census.cached import take_census
from llamake.census.entry import Subject
from llamake.census.request import CENSUS_REQUEST, OPS_DIR, OUTPUTS, fingerprint
from llamake.census.subjects import find_subjects
from llamake.errors import LlamakeError
from llamake.files import json_bytes, read_json, write_file
from llamake.pipeline.changes import describe_changes
from llamake.pipeline.job import Job
from llamake.pipeline.summary import printable
from llamake.pipeline.variant import Variant
from llamake.progress import say
from llamake.store.code import tool_versions
from llamake.store.records import Recipe
from llamake.store.store import Entry

LAST_RECIPES = CENSUS_REQUEST.with_name("recipes.json")


def run(job: Job) -> dict[str, str]:
    """Returns what `reconcile_census` checks."""
    if tool_versions("transformers")["transformers"] == "absent":
        raise LlamakeError("The census needs transformers. Install llamake's `ops` extra.")
    request = read_json(CENSUS_REQUEST)["request"]
    outcome, recipes, traces = {"fingerprint": fingerprint(request)}, _last_recipes(), []

    def tell(line: str) -> None:
        job.log(line)
        say(printable(line))

    def on_trace(subject: Subject, recipe: Recipe, trace: Entry) -> None:
        if trace.origin == "built":
            why = describe_changes(recipes.get(subject.name), recipe)
            tell(f"census: traced {subject.label} ({why or 'its cache entry is gone or damaged'})")
        recipes[subject.name] = recipe
        traces.append(trace)

    variants = [Variant(**variant) for variant in request["variants"]]
    subjects, untraced = find_subjects(variants, request["ops"], job.store)
    files = take_census(job.store, subjects, untraced, job.threads, on_trace)
    write_file(LAST_RECIPES, json_bytes(recipes))
    for output in OUTPUTS:
        write_file(output, files.path(output.name).read_bytes())
        outcome[output.name] = files.record.outputs[output.name].digest
    if request["push"] and job.store.remote and request["ops"].get("device") != "cuda":
        for entry in (*traces, files):
            job.store.remote.push(entry.record, entry.folder, job.store.writable)

    census = json.loads(files.path("operators.json").read_bytes())
    for name, reason in census["untraced"].items():
        tell(f"census: {name} was not traced: {reason}")
    for label, model in census["models"].items():
        for phase, recorded in next(iter(model["routes"].values())).items():
            if "failure" in recorded:
                tell(f"census: {label}: {phase} was not traced: {recorded['failure']}")
    built = sum(trace.origin == "built" for trace in traces)
    tell(
        f"{OPS_DIR}: {len(census['operators'])} operators in {len(traces)} models "
        f"({built} traced, {len(traces) - built} cached, {len(census['untraced'])} failed)"
    )
    return outcome


def _last_recipes() -> dict[str, Recipe]:
    with suppress(LlamakeError, TypeError, AttributeError):
        return {name: Recipe(*recipe) for name, recipe in read_json(LAST_RECIPES).items()}
    return {}
