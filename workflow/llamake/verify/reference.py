"""Runs the source checkpoint once for all of its exports."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from llamake.checkpoint.model import Checkpoint
from llamake.errors import LlamakeError
from llamake.files import atomic_output
from llamake.verify.forward import last_logits
from llamake.verify.probes import PASSAGE, TOKENIZER_PROBES
from llamake.verify.reference_file import Reference
from llamake.verify.tokenizer import source_ids

_POSITIONS = 64  # of one sequence; each takes a row of logits in the file
_LONGEST_SEQUENCE = 2048  # a .bin export's context may be no longer


def write_reference(
    checkpoint: Checkpoint, prompts: Sequence[str], out: Path, threads: int
) -> None:
    ids = source_ids(checkpoint, [*TOKENIZER_PROBES, PASSAGE, *prompts])
    probe_ids, (passage, *prompt_ids) = ids[: len(TOKENIZER_PROBES)], ids[len(TOKENIZER_PROBES) :]
    sequences = [_sequence(checkpoint, passage)[:_POSITIONS]]
    sequences += filter(None, (_sequence(checkpoint, prompt) for prompt in prompt_ids))
    logits = last_logits(
        checkpoint.architecture, checkpoint.tensors, sequences, _POSITIONS, threads
    )
    if not all(np.isfinite(part).all() for part in logits):
        raise _not_finite(checkpoint)
    checkpoint.check_unchanged()
    with atomic_output(out) as temporary:
        Reference(sequences, logits, probe_ids).save(temporary)


def _sequence(checkpoint: Checkpoint, ids: list[int]) -> list[int]:
    """As much of a text as the model can take, opened as the model expects."""
    model, vocabulary = checkpoint.architecture, checkpoint.vocabulary
    opening = [vocabulary.bos_id] if vocabulary.add_bos and vocabulary.bos_id is not None else []
    known = [token for token in ids if token < model.vocab_size]
    return (opening + known)[: min(model.context_length, _LONGEST_SEQUENCE)]


def _not_finite(checkpoint: Checkpoint) -> LlamakeError:
    remedy = "The checkpoint is damaged, or its training diverged: get a good copy."
    for name, tensor in checkpoint.tensors.items():
        if not all(np.isfinite(tensor.rows(*span)).all() for span in tensor.row_ranges(1 << 20)):
            return LlamakeError(f"{tensor.path}: {name} holds a NaN or an infinity. {remedy}")
    return LlamakeError(f"{checkpoint.path}: its logits overflow float32. {remedy}")
