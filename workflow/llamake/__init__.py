"""Build, verify and run Llama-family model files."""

from __future__ import annotations

from importlib import import_module

from llamake.errors import LlamakeError

# Every build job imports this package, and `typing` alone would add a fifth to a cache hit.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from llamake.runtime.model import Model, load

__version__ = "0.1.0"
__all__ = ["LlamakeError", "Model", "load"]


def __getattr__(name: str) -> object:
    if name in __all__:
        return getattr(import_module("llamake.runtime.model"), name)
    raise AttributeError(f"module 'llamake' has no attribute {name!r}")
