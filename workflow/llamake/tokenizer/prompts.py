"""The ids of a plain, a chat and an infill prompt."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from llamake.errors import LlamakeError
from llamake.tokenizer.codec import Tokenizer
from llamake.tokenizer.rendering import render_template
from llamake.tokenizer.splitting import Splitter
from llamake.tokenizer.vocabulary import AddedToken, SpacePrefix, Vocabulary

Message = Mapping[str, Any]

_PRIVATE_USE = range(0xF0000, 0x10FFFE)


def prompt_ids(tokenizer: Tokenizer, text: str) -> list[int]:
    """A text to continue, with one BOS if the model wants one or there is nothing else."""
    vocabulary = tokenizer.vocabulary
    ids = tokenizer.encode(text)
    if not ids:
        opening = vocabulary.eos_id if vocabulary.bos_id is None else vocabulary.bos_id
        if opening is None:
            raise LlamakeError(
                "The prompt is empty, and this model has no BOS token. Give a prompt."
            )
        return [opening]
    return ids if ids[0] == vocabulary.bos_id else _opening(vocabulary) + ids


def infill_ids(tokenizer: Tokenizer, prefix: str, suffix: str) -> list[int]:
    """A prompt for the text between `prefix` and `suffix`."""
    vocabulary = tokenizer.vocabulary
    if vocabulary.infill is None:
        raise LlamakeError(
            "This model's vocabulary has no infill tokens. Use a model that was trained for "
            "infill, such as Code Llama 7B or 13B (not their Python variants)."
        )
    return [
        *_opening(vocabulary),
        vocabulary.infill.prefix,
        *tokenizer.encode_text(prefix, "never" if vocabulary.space_prefix == "never" else "forced"),
        vocabulary.infill.suffix,
        *tokenizer.encode_text(suffix, "never"),
        vocabulary.infill.middle,
    ]


def chat_ids(tokenizer: Tokenizer, messages: Sequence[Message], **variables: Any) -> list[int]:
    """A prompt for the assistant's next turn. `variables` go to the template.

    Control tokens come only from the template: one that a message spells stays text.
    """
    vocabulary = tokenizer.vocabulary
    if vocabulary.chat_template is None:
        raise LlamakeError(
            "This model has no chat template. Use an instruct model, or name a template with "
            "`chat:` in the config or with --chat."
        )
    inputs = _template_inputs(messages, variables)
    splitter = _control_splitter(vocabulary)
    escape = _unused_character(json.dumps([inputs, vocabulary.chat_template], ensure_ascii=False))
    inputs = _token_names(vocabulary) | _Escaper(splitter, escape).escaped(inputs)
    load_merges = partial(tokenizer.encode_text, "a", _prefix(vocabulary, first=False))
    rendered = render_template(vocabulary.chat_template, inputs, meanwhile=load_merges)

    ids: list[int] = []
    for part in splitter.split(rendered, escape):
        if isinstance(part, int):
            ids.append(part)
        else:
            ids += tokenizer.encode_text(part.replace(escape, ""), _prefix(vocabulary, not ids))
    if not ids:
        raise LlamakeError("The chat template gave no text. Check the messages and the template.")
    return ids


class _Escaper:
    """Puts a mark before each control token's spelling, so that it can be told from a real one."""

    def __init__(self, splitter: Splitter, escape: str) -> None:
        self._escape = escape
        self._spelled = re.compile(f"(?={splitter.pattern.pattern})")
        self._starts = {word[:cut] for word in splitter.tokens for cut in range(1, len(word))}
        self._longest = max(map(len, splitter.tokens), default=0)

    def escaped(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.escaped(key): self.escaped(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.escaped(item) for item in value]
        return self._escaped_text(value) if isinstance(value, str) else value

    def _escaped_text(self, text: str) -> str:
        # A spelling that starts at the end of a text could be finished by what comes next.
        end = len(text.rstrip())
        tail = range(max(0, end - self._longest), end)
        cuts = {at for at in tail if text[at:end] in self._starts}
        cuts.update(match.start() for match in self._spelled.finditer(text))
        bounds = [0, *sorted(cuts), len(text)]
        return self._escape.join(text[start:stop] for start, stop in pairwise(bounds))


def _template_inputs(messages: Sequence[Message], variables: Mapping[str, Any]) -> dict[str, Any]:
    well_formed = isinstance(messages, Sequence) and all(
        isinstance(message, Mapping)
        and isinstance(message.get("role"), str)
        and (isinstance(message.get("content"), str) or "tool_calls" in message)
        for message in messages
    )
    if not well_formed or not messages:
        raise LlamakeError(
            'A chat needs a list of messages such as {"role": "user", "content": "Hi"}, '
            "each with text for both."
        )
    defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
    inputs = {**defaults, **variables, "messages": [dict(message) for message in messages]}
    try:
        plain: dict[str, Any] = json.loads(json.dumps(inputs))
    except (TypeError, ValueError) as error:
        raise LlamakeError(f"A chat's messages and variables must be JSON data: {error}.") from None
    return plain


def _control_splitter(vocabulary: Vocabulary) -> Splitter:
    added = {token.id: token for token in vocabulary.added}
    controls = (added.get(token, AddedToken(token)) for token in vocabulary.control_ids)
    return Splitter(vocabulary, controls)


def _token_names(vocabulary: Vocabulary) -> dict[str, str]:
    ids = {role: getattr(vocabulary, f"{role}_id") for role in ("unk", "bos", "eos", "pad")}
    return {f"{role}_token": vocabulary.pieces[t] for role, t in ids.items() if t is not None}


def _unused_character(text: str) -> str:
    used = set(text)
    for code in _PRIVATE_USE:
        if chr(code) not in used:
            return chr(code)
    raise LlamakeError("The messages hold every private-use character. Remove some of them.")


def _prefix(vocabulary: Vocabulary, first: bool) -> SpacePrefix:
    prefix = vocabulary.chat_space_prefix
    return "never" if prefix == "first" and not first else prefix


def _opening(vocabulary: Vocabulary) -> list[int]:
    return [vocabulary.bos_id] if vocabulary.add_bos and vocabulary.bos_id is not None else []
