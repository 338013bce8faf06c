"""Text to ids and back."""

import codecs
import operator
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial

from llamake.errors import LlamakeError
from llamake.tokenizer.byte_level import unspell
from llamake.tokenizer.engines import Encode, MergeEngine, ScoreEngine
from llamake.tokenizer.vocabulary import SPACE, Kind, SpacePrefix, Vocabulary

_UNKNOWN_TEXT = " ⁇ "  # what sentencepiece prints for a character that it has no piece for


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._added = frozenset(token.id for token in vocabulary.added)
        self._encoders: dict[tuple[SpacePrefix, frozenset[int]], Encode] = {}

    def __len__(self) -> int:
        return len(self.vocabulary)

    def encode(self, text: str) -> list[int]:
        """The ids that the source's own library gives, without BOS or EOS."""
        return self._encode(text, self.vocabulary.space_prefix, frozenset())

    def encode_text(self, text: str, prefix: SpacePrefix) -> list[int]:
        """Encodes a user's text, in which the spelling of a control token stays text."""
        vocabulary = self.vocabulary
        ids = []
        for token in self._encode(text, prefix, vocabulary.control_ids):
            if token in self._reserved:
                # Merging made it, as it makes Code Llama's " <EOT>". Its two parts are harmless.
                spelling = vocabulary.pieces[token]
                ids += self.encode_text(spelling[:-1], "never")
                ids += self.encode_text(spelling[-1], "never")
            else:
                ids.append(token)
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        """Inverts `encode`."""
        return "".join(self.stream(ids, opens_text=True, spell_controls=True))

    def stream(
        self, ids: Iterable[int], opens_text: bool = False, spell_controls: bool = False
    ) -> Iterator[str]:
        """Yields text as soon as it is whole characters.

        With `opens_text`, the ids start a text, so the space that encoding put first is dropped.
        """
        vocabulary = self.vocabulary
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        drop_space = opens_text and vocabulary.space_prefix != "never"
        bytes_of = cache(partial(self._bytes, spell_controls=spell_controls))
        for token in map(operator.index, ids):
            raw = bytes_of(token)
            if not raw:
                continue
            if drop_space and vocabulary.kinds[token] != Kind.BYTE:
                raw = raw.removeprefix(b" ")
            drop_space = token in self._spaced
            if text := decoder.decode(raw):
                yield text
        if text := decoder.decode(b"", final=True):
            yield text

    @cached_property
    def _engine(self) -> MergeEngine | ScoreEngine:
        engine = ScoreEngine if self.vocabulary.merges is None else MergeEngine
        return engine(self.vocabulary)

    @cached_property
    def _reserved(self) -> frozenset[int]:
        """Control tokens that can be spelled in parts, and Code Llama's runs of <EOT>."""
        vocabulary = self.vocabulary
        pieces = vocabulary.pieces
        reserved = set(vocabulary.control_ids) - {vocabulary.unk_id}
        if vocabulary.infill:
            end = vocabulary.infill.end
            reserved.update(t for t in range(end, len(pieces)) if pieces[t].startswith(pieces[end]))
        return frozenset(token for token in reserved if len(pieces[token]) > 1)

    @cached_property
    def _spaced(self) -> frozenset[int]:
        """The added tokens after which encoding always puts a space."""
        vocabulary = self.vocabulary
        if vocabulary.space_prefix != "forced":
            return frozenset()
        by_score = vocabulary.merges is None
        return frozenset(token.id for token in vocabulary.added if by_score or not token.normalized)

    def _encode(self, text: str, prefix: SpacePrefix, hidden: frozenset[int]) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise LlamakeError(
                f"The text is not valid Unicode at character {error.start}. Pass it as UTF-8."
            ) from None
        if (prefix, hidden) not in self._encoders:
            self._encoders[prefix, hidden] = self._engine.encoder(prefix, hidden)
        return self._encoders[prefix, hidden](text)

    def _bytes(self, token: int, spell_controls: bool) -> bytes:
        vocabulary = self.vocabulary
        if token < 0:
            raise LlamakeError(f"{token} is not a token id: ids count up from 0.")
        if token >= len(vocabulary):  # a row that only pads the embedding
            return b""
        piece, kind = vocabulary.pieces[token], vocabulary.kinds[token]
        if kind == Kind.BYTE:
            return bytes.fromhex(piece[3:5])
        if kind in (Kind.CONTROL, Kind.UNKNOWN):
            if token in self._added:
                return self._added_bytes(token) if spell_controls else b""
            return _UNKNOWN_TEXT.encode() if kind == Kind.UNKNOWN else b""
        if token in self._added:
            return self._added_bytes(token)
        return unspell(piece) if vocabulary.byte_level else piece.replace(SPACE, " ").encode()

    def _added_bytes(self, token: int) -> bytes:
        vocabulary = self.vocabulary
        piece = vocabulary.pieces[token]
        if vocabulary.byte_level:
            return piece.encode()
        # A token that is matched after normalizing takes the space before it along.
        takes_space = vocabulary.space_prefix == "forced" and token not in self._spaced
        return (" " * takes_space + piece.replace(SPACE, " ")).encode()
