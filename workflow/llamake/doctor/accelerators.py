"""Probes CANN and CUDA in child processes, and turns what happens to them into findings."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llamake.doctor.codes import CHECK_ASCEND, CHECK_NVIDIA, NO_DEVICE, USE_THE_CPU, look_up

ALL_PRECISIONS = ["f32", "f16", "bf16", "q8_0", "q4_0"]
# What llama.cpp's CANN back end multiplies, by the start of the chip's name.
ASCEND_PRECISIONS = {"Ascend910B": ALL_PRECISIONS, "Ascend310P": ["f32", "f16"], "Ascend310B": []}
CHECK_DRIVER = {"CANN": CHECK_ASCEND, "CUDA": CHECK_NVIDIA}
LOADING_REMEDY = {
    "CANN": "Run `source /usr/local/Ascend/ascend-toolkit/set_env.sh`, and install the driver.",
    "CUDA": "Reinstall NVIDIA's driver.",
}


@dataclass
class Failure:
    call: str
    cause: str
    remedy: str
    code: int | None = None
    code_name: str | None = None
    signal: str | None = None
    message: str | None = None  # the runtime's own words


@dataclass
class Device:
    index: int
    name: str | None
    precisions: list[str] | None  # that llama.cpp can use on it; None if we do not know the chip
    memory: int | None = None
    free_memory: int | None = None
    is_host: bool | None = None  # the chip runs the operating system too, unlike a PCIe card
    lacks: list[str] = field(default_factory=list)


@dataclass
class Accelerator:
    runtime: str
    installed: bool = True
    devices: list[Device] = field(default_factory=list)
    failure: Failure | None = None
    advice: list[str] = field(default_factory=list)


def probe(runtime: str, time_limit: float) -> Accelerator:
    # Files and not pipes, which a daemon started by the runtime could hold open for ever.
    with tempfile.NamedTemporaryFile() as events, tempfile.TemporaryFile() as output:
        command = [sys.executable, "-P", "-m", "llamake.doctor.probe", runtime, events.name]
        status = _run(command, output, time_limit)
        told = [json.loads(line) for line in Path(events.name).read_bytes().split(b"\n")[:-1]]
        output.seek(max(0, output.tell() - 500))
        last_words = output.read().decode(errors="replace").strip() or None
    accelerator, call = _interpret(runtime, told)
    if not accelerator.failure and {"finished": True} not in told:
        accelerator.failure = _sudden_end(runtime, call, status, time_limit)
        accelerator.failure.message = last_words
    elif accelerator.installed and not (accelerator.failure or accelerator.devices):
        code = look_up(runtime, NO_DEVICE[runtime])
        accelerator.failure = Failure("counting devices", code.meaning, code.remedy)
    accelerator.advice = _advice(accelerator)
    return accelerator


def _run(command: list[str], output: Any, time_limit: float) -> int | None:
    """The exit status, or None if time ran out."""
    child = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
    )
    try:
        return child.wait(time_limit)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if child.returncode is None:
            os.killpg(child.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # stuck inside the driver, it cannot die
                child.wait(1)


def _interpret(runtime: str, events: list[dict[str, Any]]) -> tuple[Accelerator, str]:
    """What the child told, and the last call that it began."""
    found, call = Accelerator(runtime), "starting the probe"
    for event in events:
        match event:
            case {"call": str(call)}:
                pass
            case {"absent": _}:
                found.installed = False
            case {"unloadable": reason}:
                found.failure = Failure(call, reason, LOADING_REMEDY[runtime])
            case {"device": index, "name": name}:
                found.devices.append(Device(index, name, _precisions(runtime, name)))
            case {"facts": facts}:
                vars(found.devices[-1]).update(facts)
            case {"lacks": feature, "function": function, "code": number}:
                why = f" returns {number}, {look_up(runtime, number).name}" if number else ""
                found.devices[-1].lacks.append(f"{feature} ({function}{why})")
            case {"failed": number}:
                code = look_up(runtime, number)
                found.failure = Failure(call, code.meaning, code.remedy, number, code.name)
            case {"message": message} if found.failure:
                found.failure.message = message
    return found, call


def _sudden_end(runtime: str, call: str, status: int | None, time_limit: float) -> Failure:
    remedy = CHECK_DRIVER[runtime]
    if status is None:
        cause = f"it hung: no answer in {time_limit:g} s"
        return Failure(call, cause, f"{remedy} If it is only slow, raise --timeout.")
    if status >= 0:
        return Failure(call, f"the process exited with status {status}", remedy)
    name = {each.value: each.name for each in signal.Signals}.get(-status, f"signal {-status}")
    return Failure(call, f"the process was killed by {name}", remedy, signal=name)


def _precisions(runtime: str, chip: str | None) -> list[str] | None:
    if runtime == "CUDA":
        return ALL_PRECISIONS
    known = (found for name, found in ASCEND_PRECISIONS.items() if (chip or "").startswith(name))
    return next(known, None)


def _advice(accelerator: Accelerator) -> list[str]:
    advice = [_chip_advice(device) for device in accelerator.devices]
    if accelerator.failure:
        advice.append(f"Until this is mended, the device is of no use. {USE_THE_CPU}")
    return list(dict.fromkeys(advice))


def _chip_advice(device: Device) -> str:
    chip = device.name or "a chip that gives no name"
    if device.precisions is None:
        return f"llamake does not know what llama.cpp can use on {chip}. The CPU always works."
    if not device.precisions:
        return f"llama.cpp does not support {chip}. {USE_THE_CPU}"
    usable = f"llama.cpp can use {', '.join(device.precisions)} on {chip}."
    others = [name for name in ALL_PRECISIONS if name not in device.precisions]
    return f"{usable} For {', '.join(others)}, the CPU is the way to go." if others else usable
