"""Cuts a text at the spellings of some tokens."""

import re
from collections.abc import Iterable, Iterator

from llamake.tokenizer.vocabulary import AddedToken, Vocabulary

# Unicode's White_Space, which `tokenizers` strips; Python's own idea adds four control codes.
_WHITESPACE = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)


class Splitter:
    """Finds tokens as `tokenizers` does: leftmost, then longest, honouring each one's flags."""

    def __init__(self, vocabulary: Vocabulary, tokens: Iterable[AddedToken]) -> None:
        self.tokens = {vocabulary.pieces[token.id]: token for token in tokens}
        spellings = sorted(filter(None, self.tokens), key=len, reverse=True)
        self.pattern = re.compile("|".join(map(re.escape, spellings)) or "(?!)")

    def split(self, text: str, escape: str = "") -> Iterator[str | int]:
        """Yields ids and the non-empty texts between. A spelling after `escape` is left as text."""
        start = 0
        for match in self.pattern.finditer(text):
            token = self.tokens[match[0]]
            before, after = (
                text[match.start() - 1 : match.start()],
                text[match.end() : match.end() + 1],
            )
            if escape and before == escape:
                continue
            if token.single_word and re.search(r"\w", before + after):
                continue
            between = text[start : match.start()]
            if between := between.rstrip(_WHITESPACE) if token.lstrip else between:
                yield between
            yield token.id
            start = match.end()
            while token.rstrip and start < len(text) and text[start] in _WHITESPACE:
                start += 1
        if start < len(text):
            yield text[start:]
