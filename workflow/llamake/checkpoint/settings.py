"""Checked access to a model's settings, whichever file they come from."""

import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from llamake.checkpoint.files import read_settings_file
from llamake.errors import LlamakeError

MAX_COUNT = 2**31 - 1  # every weight format stores sizes in 32 bits
_FLOAT32 = np.finfo(np.float32)
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = 80


def as_float32(value: float) -> float:
    """The shortest decimal with the same float32, so that constants survive a weight file."""
    return float(str(np.float32(value)))


class Settings:
    """A null counts as absent. A key with no default is required."""

    def __init__(self, origin: Path | str, values: Any) -> None:
        if not isinstance(values, Mapping):
            raise LlamakeError(f"{origin} must hold keys and values, not {_BRIEF.repr(values)}.")
        self.origin = origin
        self.values: Mapping[str, Any] = values

    @classmethod
    def from_json(cls, path: Path) -> Self:
        return cls(path, read_settings_file(path))

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def count(self, key: str, default: int | None = None) -> int:
        value = self._get(key, default)
        if type(value) not in (int, float) or not 1 <= value <= MAX_COUNT or value % 1:
            raise self.invalid(key, f"a whole number from 1 to {MAX_COUNT}")
        return int(value)

    def number(self, key: str, default: float | None = None) -> float:
        """Here a null is an error: it has replaced a constant, and the default may be wrong."""
        value = self.values[key] if key in self.values else self._get(key, default)
        limits = float(_FLOAT32.tiny), float(_FLOAT32.max)
        if type(value) not in (int, float) or not limits[0] <= value <= limits[1]:
            raise self.invalid(key, "a positive number")
        return as_float32(value)

    def flag(self, key: str) -> bool:
        value = self._get(key, False)
        if type(value) not in (bool, int) or value not in (0, 1):
            raise self.invalid(key, "true or false")
        return bool(value)

    def text(self, key: str, default: str | None = None) -> str:
        value = self._get(key, default)
        if not isinstance(value, str):
            raise self.invalid(key, "text")
        return value

    def section(self, key: str) -> "Settings":
        return Settings(f"{self.origin}: {key}", self._get(key, {}))

    def refuse_unless(
        self, key: str, *harmless: object, remedy: str = "Use a model without it."
    ) -> None:
        """For a setting that would change the result in a way that llamake does not implement."""
        value = self.values.get(key)
        if value is not None and (isinstance(value, np.ndarray) or value not in harmless):
            raise self.unsupported(key, remedy)

    def unsupported(self, key: str, remedy: str) -> LlamakeError:
        return LlamakeError(
            f"{self.origin}: {key} is {_BRIEF.repr(self.values.get(key))}, which llamake does "
            f"not implement. {remedy}"
        )

    def invalid(self, key: str, expected: str) -> LlamakeError:
        return LlamakeError(
            f"{self.origin}: {key} is {_BRIEF.repr(self.values.get(key))}, but must be "
            f"{expected}. Correct it, or get the file again."
        )

    def _get(self, key: str, default: object) -> Any:
        if key in self:
            return self.values[key]
        if default is None:
            raise LlamakeError(f"{self.origin} has no {key}. Add it, or get the file again.")
        return default
