"""One HTTP download: resumed, retried and checked. Its messages never quote the URL's secrets."""

import hashlib
import time
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path

import requests

from llamake.errors import LlamakeError
from llamake.file_kinds import refuse_placeholder
from llamake.files import flush_to_disk
from llamake.machine import require_disk
from llamake.progress import progress, say
from llamake.store.remote import redact

ATTEMPTS = 4  # in a row that bring no new byte
TIMEOUT_SECONDS = (10, 60)  # to connect, and between two reads
CHUNK_BYTES = 1 << 16
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)


class _Interrupted(Exception):
    """A failure that another attempt may get past."""


def download(
    url: str, partial: Path, sha256: str | None, name: str, headers: Mapping[str, str] | None = None
) -> None:
    """Complete the file `partial`, going on from what it holds. The caller holds a lock on it."""
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    resumed = partial.stat().st_size > 0
    _complete(url, partial, name, headers or {})
    flush_to_disk(partial)
    if sha256 is None:
        return None
    with partial.open("rb") as file:
        actual = hashlib.file_digest(file, "sha256").hexdigest()
    if actual == sha256:
        return None
    try:
        if not resumed:
            refuse_placeholder(partial)
    except LlamakeError as error:
        raise LlamakeError(str(error).replace(str(partial), f"{name} from {redact(url)}")) from None
    finally:
        partial.unlink()
    if resumed:  # the fault may lie in what an earlier run left
        return download(url, partial, sha256, name, headers)
    raise LlamakeError(
        f"{name} from {redact(url)} has the SHA-256 {actual}, not {sha256}. "
        "Check the address and the expected sha256."
    )


def _complete(url: str, partial: Path, name: str, headers: Mapping[str, str]) -> None:
    failures, furthest = 0, partial.stat().st_size
    while True:
        try:
            return _append_rest(url, partial, name, headers)
        except (_Interrupted, requests.RequestException) as error:
            cause = str(error) if isinstance(error, _Interrupted) else type(error).__name__
        size = partial.stat().st_size
        failures = 0 if size > furthest else failures + 1
        furthest = max(size, furthest)
        if failures == ATTEMPTS:
            raise LlamakeError(
                f"{name} could not be downloaded from {redact(url)} ({cause}). "
                "Check the address and the network, then run again: the download resumes."
            )
        say(f"{name}: {cause}; trying again")
        time.sleep(0.25 * 2**failures)


def _append_rest(url: str, partial: Path, name: str, headers: Mapping[str, str]) -> None:
    held = partial.stat().st_size
    wanted = {**headers, "Accept-Encoding": "identity"} | (
        {"Range": f"bytes={held}-"} if held else {}
    )
    with requests.get(url, headers=wanted, stream=True, timeout=TIMEOUT_SECONDS) as response:
        status = response.status_code
        if held and status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing is left, and the digest will tell whether that is so
        if status in TRANSIENT_STATUSES:
            raise _Interrupted(f"HTTP {status}")
        if not response.ok:
            remedy = (
                "A signed link may have expired: get a new one"
                if status in (401, 403)
                else "Check the address"
            )
            raise LlamakeError(f"{name}: {redact(url)} answered HTTP {status}. {remedy}.")
        remaining = int(response.headers.get("Content-Length", 0))
        require_disk(partial, remaining, f"the download of {name}")
        mode = "ab" if status == HTTPStatus.PARTIAL_CONTENT else "wb"
        with partial.open(mode) as file, progress(f"download {name}", remaining) as advance:
            for chunk in response.iter_content(CHUNK_BYTES):
                advance(file.write(chunk))
