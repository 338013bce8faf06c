"""An open weight file. Unless the core needs it mapped, it is read: no lasting RSS, no SIGBUS."""

import mmap
import os
import weakref
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from llamake.errors import LlamakeError
from llamake.file_kinds import refuse_placeholder
from llamake.machine import prefer_huge_pages

Bytes = NDArray[np.uint8]


class SourceFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.start = refuse_placeholder(path)
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._opened = os.fstat(self._descriptor)
        self.size = self._opened.st_size
        self._mapping: Bytes | None = None

    def mapped(self) -> Bytes:
        """All of the file, read-only."""
        if self._mapping is None:
            self.check_unchanged()
            memory = mmap.mmap(self._descriptor, self.size, access=mmap.ACCESS_READ)
            prefer_huge_pages(memory)
            self._mapping = np.frombuffer(memory, np.uint8)
        return self._mapping

    def read(self, offset: int, count: int) -> Bytes:
        """`count` bytes at `offset`. Threads may call this at once."""
        self.require(offset + count)
        data = np.empty(count, np.uint8)
        done = 0
        while done < count:
            try:
                got = os.preadv(self._descriptor, [data[done:].data], offset + done)
            except OSError as error:
                raise LlamakeError(
                    f"{self.path} cannot be read: {error.strerror}. Check its disk."
                ) from error
            if not got:
                raise self._changed()
            done += got
        return data

    def require(self, size: int) -> None:
        if size > self.size:
            raise LlamakeError(
                f"{self.path} is truncated or damaged: its header calls for {size} bytes, but "
                f"the file has {self.size}. Download or export it again."
            )

    def check_unchanged(self) -> None:
        now = os.fstat(self._descriptor)
        if (now.st_size, now.st_mtime_ns) != (self.size, self._opened.st_mtime_ns):
            raise self._changed()

    def damaged(self, cause: str) -> LlamakeError:
        return LlamakeError(f"{self.path} is damaged: {cause}. Download or export it again.")

    def _changed(self) -> LlamakeError:
        return LlamakeError(
            f"{self.path} changed while it was being read. "
            "Let whatever writes to it finish, then try again."
        )
