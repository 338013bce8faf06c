"""Runs one job: `python -m llamake.pipeline STEP THREADS LOG [REQUEST [EXPORT]] 3>&2`."""

import atexit
import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from llamake.errors import LlamakeError
from llamake.files import json_bytes, write_file
from llamake.machine import explain_os_error, usable_cores
from llamake.pipeline.job import FAILURES_DIR, JOBS_LOCK, Job
from llamake.progress import say
from llamake.store.locks import locked
from llamake.store.store import Entry

INTERRUPTED = 130
TERMINAL = 3  # the descriptor on which rules/common.smk hands over the real stderr

# A job's module under steps/, and its function. Imported late: most jobs are quick cache hits.
JOBS = {
    "core": ("core", "obtain"),
    "fetch": ("fetch", "run"),
    "checklist": ("checklist", "run"),
    "tokenizer": ("tokenizer", "obtain"),
    "export": ("export", "obtain"),
    "reference": ("reference", "obtain"),
    "smoke": ("publish", "verify_weights"),
    "publish": ("publish", "publish_weights"),
    "publish_tokenizer": ("publish", "publish_tokenizer"),
    "publish_tokenizer_bin": ("publish", "publish_tokenizer_bin"),
    "manifest": ("manifest", "run"),
    "dist": ("dist", "run"),
    "push": ("push", "run"),
    "census": ("stage", "run"),
}


def _run(name: str, job: Job, arguments: list[str]) -> None:
    module, function = JOBS[name]
    package = "llamake.census" if name == "census" else "llamake.pipeline.steps"
    result = getattr(import_module(f"{package}.{module}"), function)(job, *arguments)
    outcome = {"key": result.record.key} if isinstance(result, Entry) else {"result": result}
    write_file(
        job.receipt("-".join([name, *arguments])),
        json_bytes({"generation": job.generation, **outcome}),
    )


def _report(failure: str, log: Path) -> None:
    say(f"Error: {failure}")
    # Kept for the end of the build, when parallel jobs have long scrolled it away.
    with suppress(OSError):
        write_file(
            FAILURES_DIR / f"{os.getpid()}", f"{failure}\n(log: {log})".encode(errors="replace")
        )


def main(name: str, threads: str, log_name: str, request: str = "", *arguments: str) -> int:
    log, subject = Path(log_name), "/".join(Path(request).parts[-3:-1]) or name

    def write_log(line: str) -> None:
        with suppress(OSError), log.open("a", encoding="utf-8", errors="replace") as file:
            file.write(line + "\n")

    try:
        os.dup2(TERMINAL, sys.stderr.fileno())
        # A build that follows a killed one waits on this lock for the jobs that outlived it.
        with locked(JOBS_LOCK, shared=True):
            job = Job(
                Path(request) if request else None, min(int(threads), usable_cores()), write_log
            )
            job.store.lease()
            _run(name, job, list(arguments))
    except (LlamakeError, OSError) as error:
        cause = explain_os_error(error) if isinstance(error, OSError) else error
        write_log(f"Error: {cause}")
        _report(f"{subject}: {cause}", log)
        return 1
    except Exception:
        import traceback

        write_log(traceback.format_exc())
        raise
    return 0


if __name__ == "__main__":
    # numpy's BLAS would spin a thread per core. The reference has threads of its own.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Libraries and vocabularies are many objects and no garbage, which the default scans often.
    gc.set_threshold(200_000)
    try:
        status = main(*sys.argv[1:])
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    except KeyboardInterrupt:
        status = INTERRUPTED
    # Unloading the libraries, torch above all, would be much of a small job's time.
    atexit._run_exitfuncs()
    os._exit(status)
