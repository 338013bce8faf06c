"""Reads a checkpoint folder's tokenizer, which Hugging Face spreads over many files."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from llamake.errors import LlamakeError
from llamake.file_kinds import refuse_placeholder
from llamake.files import read_json
from llamake.tokenizer.diagnosis import reading
from llamake.tokenizer.formats import read_tokenizer_file
from llamake.tokenizer.json_file import (
    Json,
    check_ids,
    has_template,
    opening_token,
    parse_tokenizer_json,
    with_added_tokens,
)
from llamake.tokenizer.templates import read_template
from llamake.tokenizer.vocabulary import Kind, SpacePrefix, Vocabulary

_ROLES = ("unk", "bos", "eos", "pad")


class TokenizerFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def settings(self) -> Json:
        """tokenizer_config.json. In older folders special_tokens_map.json overrules it."""
        settings = self._json("tokenizer_config.json")
        if "added_tokens_decoder" in settings:
            return self._json("special_tokens_map.json") | settings
        return settings | self._json("special_tokens_map.json")

    @cached_property
    def document(self) -> Json:
        return self._json("tokenizer.json")

    @cached_property
    def declared_tokens(self) -> list[Json]:
        """Every added token in tokenizer.json's form. That file has the last word on each."""
        with reading(self.path / "tokenizer_config.json"):
            special = self._special_spellings()
        with reading(self.path / "added_tokens.json"):
            ids = self._json("added_tokens.json")
            check_ids(ids.items())
            tokens = {
                token: {"id": token, "content": content, "special": content in special}
                for content, token in ids.items()
            }
        with reading(self.path / "tokenizer_config.json"):
            for token, entry in (self.settings.get("added_tokens_decoder") or {}).items():
                tokens[int(token)] = entry | {"id": int(token), "content": entry["content"]}
        with reading(self.path / "tokenizer.json"):
            tokens |= {entry["id"]: entry for entry in self.document.get("added_tokens") or []}
        return list(tokens.values())

    @cached_property
    def source_file(self) -> Path:
        """The file that defines the ids.

        The model was trained with tokenizer.model, so it is that one, unless tokenizer.json has
        tokens of its own.
        """
        json_file = self.path / "tokenizer.json"
        if not self._model_file.exists():
            if not json_file.exists():
                raise LlamakeError(
                    f"{self.path}: holds neither tokenizer.json nor tokenizer.model. Put the "
                    "model's tokenizer there, or name it with `tokenizer:` in the config."
                )
            return json_file
        if not json_file.exists():
            return self._model_file
        with reading(json_file):
            same_size = len(self.document["model"]["vocab"]) == len(self._model_vocabulary)
            return self._model_file if same_size and not self._adds_to_model() else json_file

    def vocabulary(self) -> Vocabulary:
        vocabulary = self._source_vocabulary()
        stops = self._stop_ids(len(vocabulary))
        with reading(self.path / "tokenizer_config.json"):
            vocabulary = self._with_named_tokens(vocabulary)
            eos_id = next(iter(stops), None) if vocabulary.eos_id is None else vocabulary.eos_id
            return replace(
                vocabulary,
                eos_id=eos_id,
                other_eos_ids=tuple(sorted(set(stops) - {eos_id})),
                add_bos=vocabulary.bos_id is not None and self._adds_bos(vocabulary),
                chat_space_prefix=self._chat_space_prefix(vocabulary),
                chat_template=self._chat_template(),
            )

    def _json(self, name: str) -> Json:
        path = self.path / name
        if not os.path.lexists(path):
            return {}
        refuse_placeholder(path)
        document = read_json(path)
        if not isinstance(document, dict):
            raise LlamakeError(f"{path}: is not a JSON object. Download the file again.")
        return document

    def _source_vocabulary(self) -> Vocabulary:
        with reading(self.source_file):
            if self.source_file != self._model_file:
                return parse_tokenizer_json(self.document | {"added_tokens": self.declared_tokens})
            vocabulary = self._model_vocabulary
            if not self._adds_to_model():
                return vocabulary
            ids = {piece: token for token, piece in enumerate(vocabulary.pieces)}
            return with_added_tokens(vocabulary, self.declared_tokens, ids)

    def _adds_to_model(self) -> bool:
        return not all(_has(self._model_vocabulary, entry) for entry in self.declared_tokens)

    @cached_property
    def _model_vocabulary(self) -> Vocabulary:
        return read_tokenizer_file(self._model_file)

    @cached_property
    def _model_file(self) -> Path:
        here = self.path / "tokenizer.model"
        if not here.exists() and (self.path / "params.json").exists():
            return self.path.resolve().parent / "tokenizer.model"  # where Llama 2 keeps it
        return here

    def _special_spellings(self) -> set[str | None]:
        named = [self.settings.get(f"{role}_token") for role in _ROLES]
        return set(
            map(_spelling, [*named, *(self.settings.get("additional_special_tokens") or [])])
        )

    def _with_named_tokens(self, vocabulary: Vocabulary) -> Vocabulary:
        ids: Json = {}
        kinds = bytearray(vocabulary.kinds)
        for role in ("bos", "eos", "pad"):
            spelling = _spelling(self.settings.get(f"{role}_token"))
            if spelling and spelling in vocabulary.pieces:
                token = ids[f"{role}_id"] = vocabulary.pieces.index(spelling)
                if role != "pad" and kinds[token] == Kind.NORMAL and len(spelling) > 1:
                    kinds[token] = Kind.CONTROL
        if vocabulary.add_bos and self.source_file.suffix == ".json":
            ids.pop("bos_id", None)  # the post-processor's token is the one that opens a text
        return replace(vocabulary, kinds=bytes(kinds), **ids)

    def _stop_ids(self, size: int) -> list[int]:
        for name in ("generation_config.json", "config.json"):
            value = self._json(name).get("eos_token_id")
            if value is None:
                continue
            stops = value if isinstance(value, list) else [value]
            if not all(isinstance(token, int) for token in stops):
                raise LlamakeError(
                    f"{self.path / name}: eos_token_id is {value!r}. "
                    "Make it a token id or a list of them."
                )
            return [token for token in stops if 0 <= token < size]
        return []

    def _adds_bos(self, vocabulary: Vocabulary) -> bool:
        if has_template(self.document):
            return opening_token(self.document) is not None
        stated = self.settings.get("add_bos_token")
        return vocabulary.add_bos if stated is None else bool(stated)

    def _chat_space_prefix(self, vocabulary: Vocabulary) -> SpacePrefix:
        """transformers' Llama classes ignore the tokenizer file here and follow the config."""
        name = (self.settings.get("tokenizer_class") or "").removesuffix("Fast")
        if vocabulary.byte_level or name not in ("LlamaTokenizer", "CodeLlamaTokenizer"):
            return vocabulary.chat_space_prefix
        if self.settings.get("add_prefix_space") is False:
            return "never"
        return "always" if name == "LlamaTokenizer" and self.settings.get("legacy") else "first"

    def _chat_template(self) -> str | None:
        if (path := self.path / "chat_template.jinja").exists():
            return read_template(path)
        template = (self._json("chat_template.json") | self.settings).get("chat_template")
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}.get("default")
        return template or None


def _spelling(token: Any) -> str | None:
    spelling: str | None = token["content"] if isinstance(token, dict) else token
    return spelling


def _has(vocabulary: Vocabulary, entry: Json) -> bool:
    """Whether an added token only repeats what tokenizer.model already treats as a marker."""
    token = entry["id"]
    if not 0 <= token < len(vocabulary) or vocabulary.pieces[token] != entry["content"]:
        return False
    return vocabulary.kinds[token] != Kind.NORMAL or token in (vocabulary.infill or ())
