"""A store shared through fsspec. Its faults cost a warning and a rebuild, never the build."""

import os
import re
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from threading import Thread
from typing import Any, TypeVar

from blake3 import blake3

from llamake.files import write_file
from llamake.machine import require_disk
from llamake.progress import progress, say
from llamake.store.folder import StoreFolder
from llamake.store.records import LAYOUT, MAX_RECORD_BYTES, Blob, Record, parse_record

T = TypeVar("T")
CHUNK_BYTES = 16 << 20
ANSWER_SECONDS = 5
CHUNK_SECONDS = 120


class RemoteFault(Exception):
    """Its message is safe to log, unlike a client library's, which may quote credentials."""


def redact(url: str) -> str:
    """The URL without its user, password and query."""
    address, *query = re.split("[?#]", url, maxsplit=1)
    if "@" in "".join(query):  # the ? may be part of a password
        return re.sub("://.*", "://...", address)
    return re.sub("://.*@", "://", address)


def _within(seconds: float, call: Callable[..., T], *arguments: object) -> T:
    """Bound any fsspec call: the back ends share no timeout, and a dead mount has none."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call(*arguments))
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    try:
        return future.result(seconds)
    except FileNotFoundError:
        raise
    except TimeoutError:
        raise RemoteFault(f"no answer in {seconds} s") from None
    except ImportError:
        raise RemoteFault("its fsspec driver is not installed; S3's is the `s3` extra") from None
    except Exception as error:
        raise RemoteFault(type(error).__name__) from None


class Remote:
    def __init__(self, url: str, outage_marker: Path) -> None:
        self.url = url
        # Shared by the jobs of one build, so that only the first waits for a dead remote.
        self.outage_marker = outage_marker

    @cached_property
    def _filesystem(self) -> tuple[Any, str]:
        from fsspec.core import url_to_fs

        filesystem, root = _within(CHUNK_SECONDS, url_to_fs, self.url)
        if hasattr(filesystem, "connect"):  # S3's client takes long to load, with no network use
            _within(CHUNK_SECONDS, filesystem.connect)
        return filesystem, f"{root.rstrip('/')}/{LAYOUT}"

    def _attempt(self, action: Callable[[], T]) -> T | None:
        if self.outage_marker.exists():
            return None
        try:
            return action()
        except (RemoteFault, FileNotFoundError) as fault:
            if not self.outage_marker.exists():
                write_file(self.outage_marker, b"")
                cause = fault if isinstance(fault, RemoteFault) else "no such bucket or folder"
                self._warn(f"cannot be used ({cause}); going on without it")
            return None

    def _warn(self, problem: str) -> None:
        say(f"Warning: the remote cache {redact(self.url)} {problem}.")

    def read_record(self, key: str) -> Record | None:
        def read() -> Record | None:
            filesystem, root = self._filesystem
            with suppress(FileNotFoundError):
                path = f"{root}/records/{key}"
                content = _within(ANSWER_SECONDS, filesystem.read_block, path, 0, MAX_RECORD_BYTES)
                return parse_record(key, content)
            return None

        return self._attempt(read)

    def download(self, blob: Blob, target: Path, local: StoreFolder) -> bool:
        """Stream an object to `target`, and return whether it has the digest that names it."""

        def fetch() -> bool:
            if self._size(blob) == blob.size and self._copy_out(blob, target) == blob.digest:
                return True
            self._warn(f"has a missing or damaged object {blob.digest[:12]}; building it instead")
            write_file(local.rejected / blob.digest, b"")
            return False

        return bool(self._attempt(fetch))

    def push(self, record: Record, source: StoreFolder, local: StoreFolder) -> bool:
        """Upload what the remote lacks, objects before their record. True if it lacked any."""

        def is_usable(blob: Blob) -> bool:
            return not (local.rejected / blob.digest).exists() and self._size(blob) == blob.size

        def upload() -> bool:
            theirs = self.read_record(record.key)
            if self.outage_marker.exists() or (
                theirs and all(map(is_usable, theirs.outputs.values()))
            ):
                return False
            for blob in record.outputs.values():
                if not is_usable(blob):
                    self._copy_in(source.objects / blob.digest, f"objects/{blob.digest}")
                    (local.rejected / blob.digest).unlink(missing_ok=True)
            self._copy_in(source.records / record.key, f"records/{record.key}")
            return True

        return bool(self._attempt(upload))

    def _size(self, blob: Blob) -> int | None:
        filesystem, root = self._filesystem
        with suppress(FileNotFoundError):
            return int(_within(ANSWER_SECONDS, filesystem.size, f"{root}/objects/{blob.digest}"))
        return None

    def _copy_out(self, blob: Blob, target: Path) -> str:
        filesystem, root = self._filesystem
        require_disk(target, blob.size, "a download from the remote cache")
        hasher = blake3()
        source = _within(CHUNK_SECONDS, filesystem.open, f"{root}/objects/{blob.digest}")
        with target.open("wb") as file, progress("remote cache", blob.size) as advance:
            while chunk := _within(
                CHUNK_SECONDS, source.read, min(CHUNK_BYTES, blob.size - file.tell())
            ):
                hasher.update(chunk)
                advance(file.write(chunk))
        source.close()
        return hasher.hexdigest()

    def _copy_in(self, source: Path, name: str) -> None:
        filesystem, root = self._filesystem
        final = f"{root}/{name}"
        # S3 shows an object only once it is complete. Elsewhere a rename does that.
        is_s3 = "s3" in filesystem.protocol
        path = final if is_s3 else f"{final}.{os.urandom(4).hex()}.partial"
        if not is_s3:
            _within(ANSWER_SECONDS, filesystem.makedirs, final.rpartition("/")[0], True)
        target = _within(CHUNK_SECONDS, filesystem.open, path, "wb")
        with source.open("rb") as file, progress("push", source.stat().st_size) as advance:
            while chunk := file.read(CHUNK_BYTES):
                _within(CHUNK_SECONDS, target.write, chunk)
                advance(len(chunk))
        _within(CHUNK_SECONDS, target.close)
        if not is_s3:
            _within(CHUNK_SECONDS, filesystem.mv, path, final)
