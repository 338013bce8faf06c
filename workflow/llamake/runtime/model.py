"""The Python interface: a model file that continues text, chats and fills in the middle."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llamake.checkpoint.model import Overrides
from llamake.checkpoint.reader import open_checkpoint
from llamake.errors import LlamakeError
from llamake.runtime.core import Core
from llamake.runtime.decoding import generate_tokens
from llamake.runtime.sampling import Sampler
from llamake.tokenizer.codec import Tokenizer
from llamake.tokenizer.prompts import Message, chat_ids, infill_ids, prompt_ids
from llamake.tokenizer.templates import family_template, resolve_template

StrPath = str | os.PathLike[str]

# llama2.c's defaults.
MAX_TOKENS = 256
TEMPERATURE = 1.0
TOP_P = 0.9
_STOCK_TOKENIZER = Path("tokenizer.bin")


def load(
    path: StrPath,
    tokenizer: StrPath | None = None,
    threads: int | None = None,
    chat: str | None = None,
) -> "Model":
    """Opens a GGUF or llama2.c file.

    A llama2.c file uses `tokenizer`, else the one beside it, else ./tokenizer.bin. `chat` replaces
    the file's template with a known one or a Jinja file. `threads` defaults to the usable cores.
    """
    overrides = Overrides(Path(tokenizer).expanduser() if tokenizer else None, chat)
    checkpoint = open_checkpoint(Path(path).expanduser(), overrides)
    if checkpoint.format not in ("gguf", "llama2c-bin"):
        raise LlamakeError(
            f"{path} is a checkpoint, not a model file. Export it first, with `llamake export`."
        )
    if checkpoint.tokenizer_path is None and _STOCK_TOKENIZER.exists():
        checkpoint = replace(checkpoint, overrides=replace(overrides, tokenizer=_STOCK_TOKENIZER))
    codec = Tokenizer(checkpoint.vocabulary)  # first: a misfit should not wait for a compiler
    return Model(Core(checkpoint, threads), codec)


class Model:
    """One model and one KV cache, which each call reuses as far as its prompt agrees with it.

    The iterators yield only new text, in whole characters. They end at a stop token, after
    `max_tokens` (None: no limit) or at the end of the context.
    """

    def __init__(self, core: Core, tokenizer: Tokenizer) -> None:
        self.core = core
        self.tokenizer = tokenizer

    def logits(self, ids: Sequence[int]) -> NDArray[np.float32]:
        """One row per id, predicting the id after it. Nothing is put before `ids`."""
        if len(ids) == 0:
            return np.empty((0, self.core.architecture.vocab_size), np.float32)
        return self.core.evaluate(list(ids), len(ids))

    def generate(
        self,
        prompt: str = "",
        max_tokens: int | None = MAX_TOKENS,
        temperature: float = TEMPERATURE,
        top_p: float = TOP_P,
        seed: int | None = None,
        speculate: bool = True,
    ) -> Iterator[str]:
        """Continues `prompt`."""
        ids = prompt_ids(self.tokenizer, prompt)
        tokens = self.tokens(ids, Sampler(temperature, top_p, seed), max_tokens, speculate)
        return self.tokenizer.stream(tokens, opens_text=not prompt)

    def chat(
        self,
        messages: Sequence[Message],
        max_tokens: int | None = MAX_TOKENS,
        temperature: float = TEMPERATURE,
        top_p: float = TOP_P,
        seed: int | None = None,
        speculate: bool = True,
        variables: dict[str, Any] | None = None,
    ) -> Iterator[str]:
        """The assistant's next turn. `variables`, such as `enable_thinking`, go to the template."""
        if notice := self.assume_template():
            warnings.warn(notice, stacklevel=2)
        ids = chat_ids(self.tokenizer, messages, **variables or {})
        tokens = self.tokens(ids, Sampler(temperature, top_p, seed), max_tokens, speculate)
        return self.tokenizer.stream(tokens, opens_text=True)

    def infill(
        self,
        prefix: str,
        suffix: str = "",
        max_tokens: int | None = MAX_TOKENS,
        temperature: float = TEMPERATURE,
        top_p: float = TOP_P,
        seed: int | None = None,
        speculate: bool = True,
    ) -> Iterator[str]:
        """The text that belongs between `prefix` and `suffix`."""
        ids = infill_ids(self.tokenizer, prefix, suffix)
        tokens = self.tokens(ids, Sampler(temperature, top_p, seed), max_tokens, speculate)
        return self.tokenizer.stream(tokens)

    def tokens(
        self, ids: Sequence[int], sampler: Sampler, max_tokens: int | None, speculate: bool = True
    ) -> Iterator[int]:
        """The ids that follow `ids`. A prompt that does not fit raises now, not on iteration."""
        context = self.core.architecture.context_length
        if len(ids) > context:
            raise LlamakeError(
                f"The prompt has {len(ids)} tokens, but the model's context holds {context}. "
                "Shorten it, or export the model with a larger `context_length`."
            )
        if max_tokens is not None and max_tokens < 0:
            raise LlamakeError(f"max_tokens is {max_tokens}. Give 0 or more, or None for no limit.")
        stop_ids = self.tokenizer.vocabulary.stop_ids
        return generate_tokens(self.core, ids, sampler, max_tokens, stop_ids, speculate)

    def assume_template(self) -> str | None:
        """Gives a model without a chat template its family's, and returns a notice if it did."""
        vocabulary = self.tokenizer.vocabulary
        if vocabulary.chat_template is not None or not (name := family_template(vocabulary)):
            return None
        self.tokenizer = Tokenizer(resolve_template(vocabulary, name, named_instruct=True))
        return f"This model file has no chat template; using its family's, {name}."
