"""Finds the root cause in a CANN or CUDA error log."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from llamake.doctor.codes import CODES, CUDA, NOT_SUPPORTED, NULL_CONTEXT, USE_THE_CPU, look_up

QUOTED_LETTERS = 150  # on each side of the error
MENTIONS_CANN = re.compile(r"CANN|[Aa]scend|\bacl[a-zA-Z]|ACL_|NPU|\bE[A-Z]\d{4}\b|runtime result")
MENTIONS_CUDA = re.compile(r"(?i:cuda)|\bcu[A-Z]")
# A number counts only after a word that announces a code: process ids have six digits too.
ANNOUNCED = r"(?i:result|code|ret|error|failed|returned|status)(?: is| with)?[\s:=\[(]{1,12}"
CANN_NUMBER = re.compile(ANNOUNCED + r"([1-5]\d{5})\b(?!\.\d)")
CUDA_NUMBER = re.compile(r"(?:\bcu[A-Za-z_2]{1,40}|CUDA) " + ANNOUNCED + r"([1-9]\d{0,2})\b")
CUDA_WORDING = re.compile("|".join(re.escape(code.phrase) for code in CUDA.values()))
CUDA_OTHER_ERROR = re.compile(rf"CUDA error: (?=[a-z])(?![^\n]{{0,60}}(?:{CUDA_WORDING.pattern}))")
CODE_NAME = re.compile("|".join(c.name + r"\b" for codes in CODES.values() for c in codes.values()))
# CANN says this of any call made without a device, and so of the one that fetches an error's text.
NULL_CONTEXT_WORDS = re.compile(r"context\s+pointer\s+null|ctx is NULL")
GRANULARITY = re.compile(r"Allocation\s*Granularity")
GRANULARITY_ADVICE = (
    "aclrtMemGetAllocationGranularity is not available where an Ascend 310B is the host itself, as "
    "on the Orange Pi AI Pro, and not a PCIe card. llama.cpp has done without that call since "
    f"April 2025, but it does not support the 310B. {USE_THE_CPU}"
)
SIDE_EFFECTS = {
    "CANN": "The null context (EE1001) is a side effect, not the cause: the program asked for the "
    "error's text, which needs a context, before it had set a device.",
    "CUDA": "The invalid context is a side effect, not the cause: the failed call left none.",
}


class Sighting(NamedTuple):
    position: int
    runtime: str
    code: int  # 0 for an error in words that we do not know


@dataclass
class Explanation:
    known: bool = False
    cause: str = "llamake does not know this log: it recognises no CANN or CUDA cause in it."
    remedy: str = "Pass the whole log, or run `llamake doctor` on the machine that wrote it."
    runtime: str | None = None
    code: int | None = None
    code_name: str | None = None
    line_number: int | None = None
    line: str | None = None
    side_effect: str | None = None


def explain_log(log: str) -> Explanation:
    """The first error is the cause, except for a null context, which follows from other errors."""
    sightings = sorted(_sightings(log))
    nulls = [each for each in sightings if each.code == NULL_CONTEXT[each.runtime]]
    others = [each for each in sightings if each.code != NULL_CONTEXT[each.runtime]]
    null_in_words = bool(NULL_CONTEXT_WORDS.search(log))
    if not sightings:
        return Explanation(side_effect=SIDE_EFFECTS["CANN"] if null_in_words else None)
    position, runtime, number = (others or nulls)[0]
    found = Explanation(runtime=runtime, line=_line_at(log, position))
    found.line_number = 1 + log.count("\n", 0, position)
    if others and (nulls or null_in_words):
        found.side_effect = SIDE_EFFECTS[runtime]
    if number:
        code = look_up(runtime, number)
        found.known, found.code, found.code_name = number in CODES[runtime], number, code.name
        found.cause = f"{runtime} error {number} ({code.name}): {code.meaning}."
        is_granularity = number == NOT_SUPPORTED["CANN"] and GRANULARITY.search(log)
        found.remedy = GRANULARITY_ADVICE if is_granularity else code.remedy
    return found


def _sightings(log: str) -> Iterator[Sighting]:
    named = {code.name: (runtime, n) for runtime in CODES for n, code in CODES[runtime].items()}
    worded = {code.phrase: number for number, code in CUDA.items()}
    yield from (Sighting(match.start(), *named[match[0]]) for match in CODE_NAME.finditer(log))
    if MENTIONS_CANN.search(log):
        yield from (Sighting(m.start(1), "CANN", int(m[1])) for m in CANN_NUMBER.finditer(log))
    yield from (Sighting(m.start(1), "CUDA", int(m[1])) for m in CUDA_NUMBER.finditer(log))
    yield from (Sighting(match.start(), "CUDA", 0) for match in CUDA_OTHER_ERROR.finditer(log))
    for match in CUDA_WORDING.finditer(log):
        # CUDA's wording is everyday English, so it counts only on a line that names CUDA.
        if MENTIONS_CUDA.search(_line_at(log, match.start())):
            yield Sighting(match.start(), "CUDA", worded[match[0]])


def _line_at(log: str, position: int) -> str:
    before = log[max(0, position - QUOTED_LETTERS) : position].rpartition("\n")[2]
    return (before + log[position : position + QUOTED_LETTERS].partition("\n")[0]).strip()
