"""Runs a job in a process of its own, so that its crash, hang or patch touches no other job."""

import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from llamake.census.failure import explain
from llamake.errors import LlamakeError

TIME_LIMIT_SECONDS = 300


class JobFailed(LlamakeError):
    pass


def run_isolated(job: Callable[..., None], *arguments: Any) -> None:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["llamake.census.worker"])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_report_failure, args=(sender, job, arguments), daemon=True)
    with receiver, sender:
        process.start()
        process.join(TIME_LIMIT_SECONDS)
        if process.exitcode is None:
            process.kill()
            raise JobFailed(f"it did not finish in {TIME_LIMIT_SECONDS} s")
        if receiver.poll():
            raise JobFailed(receiver.recv_bytes().decode())
    if process.exitcode < 0:
        raise JobFailed(f"its process was killed by {signal.Signals(-process.exitcode).name}")
    if process.exitcode:
        raise JobFailed(f"its process exited with status {process.exitcode}")


def _report_failure(sender: Connection, job: Callable[..., None], arguments: Any) -> None:
    try:
        job(*arguments)
    except (Exception, SystemExit) as error:
        sender.send_bytes(explain(error).encode(errors="replace"))
