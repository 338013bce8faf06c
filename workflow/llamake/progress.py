"""Progress as whole lines on stderr, which parallel jobs and CI logs can share."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

FIRST_LINE_SECONDS = 1.0
LONGEST_GAP_SECONDS = 10.0


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def say(message: str) -> None:
    # One write, so that lines of parallel jobs do not interleave.
    sys.stderr.write(message + "\n")


@contextmanager
def progress(label: str, total_bytes: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each number of bytes done. Quick work prints nothing."""
    started = time.monotonic()
    done, due = 0, FIRST_LINE_SECONDS

    def advance(count: int) -> None:
        nonlocal done, due
        done += count
        elapsed = time.monotonic() - started
        if elapsed >= due:
            due = elapsed + min(elapsed, LONGEST_GAP_SECONDS)
            share = (
                f" of {format_size(total_bytes)} ({done / total_bytes:.0%})" if total_bytes else ""
            )
            say(f"{label}: {format_size(done)}{share}, {format_size(done / elapsed)}/s")

    yield advance
