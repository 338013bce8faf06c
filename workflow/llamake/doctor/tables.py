"""The doctor's findings as text."""

import shutil
import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from llamake.doctor.accelerators import Accelerator, Device, Failure
from llamake.doctor.logs import Explanation
from llamake.progress import format_size

if TYPE_CHECKING:
    from llamake.doctor.artifacts import Artifact
    from llamake.doctor.checkup import Checkup
    from llamake.doctor.host import Host

Row = tuple[str, str | None]
LABEL_WIDTH = 15


def checkup_table(checkup: "Checkup") -> str:
    own_core = (
        "llamake",
        "Its own core runs on the CPU only. Devices are for llama.cpp and others.",
    )
    accelerators = [row for each in checkup.accelerators for row in _accelerator(each)]
    problems = [("error" if p.blocks_build else "warning", p.message) for p in checkup.problems]
    sections = [
        _section("Machine", _host(checkup.machine)),
        _artifacts(checkup.artifacts),
        _section("Accelerators", [*accelerators, own_core]),
        _section("Problems", problems),
        f"The configured build {'can' if checkup.can_build else 'cannot'} work on this machine.",
    ]
    return "\n\n".join(filter(None, sections))


def explanation_table(found: Explanation) -> str:
    rows = [
        ("cause", found.cause),
        (f"line {found.line_number}", found.line),
        ("also", found.side_effect),
        ("what to do", found.remedy),
    ]
    return _section("Diagnosis", rows)


def _section(title: str, rows: Iterable[Row]) -> str:
    width = max(shutil.get_terminal_size((1000, 0)).columns, 60)
    lines = [
        textwrap.fill(
            # Logs and runtimes may hold escape sequences, which must not reach the terminal.
            "".join(letter if letter.isprintable() else " " for letter in text),
            width,
            initial_indent=f"  {label} ".ljust(LABEL_WIDTH),
            subsequent_indent=" " * LABEL_WIDTH,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for label, text in rows
        if text
    ]
    return "\n".join([title, *lines]) if lines else ""


def _host(host: "Host") -> Iterator[Row]:
    yield "processor", host.processor
    yield "features", " ".join(host.features)
    available = ", ".join(host.kernels_available)
    yield "kernels", f"{host.kernels} (of {available})" if host.kernels else "unknown"
    yield "cores", f"{host.cores} usable"
    yield "memory", f"{format_size(host.available_memory)} available"
    yield "compiler", host.compiler or "none"
    yield "cache", host.cache
    yield "disk", f"{format_size(host.free_disk)} free"


def _artifacts(artifacts: "list[Artifact]") -> str:
    if not artifacts:
        return ""
    width = max(len(artifact.name) for artifact in artifacts)
    lines = [f"{'Artifacts':{width + 2}} {'disk':>9} {'memory':>9}"]
    for each in artifacts:
        checks = (("disk", each.fits_disk), ("memory", each.fits_memory))
        short = " and ".join(name for name, fits in checks if not fits)
        verdict = f"too little {short}" if short else "present" if each.present else "fits"
        memory = format_size(each.memory) if each.memory else ""
        lines.append(f"  {each.name:{width}} {format_size(each.disk):>9} {memory:>9}  {verdict}")
    return "\n".join(lines)


def _accelerator(found: Accelerator) -> Iterator[Row]:
    if not found.installed:
        yield found.runtime, "not installed"
    for device in found.devices:
        yield f"{found.runtime} {device.index}", _device(device)
        yield from (("  lacks", feature) for feature in device.lacks)
    if failure := found.failure:
        yield found.runtime, _failure(failure)
        yield "  it said", failure.message
        yield "  remedy", failure.remedy
    yield from (("  advice", advice) for advice in found.advice)


def _device(device: Device) -> str:
    facts = [device.name or "no name"]
    if device.memory is not None:
        facts.append(f"{format_size(device.free_memory or 0)} of {format_size(device.memory)} free")
    return ", ".join([*facts, "itself the host"] if device.is_host else facts)


def _failure(failure: Failure) -> str:
    code = f" with {failure.code} ({failure.code_name})" if failure.code else ""
    return f"{failure.call} failed{code}: {failure.cause}."
