"""One line on why something in PyTorch or a model's code failed."""

from llamake.errors import LlamakeError

MAX_LENGTH = 300


def explain(error: BaseException) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, LlamakeError):
        return text
    return f"{type(error).__name__}: {text[:MAX_LENGTH]}"
