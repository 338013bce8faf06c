"""What a variant's `smoke` key can set."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class SmokeSettings:
    prompts: tuple[str, ...] = ("Once upon a time",)
    max_tokens: int = 16
    # By precision: max_kl, min_top1 or both.
    limits: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "SmokeSettings":
        """`config` has passed the schema."""
        return cls(
            prompts=tuple(config.get("prompts", cls.prompts)),
            max_tokens=config.get("max_tokens", cls.max_tokens),
            limits=config.get("limits", {}),
        )
