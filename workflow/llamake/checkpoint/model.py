"""The one description of a model in which readers and writers meet."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from llamake.architecture import Architecture
from llamake.checkpoint.tensor import Tensor as Tensor
from llamake.errors import LlamakeError
from llamake.tokenizer.reader import read_vocabulary
from llamake.tokenizer.templates import resolve_template
from llamake.tokenizer.vocabulary import SPACE, Vocabulary

Format = Literal["huggingface", "meta", "llama2c-pt", "llama2c-bin", "gguf"]

_PADDING = 1024  # Qwen pads its embedding by up to 400 rows


@dataclass(frozen=True)
class Overrides:
    """What the user says in place of what the checkpoint records or implies."""

    tokenizer: Path | None = None
    chat: str | None = None
    context_length: int | None = None
    rope_scaling: dict[str, Any] | None = None
    named_instruct: bool = False


NO_OVERRIDES = Overrides()


@dataclass(frozen=True, eq=False)
class Checkpoint:
    path: Path
    format: Format
    architecture: Architecture
    tensors: Mapping[str, Tensor]  # exactly those of Architecture.tensor_shapes
    own_tokenizer: Path | None  # the one that comes with the weights
    overrides: Overrides
    inferred: dict[str, str] = field(default_factory=dict)  # key: its value, and from what
    read_embedded_vocabulary: Callable[[], Vocabulary] | None = None
    token_count: int | None = None  # where the file records that its last rows are padding

    @property
    def tokenizer_path(self) -> Path | None:
        return self.overrides.tokenizer or self.own_tokenizer

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Checked to fit the weights, with its chat template resolved."""
        if self.tokenizer_path is None:
            raise LlamakeError(
                f"{self.path} has no tokenizer beside it. Put its tokenizer file there, or name "
                "one: `tokenizer:` in the config, --tokenizer on the command line."
            )
        if self.read_embedded_vocabulary:
            vocabulary = self.read_embedded_vocabulary()
            if self.overrides.tokenizer:
                vocabulary = self._matching(read_vocabulary(self.overrides.tokenizer), vocabulary)
        else:
            vocabulary = read_vocabulary(self.tokenizer_path)
        if not self._fits(vocabulary):
            raise self._misfit(
                f"it has {len(vocabulary)} tokens, and the model has "
                f"{self.token_count or self.architecture.vocab_size}"
            )
        vocabulary = vocabulary.limited_to(self.architecture.vocab_size)
        return resolve_template(vocabulary, self.overrides.chat, self.overrides.named_instruct)

    def check_unchanged(self) -> None:
        """Raises if a weight file was written to after it was opened."""
        for file in {file for tensor in self.tensors.values() for file in tensor.files}:
            file.check_unchanged()

    def _fits(self, vocabulary: Vocabulary) -> bool:
        """A shortfall is padding only in a tokenizer known to be the model's own. Elsewhere it is
        the classic mistake: Llama 2's 32,000 pieces for Code Llama's 32,016 rows."""
        rows, tokens = self.architecture.vocab_size, len(vocabulary)
        if self.format in ("meta", "llama2c-pt"):
            return tokens == rows
        if tokens >= rows:
            return self.token_count is None and vocabulary.required_rows <= rows
        if self.format != "huggingface":
            return self.read_embedded_vocabulary is not None or tokens == self.token_count
        if self.overrides.tokenizer is None or (vocabulary.byte_level and rows - tokens < _PADDING):
            return True
        return self.own_tokenizer is not None and tokens == len(read_vocabulary(self.own_tokenizer))

    def _matching(self, given: Vocabulary, embedded: Vocabulary) -> Vocabulary:
        rows = self.architecture.vocab_size
        if min(len(given), rows) != len(embedded):
            raise self._misfit(f"it has {len(given)} tokens, and the model has {len(embedded)}")
        for token, (ours, theirs) in enumerate(zip(given.pieces, embedded.pieces, strict=False)):
            if ours.replace(SPACE, " ") != theirs.replace(SPACE, " "):
                raise self._misfit(f"its token {token} is {ours!r}, and the model's is {theirs!r}")
        # The same pieces, so the model's own record of templates and stop tokens still holds.
        return given if given.chat_template else embedded

    def _misfit(self, cause: str) -> LlamakeError:
        return LlamakeError(
            f"The tokenizer {self.tokenizer_path} does not fit {self.path}: {cause}. "
            "Use the tokenizer that the model was trained with."
        )
