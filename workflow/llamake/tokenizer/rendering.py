"""Renders a chat template, which is someone else's code, in a process of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

import llamake.tokenizer.jinja_worker as worker
from llamake.errors import LlamakeError


def render_template(template: str, variables: Mapping[str, Any]) -> str:
    request = json.dumps({"template": template, "variables": variables})
    # -S skips site's slow start-up, so the search path is handed over; -P keeps ours out of it.
    finished = subprocess.run(
        [sys.executable, "-S", "-P", worker.__file__],
        input=request.encode(),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        check=False,
    )
    if finished.returncode == 0:
        reply = json.loads(finished.stdout)
    elif finished.returncode < 0:
        reply = {"error": f"it was stopped at the limit of {worker.CPU_SECONDS} s of CPU time"}
    else:
        reply = {"error": finished.stderr.decode(errors="replace").strip().rpartition("\n")[2]}
    if "error" in reply:
        raise LlamakeError(
            f"The chat template failed: {reply['error']}. Check the messages, or choose another "
            "template with `chat:` in the config or with --chat."
        )
    return str(reply["text"])
