"""Hands a Vocabulary to the library that can split and merge by it."""

from collections.abc import Callable
from typing import Any

from llamake.errors import LlamakeError
from llamake.tokenizer.byte_level import PRE_TOKENIZERS
from llamake.tokenizer.sentencepiece_file import serialize_sentencepiece
from llamake.tokenizer.splitting import Splitter
from llamake.tokenizer.vocabulary import SPACE, AddedToken, Kind, SpacePrefix, Vocabulary

Encode = Callable[[str], list[int]]


class MergeEngine:
    """The `tokenizers` library, for vocabularies with a list of merges."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        from tokenizers.models import BPE

        self._vocabulary = vocabulary
        size = len(vocabulary) - vocabulary.appended
        unk_id = vocabulary.unk_id
        try:
            vocabulary.check_merges()
            self._model = BPE(
                dict(zip(vocabulary.pieces, range(size), strict=False)),
                [merge.partition(" ")[::2] for merge in vocabulary.merges or ()],
                **({} if unk_id is None else {"unk_token": vocabulary.pieces[unk_id]}),
                fuse_unk=vocabulary.fuse_unknown,
                byte_fallback=Kind.BYTE in vocabulary.kinds,
                ignore_merges=vocabulary.ignore_merges,
            )
        except Exception as error:  # the library raises nothing narrower
            raise _damaged(error) from None

    def encoder(self, prefix: SpacePrefix, hidden: frozenset[int]) -> Encode:
        """Encodes with this rule for the leading space, blind to the added tokens in `hidden`."""
        import tokenizers

        vocabulary = self._vocabulary
        tokenizer = tokenizers.Tokenizer(self._model)
        if vocabulary.byte_level:
            self._split_bytes(tokenizer)
        else:
            self._mark_spaces(tokenizer, prefix)
        tokenizer.add_tokens(
            [
                tokenizers.AddedToken(
                    vocabulary.pieces[token.id], special=token.id in hidden, **flags
                )
                for token in vocabulary.added
                for flags in [dict(zip(AddedToken._fields[1:], token[1:], strict=True))]
            ]
        )
        tokenizer.encode_special_tokens = True
        return lambda text: tokenizer.encode_batch_fast([text])[0].ids

    def _split_bytes(self, tokenizer: Any) -> None:
        from tokenizers import Regex, normalizers
        from tokenizers import pre_tokenizers as pre

        known = PRE_TOKENIZERS[self._vocabulary.pre_tokenizer or ""]
        steps: list[Any] = [pre.Digits(individual_digits=True)] if known.single_digits else []
        steps.append(pre.Split(Regex(known.pattern), "isolated"))
        steps.append(pre.ByteLevel(add_prefix_space=False, use_regex=False))
        tokenizer.pre_tokenizer = pre.Sequence(steps)
        if self._vocabulary.nfc:
            tokenizer.normalizer = normalizers.NFC()

    def _mark_spaces(self, tokenizer: Any, prefix: SpacePrefix) -> None:
        from tokenizers import normalizers, pre_tokenizers

        if prefix == "forced":
            steps = [normalizers.Prepend(SPACE), normalizers.Replace(" ", SPACE)]
            tokenizer.normalizer = normalizers.Sequence(steps)
        else:
            split = self._vocabulary.split_words
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(SPACE, prefix, split)


class ScoreEngine:
    """The `sentencepiece` library, for vocabularies that merge by score."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._processors: dict[bool, Any] = {}

    def encoder(self, prefix: SpacePrefix, hidden: frozenset[int]) -> Encode:
        added = [token for token in self._vocabulary.added if token.id not in hidden]
        splitter = Splitter(self._vocabulary, added)

        def encode(text: str) -> list[int]:
            ids: list[int] = []
            for part in splitter.split(text):
                ids += [part] if isinstance(part, int) else self._encode(part, prefix, not ids)
            return ids

        return encode

    def _encode(self, text: str, prefix: SpacePrefix, first: bool) -> list[int]:
        from sentencepiece import SentencePieceProcessor

        wanted = prefix == "always" or (prefix == "first" and first)
        has_space = text.startswith((" ", SPACE)) and not self._vocabulary.squeeze_spaces
        dummy_prefix = prefix == "forced" or (wanted and not has_space)
        if dummy_prefix not in self._processors:
            try:
                model = serialize_sentencepiece(self._vocabulary, dummy_prefix)
                self._processors[dummy_prefix] = SentencePieceProcessor(model_proto=model)
            except (RuntimeError, ValueError, TypeError, IndexError) as error:
                raise _damaged(error) from None
        ids: list[int] = self._processors[dummy_prefix].encode(text)
        return ids


def _damaged(error: Exception) -> LlamakeError:
    return LlamakeError(f"The tokenizer is damaged ({error}). Download or build it again.")
