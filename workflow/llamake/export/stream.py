"""Writes a plan: reading and converting, hashing, and writing all overlap, in fixed memory.

The file is cut into batches. Threads fill them in any order, the caller's thread hashes them in
file order, and two more threads hand them to the disk.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from blake3 import blake3

from llamake import native
from llamake.checkpoint.source_file import Bytes
from llamake.export.convert import CONVERT
from llamake.export.output_file import ALIGNMENT, OutputFile, aligned_buffer, output_file
from llamake.export.plan import Piece, Plan

BATCH_BYTES = 4 << 20
MAX_THREADS = 8  # more only wait for the hash and the disk, and each needs buffers
WRITES_IN_FLIGHT = 2


@dataclass
class _Batch:
    offset: int
    size: int
    pieces: list[Piece]

    def fill(self, buffer: Bytes) -> Bytes:
        """Places the bytes as they lie in the disk's blocks, which leaves a gap at the front."""
        position = self.offset % ALIGNMENT
        if position + self.size > buffer.size:  # a large header, or very long rows
            buffer = aligned_buffer(position + self.size)
        for piece in self.pieces:
            piece.fill(buffer[position : position + piece.size])
            position += piece.size
        return buffer[:position]


def write_plan(plan: Plan, out: Path, threads: int, advance: Callable[[int], None]) -> str:
    """Returns the file's BLAKE3 digest."""
    native.load(CONVERT)  # once, before the threads race to
    threads = max(1, min(threads, MAX_THREADS))
    with (
        output_file(out, plan.size) as file,
        ThreadPoolExecutor(threads) as converters,
        ThreadPoolExecutor(WRITES_IN_FLIGHT) as writers,
    ):
        sink = _Sink(file, writers, advance)
        filling: deque[Future[Bytes]] = deque()
        # A buffer's turn comes again only after it has left both queues.
        ring = threads + 2 + WRITES_IN_FLIGHT
        buffers = aligned_buffer(ring * BATCH_BYTES).reshape(ring, -1)
        for index, batch in enumerate(_batches(plan)):
            filling.append(converters.submit(batch.fill, buffers[index % ring]))
            if len(filling) > threads + 1:
                sink.append(filling.popleft().result())
        for filled in filling:
            sink.append(filled.result())
        return sink.finish()


def _batches(plan: Plan) -> Iterator[_Batch]:
    batch = _Batch(0, 0, [])
    for piece in plan.pieces():
        if batch.size and batch.size + piece.size > BATCH_BYTES - ALIGNMENT:
            yield batch
            batch = _Batch(batch.offset + batch.size, 0, [])
        batch.pieces.append(piece)
        batch.size += piece.size
    yield batch


class _Sink:
    """Takes filled batches in order, and writes whole blocks only."""

    def __init__(
        self, file: OutputFile, writers: ThreadPoolExecutor, advance: Callable[[int], None]
    ) -> None:
        self._file = file
        self._writers = writers
        self._advance = advance
        self._digest = blake3()
        self._writing: deque[Future[None]] = deque()
        self._offset = 0
        self._rest: Bytes = np.empty(0, np.uint8)  # less than a block: the next batch's gap

    def append(self, data: Bytes) -> None:
        data[: self._rest.size] = self._rest
        self._advance(data.size - self._rest.size)
        whole = data.size - data.size % ALIGNMENT
        self._writing.append(self._writers.submit(self._file.write, self._offset, data[:whole]))
        self._digest.update(data[:whole].data)
        self._offset, self._rest = self._offset + whole, data[whole:].copy()
        if len(self._writing) > WRITES_IN_FLIGHT:
            self._writing.popleft().result()

    def finish(self) -> str:
        for write in self._writing:
            write.result()
        self._file.write(self._offset, self._rest)
        return self._digest.update(self._rest.data).hexdigest()
