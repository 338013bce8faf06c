"""The problems that the doctor finds. Most are a build's own errors, met before the build."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from llamake.errors import LlamakeError
from llamake.machine import explain_os_error


@dataclass(frozen=True)
class Problem:
    message: str  # the cause and the remedy
    blocks_build: bool


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)

    @property
    def can_build(self) -> bool:
        return not any(problem.blocks_build for problem in self.problems)

    def warn(self, message: str) -> None:
        self.problems.append(Problem(message, blocks_build=False))

    @contextmanager
    def blocking(self, subject: str = "") -> Iterator[None]:
        """Ends the block at an error that would end a build, and notes it."""
        try:
            yield
        except (LlamakeError, OSError) as error:
            message = explain_os_error(error) if isinstance(error, OSError) else str(error)
            self.problems.append(Problem(f"{subject}: {message}" if subject else message, True))
