"""The census through the store: a key for each trace, and one for the files made of them all."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from llamake.census.entry import Entry, Subject
from llamake.census.isolation import JobFailed, run_isolated
from llamake.census.page import TEMPLATE_FILE, render_page
from llamake.census.summary import summarize
from llamake.errors import LlamakeError
from llamake.files import read_json
from llamake.store import store as stores
from llamake.store.code import code_digests, tool_versions
from llamake.store.digests import hash_file
from llamake.store.records import Recipe

TOOLS = ("torch", "transformers")


def take_census(
    store: stores.Store,
    subjects: list[Subject],
    untraced: dict[str, str],
    workers: int,
    on_trace: Callable[[Subject, Recipe, stores.Entry], None] = lambda *_: None,
) -> stores.Entry:
    """The census's files. `untraced` holds the reasons for the failures that are known already."""

    def attempt(subject: Subject) -> stores.Entry | str:
        def build(out: stores.Staging) -> None:
            out.output("trace.json").write_text(json.dumps(run_isolated(_trace, subject.entry)))

        recipe = _trace_recipe(subject.entry)
        try:
            # On CUDA, the kernel that attention picks depends on the card.
            trace = store.obtain(recipe, build, shared=subject.entry.device == "cpu")
        except JobFailed as error:
            return str(error)
        on_trace(subject, recipe, trace)
        return trace

    with ThreadPoolExecutor(workers) as pool:
        results = list(zip(subjects, pool.map(attempt, subjects), strict=True))
    untraced = untraced | {each.name: reason for each, reason in results if isinstance(reason, str)}
    traced = [(each, trace) for each, trace in results if not isinstance(trace, str)]
    if not traced:
        first_names = {reason: name for name, reason in reversed(untraced.items())}
        reasons = "".join(f"\n  {name}: {reason}" for reason, name in first_names.items())
        raise LlamakeError(f"No model could be traced. Check `ops` in the config.{reasons}")
    return _obtain_files(store, traced, untraced)


def _trace_recipe(entry: Entry) -> Recipe:
    # transformers imports a model's own files from the top of its folder only.
    own_code = entry.code.glob("*.py") if entry.code else ()
    return Recipe(
        "trace",
        code_digests("llamake.census.trace"),
        {file.name: hash_file(file) for file in own_code if file.is_file()},
        {"config": entry.config, "generation": entry.generation, "device": entry.device},
        tool_versions(*TOOLS),
    )


def _obtain_files(
    store: stores.Store, traced: list[tuple[Subject, stores.Entry]], untraced: dict[str, str]
) -> stores.Entry:
    paths = {subject.label: trace.path("trace.json") for subject, trace in traced}
    about = {
        each.label: {
            "name": each.name,
            "model_type": each.entry.config.get("model_type"),
            "stand_in": each.stand_in,
            "widths": each.widths,
        }
        for each, _ in traced
    }
    tools = tool_versions(*TOOLS)
    context = {"device": traced[0][0].entry.device, "tools": tools, "untraced": untraced}

    def build(out: stores.Staging) -> None:
        decomposed = run_isolated(_decompose, list(dict.fromkeys(paths.values())))
        traces = {label: read_json(path) for label, path in paths.items()}
        census = context | summarize(about, traces, decomposed)
        out.output("operators.txt").write_text("".join(f"{name}\n" for name in census["operators"]))
        out.output("operators.json").write_text(json.dumps(census) + "\n")
        out.output("operators.html").write_text(render_page(census), "utf-8")

    code = code_digests(__name__) | {TEMPLATE_FILE.name: hash_file(TEMPLATE_FILE)}
    inputs = {label: path.name for label, path in paths.items()}
    parameters = context | {"models": list(about.items())}
    return store.obtain(Recipe("census", code, inputs, parameters, tools), build)


# These two run in the fork server's children. This process never imports PyTorch.
def _trace(entry: Entry) -> Any:
    from llamake.census.worker import trace_on_one_thread

    return trace_on_one_thread(entry)


def _decompose(traces: list[Path]) -> Any:
    from llamake.census.worker import decompose_traces

    return decompose_traces(traces)
