"""A new file of known size, written past the page cache where the system allows that.

Direct writes cost no copy, keep the disk busy from the first block, leave nothing for the final
flush, and do not push the checkpoint out of memory.
"""

import contextlib
import errno
import fcntl
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from llamake.checkpoint.source_file import Bytes
from llamake.machine import prefer_huge_pages

ALIGNMENT = 4096  # of a direct write's offset, length and memory
_DIRECT = getattr(os, "O_DIRECT", 0)


def aligned_buffer(size: int) -> Bytes:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    prefer_huge_pages(memory)  # fewer pages for the kernel to pin on every write
    return np.frombuffer(memory, np.uint8)


class OutputFile:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def write(self, offset: int, data: Bytes) -> None:
        """Threads may call this at once. It is fastest with everything aligned."""
        try:
            self._write_all(offset, data)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            # The file's ragged end, or a file system that wants another alignment.
            fcntl.fcntl(self._descriptor, fcntl.F_SETFL, 0)
            self._write_all(offset, data)

    def _write_all(self, offset: int, data: Bytes) -> None:
        done = 0
        while done < data.size:
            done += os.pwrite(self._descriptor, data[done:].data, offset + done)


@contextlib.contextmanager
def output_file(path: Path, size: int) -> Iterator[OutputFile]:
    """Flushes the file if the block succeeds."""
    with path.open("wb", buffering=0) as file:
        try:
            _go_direct(file.fileno(), size)
            yield OutputFile(file.fileno())
            os.fsync(file.fileno())
        except OSError as error:
            error.filename = error.filename or str(path)
            raise


def _go_direct(descriptor: int, size: int) -> None:
    if not _DIRECT:
        return
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, _DIRECT)
        os.posix_fallocate(descriptor, 0, size)  # writes that extend a file wait for each other
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
            raise
