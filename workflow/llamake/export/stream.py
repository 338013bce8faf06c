"""Writes a plan to disk."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from blake3 import blake3

from llamake.export.plan import Plan


def write_plan(plan: Plan, out: Path, threads: int, advance: Callable[[int], None]) -> str:
    digest = blake3()
    with out.open("wb") as file:
        for piece in plan.pieces():
            data = np.empty(piece.size, np.uint8)
            piece.fill(data)
            digest.update(data.data)
            file.write(data.data)
            advance(piece.size)
        file.flush()
        os.fsync(file.fileno())
    return digest.hexdigest()
