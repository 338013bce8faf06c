"""The three modes of `llamake run`, on standard input and output."""

import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from llamake.runtime.model import MAX_TOKENS, Model
from llamake.runtime.sampling import Sampler
from llamake.tokenizer.prompts import chat_ids, infill_ids, prompt_ids

# As in stock `run`, a model's control codes do not reach the terminal.
_CONTROL_CODES = dict.fromkeys([*range(0x09), *range(0x0E, 0x20), *range(0x7F, 0xA0)])


@dataclass
class Console:
    model: Model
    sampler: Sampler
    steps: int | None  # llama2.c's -n: positions, the prompt's included
    echo: bool
    speculate: bool

    def __post_init__(self) -> None:
        self._timed_tokens = 0
        self._timed_seconds = 0.0
        self._out_of_room = False

    def generate(self, prompt: str) -> None:
        tokenizer = self.model.tokenizer
        ids = prompt_ids(tokenizer, prompt)
        steps = MAX_TOKENS if self.steps is None else self.steps
        tokens = self._tokens(ids, self._room(ids, steps))
        if 0 < steps < len(ids):
            self._notice(
                f"The prompt's {len(ids)} tokens use up -n {steps}. Raise it, or use -n 0."
            )
            prompt = tokenizer.decode(ids[ids[0] == tokenizer.vocabulary.bos_id : steps + 1])
        self._echo(prompt)
        self._show(tokenizer.stream(tokens, opens_text=not prompt))
        _write("\n")

    def infill(self, prefix: str, suffix: str) -> None:
        ids = infill_ids(self.model.tokenizer, prefix, suffix)
        tokens = self._tokens(ids, self._answer_room(ids))
        self._echo(prefix)
        self._show(self.model.tokenizer.stream(tokens))
        self._echo(suffix)
        _write("" if self.echo and suffix.endswith("\n") else "\n")
        self._explain_cut()

    def chat(self, system_prompt: str | None, first_message: str | None) -> None:
        """Answers `first_message`, then each line of standard input, until input or -n ends."""
        if notice := self.model.assume_template():
            self._notice(notice)
        if system_prompt is None and sys.stdin.isatty():
            system_prompt = _read_line("Enter system prompt (optional): ")
        messages = [{"role": "system", "content": system_prompt}] if system_prompt else []
        for text in chain([first_message] if first_message else [], _user_lines()):
            messages.append({"role": "user", "content": text})
            ids = chat_ids(self.model.tokenizer, messages)
            tokens = self._tokens(ids, self._answer_room(ids))
            _write("Assistant: ")
            answer = self._show(self.model.tokenizer.stream(tokens, opens_text=True))
            _write("\n")
            messages.append({"role": "assistant", "content": answer})
            self._explain_cut()
            if self._out_of_room and self.steps is not None:
                return

    def report_speed(self) -> None:
        """Decoding speed: the clock starts at each answer's first token."""
        if self._timed_tokens:
            self._notice(f"achieved tok/s: {self._timed_tokens / self._timed_seconds:f}")

    def _room(self, ids: list[int], steps: int) -> int:
        """How many tokens follow `ids` when each of `steps` positions predicts the next."""
        context = self.model.core.architecture.context_length
        return max(0, (min(steps, context) if steps > 0 else context) + 1 - len(ids))

    def _answer_room(self, ids: list[int]) -> int:
        if self.steps is None:
            return min(MAX_TOKENS, self._room(ids, 0))
        return self._room(ids, self.steps)

    def _tokens(self, ids: list[int], room: int) -> Iterator[int]:
        return self._timed(self.model.tokens(ids, self.sampler, room, self.speculate), room)

    def _timed(self, tokens: Iterator[int], room: int) -> Iterator[int]:
        count, start = 0, 0.0
        for count, token in enumerate(tokens, 1):
            start = start if count > 1 else time.perf_counter()
            yield token
        if count > 1:
            self._timed_tokens += count - 1
            self._timed_seconds += time.perf_counter() - start
        self._out_of_room = count == room

    def _explain_cut(self) -> None:
        if self._out_of_room:
            self._notice("Stopped at the token limit. -n 0 allows the model's whole context.")

    def _echo(self, text: str) -> None:
        if self.echo:
            _write(text)

    @staticmethod
    def _show(texts: Iterable[str]) -> str:
        shown = []
        for text in texts:
            _write(text.translate(_CONTROL_CODES))
            shown.append(text)
        return "".join(shown)

    @staticmethod
    def _notice(text: str) -> None:
        print(text, file=sys.stderr)


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def _read_line(label: str) -> str | None:
    _write(label)
    line = sys.stdin.buffer.readline()
    return line.decode("utf-8-sig", "surrogateescape").rstrip("\r\n") if line else None


def _user_lines() -> Iterator[str]:
    while (line := _read_line("User: ")) is not None:
        if line.strip():
            yield line
    _write("\n")
