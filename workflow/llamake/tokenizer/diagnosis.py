"""Turns what goes wrong in a tokenizer file into a message that names the file and a remedy."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from llamake.errors import LlamakeError


class UnsupportedError(Exception):
    """Names a feature that changes ids and that a Vocabulary cannot describe."""


@contextmanager
def reading(source: Path | str) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as feature:
        raise LlamakeError(
            f"{source}: this tokenizer uses {feature}, which llamake cannot reproduce exactly. "
            "Name a supported tokenizer file with `tokenizer:` in the config, or with -z."
        ) from None
    except OSError as error:
        raise LlamakeError(f"{source}: {error.strerror}. Check the path.") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise LlamakeError(
            f"{source}: not a valid tokenizer: {cause}. Download the file again."
        ) from None
