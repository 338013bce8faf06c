"""Named checks, and the message that a failure gives."""

from collections.abc import Callable, Iterable
from typing import TypedDict

from llamake.errors import LlamakeError


class Check(TypedDict):
    name: str
    passed: bool
    detail: str


def run_check(name: str, check: Callable[[], str]) -> Check:
    """`check` returns what it found, or raises LlamakeError with what is wrong."""
    try:
        return Check(name=name, passed=True, detail=check())
    except LlamakeError as error:
        return Check(name=name, passed=False, detail=str(error))


def require_all(checks: Iterable[Check], what: str) -> None:
    failed = [f"  {check['name']}: {check['detail']}" for check in checks if not check["passed"]]
    if failed:
        remedy = (
            "Do not use it. If the cause is not a setting of yours, run `llamake cache verify`, "
            "build again, and report a failure that persists."
        )
        raise LlamakeError("\n".join([f"{what} failed these checks:", *failed, remedy]))
