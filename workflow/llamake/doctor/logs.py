"""Finds the root cause in a CANN or CUDA error log."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from llamake.doctor.codes import CODES, CUDA, NOT_SUPPORTED, NULL_CONTEXT, USE_THE_CPU, look_up

MAX_LINE = 2000
MENTIONS = {
    "CANN": re.compile(r"CANN|[Aa]scend|\bacl[a-zA-Z]|ACL_|NPU|\bE[A-Z]\d{4}\b|runtime result"),
    "CUDA": re.compile(r"(?i:cuda)|\bcu[A-Z]"),
}
# A number counts only after a word that announces a code: process ids have six digits too.
_ANNOUNCED = r"(?:result|code|ret|error|failed|returned|status)(?:\s+(?:is|with))?[\s:=\[(]{1,6}"
NUMBERS = {
    "CANN": re.compile(_ANNOUNCED + r"([1-5]\d{5})\b(?!\.\d)", re.IGNORECASE),
    "CUDA": re.compile(_ANNOUNCED + r"([1-9]\d{0,2})(?=[,:;)\]]|\.?\s*$| \(| at )", re.IGNORECASE),
}
NULL_CONTEXT_WORDS = re.compile(r"context\s+pointer\s+null|ctx is NULL")
ASKING_FOR_TEXT = re.compile(r"GetDevMsg|GetDevErrMsg|GetRecentErrMsg")
GRANULARITY = re.compile(r"Allocation\s*Granularity")
GRANULARITY_ADVICE = (
    "aclrtMemGetAllocationGranularity is not available where an Ascend 310B is the host itself, as "
    "on the Orange Pi AI Pro, and not a PCIe card. llama.cpp has done without that call since "
    f"April 2025, but it does not support the 310B. {USE_THE_CPU}"
)


class Sighting(NamedTuple):
    runtime: str
    code: int
    line_number: int
    line: str


@dataclass
class Explanation:
    known: bool
    cause: str
    remedy: str
    runtime: str | None = None
    code: int | None = None
    code_name: str | None = None
    line_number: int | None = None
    line: str | None = None
    side_effect: str | None = None


def explain_log(log: str) -> Explanation:
    """The first error is the cause, except for a null context, which follows from other errors."""
    sightings = list(_sightings(log))
    nulls = [each for each in sightings if each.code == NULL_CONTEXT[each.runtime]]
    others = [each for each in sightings if each.code != NULL_CONTEXT[each.runtime]]
    real_nulls = [each for each in nulls if not ASKING_FOR_TEXT.search(each.line)]
    if not (causes := others or real_nulls):
        return _unknown(hidden=bool(nulls))
    runtime, number, line_number, line = causes[0]
    code = look_up(runtime, number)
    granularity = number == NOT_SUPPORTED["CANN"] and GRANULARITY.search(log)
    return Explanation(
        known=number in CODES[runtime],
        cause=f"{runtime} error {number} ({code.name}): {code.meaning}.",
        remedy=GRANULARITY_ADVICE if granularity else code.remedy,
        runtime=runtime,
        code=number,
        code_name=code.name,
        line_number=line_number,
        line=line,
        side_effect=_side_effect(runtime) if others and nulls else None,
    )


def _sightings(log: str) -> Iterator[Sighting]:
    is_cann = bool(MENTIONS["CANN"].search(log))
    for line_number, whole in enumerate(log.splitlines(), 1):
        line = whole[:MAX_LINE].strip()
        if is_cann:
            yield from (Sighting("CANN", code, line_number, line) for code in _cann_codes(line))
        # CUDA's wording is everyday English, so it counts only on a line that names CUDA.
        if MENTIONS["CUDA"].search(line):
            yield from (Sighting("CUDA", code, line_number, line) for code in _cuda_codes(line))


def _named_codes(runtime: str, line: str) -> list[int]:
    words = set(re.findall(r"\w+", line))
    return [number for number, code in CODES[runtime].items() if code.name in words]


def _cann_codes(line: str) -> list[int]:
    nulls = [NULL_CONTEXT["CANN"]] if NULL_CONTEXT_WORDS.search(line) else []
    return [*map(int, NUMBERS["CANN"].findall(line)), *_named_codes("CANN", line), *nulls]


def _cuda_codes(line: str) -> list[int]:
    worded = [number for number, code in CUDA.items() if code.phrase in line]
    return _named_codes("CUDA", line) or worded or [*map(int, NUMBERS["CUDA"].findall(line))]


def _side_effect(runtime: str) -> str:
    why = (
        "the program asked for the error's text, which needs a context, before it had set a device"
        if runtime == "CANN"
        else "the failed call left the thread without one"
    )
    return f"The null context is a side effect, not the cause: {why}."


def _unknown(hidden: bool) -> Explanation:
    cause = "llamake does not know this log: it holds no CANN or CUDA error that it recognises."
    side_effect = _side_effect("CANN") if hidden else None
    remedy = "Pass the whole log, from its first error on, or run `llamake doctor` on that machine."
    return Explanation(known=False, cause=cause, remedy=remedy, side_effect=side_effect)
