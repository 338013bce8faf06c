"""Renders a chat template, which is someone else's code, in a process of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import Any

import llamake.tokenizer.jinja_worker as worker
from llamake.errors import LlamakeError


def render_template(
    template: str, variables: Mapping[str, Any], meanwhile: Callable[[], object] = lambda: None
) -> str:
    """`meanwhile` is work for this process to do while the other one starts."""
    request = json.dumps({"template": template, "variables": variables}).encode()
    # -S skips site's slow start-up, so the search path is handed over; -P keeps ours out of it.
    with subprocess.Popen(
        [sys.executable, "-S", "-P", worker.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    ) as process:
        meanwhile()
        output, complaints = process.communicate(request)
    if process.returncode == 0:
        reply = json.loads(output)
    elif process.returncode < 0:
        reply = {"error": f"it was stopped at the limit of {worker.CPU_SECONDS} s of CPU time"}
    else:
        reply = {"error": complaints.decode(errors="replace").strip().rpartition("\n")[2]}
    if "error" in reply:
        raise LlamakeError(
            f"The chat template failed: {reply['error']}. Check the messages, or choose another "
            "template with `chat:` in the config or with --chat."
        )
    return str(reply["text"])
