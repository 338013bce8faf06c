"""Runs an export in the core on the reference's tokens, and judges its logits."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from llamake.errors import LlamakeError
from llamake.runtime.core import Core
from llamake.verify.agreement import Agreement, Limits, Logits, breaches, measure
from llamake.verify.reference_file import Reference

DEFAULT_LIMITS = {
    "f32": Limits(max_kl=1e-6, min_top1=0.99),
    "f16": Limits(max_kl=1e-3, min_top1=0.95),
    "bf16": Limits(max_kl=5e-3, min_top1=0.9),
    "q8_0": Limits(max_kl=0.02, min_top1=0.8),
    "q4_0": Limits(max_kl=0.15, min_top1=0.7),
}

# Picks, from one array of logits for each sequence, the rows that a check covers.
Selection = Callable[[Sequence[Logits]], Sequence[Logits]]


class LogitsJudge:
    """Limits that the user set are final. The defaults give way to a second opinion.

    Correct rounding costs a small or an untrained model far more than it costs a large one, and no
    fixed limit suits both. So when the core misses a default, the reference runs again on the
    file's own weights, and the core has to match that closely.
    """

    def __init__(
        self,
        core: Core,
        reference: Reference,
        precision: str,
        chosen: Mapping[str, float],
        run_on_stored_weights: Callable[[], list[Logits]] | None,  # None if they are suspect
    ) -> None:
        self._core = core
        self._reference = reference
        self._chosen = Limits(**chosen)
        self._defaults = DEFAULT_LIMITS[precision].loosened_to(**chosen)
        # The core computes Q4_0 as it does Q8_0, so on equal weights it must be as close.
        self._arithmetic_limits = DEFAULT_LIMITS["q8_0" if precision == "q4_0" else precision]
        self._run_on_stored_weights = run_on_stored_weights
        self.prefill_agreement: Agreement | None = None

    def check_prefill(self, sequences: int) -> str:
        def select(logits: Sequence[Logits]) -> list[Logits]:
            return list(chain(*logits[:sequences]))

        # The passage goes last, so that token by token can start from what it leaves behind.
        actual = [self._prefill(index) for index in reversed(range(sequences))]
        rows = select(actual[::-1])
        agreement = self.prefill_agreement = self._measure(select, rows)
        # Only here: token by token has too few positions for a mean that a user could predict.
        if broken := breaches(agreement, self._chosen):
            raise LlamakeError(f"{agreement}, but under smoke.limits {' and '.join(broken)}")
        return self._judge(agreement, select, rows)

    def check_token_by_token(self, steps: int) -> str:
        """Feeds the end of the passage one token a pass."""
        tokens = self._reference.sequences[0]
        ends = range(1, len(tokens) + 1)[-steps:]
        rows = [self._evaluate(tokens[:end], 1)[0] for end in ends]

        def select(logits: Sequence[Logits]) -> list[Logits]:
            return list(logits[0][-steps:])

        return self._judge(self._measure(select, rows), select, rows)

    def _prefill(self, index: int) -> Logits:
        return self._evaluate(self._reference.sequences[index], len(self._reference.logits[index]))

    def _evaluate(self, tokens: list[int], positions: int) -> Logits:
        logits = self._core.evaluate(tokens, positions)
        if not np.isfinite(logits).all():
            raise LlamakeError("the logits hold a NaN or an infinity")
        return logits

    def _measure(self, select: Selection, rows: Sequence[Logits]) -> Agreement:
        return measure(select(self._reference.logits), rows)

    def _judge(self, agreement: Agreement, select: Selection, rows: Sequence[Logits]) -> str:
        if not (broken := breaches(agreement, self._defaults, forgive_ties=True)):
            return str(agreement)
        failure = f"{agreement}, but {' and '.join(broken)}"
        if self._exact_logits is None:
            raise LlamakeError(failure)
        exact = measure(select(self._exact_logits), rows)
        second_opinion = f"against the reference on the file's own weights, {exact}"
        if breaches(exact, self._arithmetic_limits, forgive_ties=True):
            raise LlamakeError(f"{failure}; {second_opinion}")
        return f"{agreement}: correct rounding costs this model that much; {second_opinion}"

    @cached_property
    def _exact_logits(self) -> list[Logits] | None:
        return self._run_on_stored_weights() if self._run_on_stored_weights else None
