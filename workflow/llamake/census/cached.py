"""The census through the store: a key for each trace, and one for the files made of them all."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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
    store: stores.Store, subjects: list[Subject], untraced: dict[str, str], workers: int
) -> tuple[stores.Entry, dict[str, stores.Entry]]:
    """The census's files, and each trace by label. `untraced` holds the failures known already."""

    def attempt(subject: Subject) -> stores.Entry | str:
        try:
            trace = _obtain_trace(store, subject.entry)
        except JobFailed as error:
            return str(error)
        if trace.origin == "built":
            print(f"Traced {subject.label} in {trace.record.info['seconds']} s", file=sys.stderr)
        return trace

    with ThreadPoolExecutor(workers) as pool:
        results = list(zip(subjects, pool.map(attempt, subjects), strict=True))
    untraced = untraced | {each.name: reason for each, reason in results if isinstance(reason, str)}
    traced = [(each, trace) for each, trace in results if not isinstance(trace, str)]
    if not traced:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in untraced.items())
        raise LlamakeError(f"The census traced no model. Check `ops` in the config.{reasons}")
    return _obtain_files(store, traced, untraced), {each.label: trace for each, trace in traced}


def own_code_digests(folder: Path) -> dict[str, str]:
    """transformers imports a model's files from the top of its folder only."""
    return {file.name: hash_file(file) for file in sorted(folder.glob("*.py"))}


def _obtain_trace(store: stores.Store, entry: Entry) -> stores.Entry:
    _require_transformers()
    recipe = Recipe(
        "trace",
        code_digests("llamake.census.trace"),
        own_code_digests(entry.code) if entry.code else {},
        {"config": entry.config, "generation": entry.generation, "device": entry.device},
        tool_versions(*TOOLS),
    )
    # On CUDA, the kernel that attention picks depends on the card.
    shared = entry.device == "cpu"
    return store.obtain(
        recipe, lambda out: run_isolated(_trace, entry, out.output("trace.json")), shared=shared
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
        decomposed = out.folder / "decomposed.json"
        run_isolated(_decompose, list(dict.fromkeys(paths.values())), decomposed)
        traces = {label: read_json(path) for label, path in paths.items()}
        census = context | summarize(about, traces, read_json(decomposed))
        out.output("operators.txt").write_text("".join(f"{name}\n" for name in census["operators"]))
        out.output("operators.json").write_text(json.dumps(census) + "\n")
        out.output("operators.html").write_text(render_page(census), "utf-8")
        out.info |= {"operators": len(census["operators"]), "untraced": untraced}

    code = code_digests(__name__) | {TEMPLATE_FILE.name: hash_file(TEMPLATE_FILE)}
    inputs = {label: path.name for label, path in paths.items()}
    parameters = context | {"models": list(about.items())}
    return store.obtain(Recipe("census", code, inputs, parameters, tools), build)


def _require_transformers() -> None:
    if tool_versions("transformers")["transformers"] == "absent":
        raise LlamakeError("The census needs transformers: pip install 'llamake[ops]'.")


# These two run in the fork server's children. This process never imports PyTorch.
def _trace(entry: Entry, out: Path) -> None:
    from llamake.census.worker import write_trace

    write_trace(entry, out)


def _decompose(traces: list[Path], out: Path) -> None:
    from llamake.census.worker import write_decompositions

    write_decompositions(traces, out)
