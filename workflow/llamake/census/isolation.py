"""Runs a job in a process of its own, so that its crash, hang or patch touches no other job."""

import json
import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from llamake.census.failure import explain
from llamake.errors import LlamakeError

TIME_LIMIT_SECONDS = 300


class JobFailed(LlamakeError):
    pass


def run_isolated(job: Callable[[Any], Any], argument: Any) -> Any:
    """What the job returns, which must be JSON. It writes no file, so may outlive a kill."""
    # Otherwise an import that asks whether CUDA is there starts it, and no fork can then use it.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["llamake.census.quiet", "llamake.census.worker"])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(sender, job, argument), daemon=True)
    with sender:
        process.start()
    try:
        if not receiver.poll(TIME_LIMIT_SECONDS):
            raise JobFailed(f"it did not finish in {TIME_LIMIT_SECONDS} s")
        answer = json.loads(receiver.recv_bytes())
    except EOFError:
        process.join()
        raise JobFailed(f"its process {_ending(process.exitcode or 0)}") from None
    finally:
        receiver.close()
        process.kill()
        process.join()
    if "failure" in answer:
        raise JobFailed(answer["failure"])
    return answer["result"]


def _ending(status: int) -> str:
    if status < 0:
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {status}"


def _answer(sender: Connection, job: Callable[[Any], Any], argument: Any) -> None:
    try:
        answer = {"result": job(argument)}
    except (Exception, SystemExit) as error:
        answer = {"failure": explain(error)}
    sender.send_bytes(json.dumps(answer).encode())
