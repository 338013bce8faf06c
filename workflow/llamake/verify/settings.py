"""What a variant's `smoke` key can set."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Limits:
    """How far the core may stray from the reference. None sets no limit."""

    max_kl: float | None = None
    min_top1: float | None = None

    def unless_set_in(self, other: "Limits") -> "Limits":
        return Limits(
            self.max_kl if other.max_kl is None else None,
            self.min_top1 if other.min_top1 is None else None,
        )


@dataclass(frozen=True)
class SmokeSettings:
    prompts: tuple[str, ...] = ("Once upon a time",)
    max_tokens: int = 16
    limits: Mapping[str, Limits] = field(default_factory=dict)  # by precision

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "SmokeSettings":
        """`config` has passed the schema."""
        return cls(
            prompts=tuple(config.get("prompts", cls.prompts)),
            max_tokens=config.get("max_tokens", cls.max_tokens),
            limits={name: Limits(**limits) for name, limits in config.get("limits", {}).items()},
        )
