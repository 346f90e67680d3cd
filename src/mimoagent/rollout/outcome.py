"""What a rollout has come to so far, and the rules that turn that into a status and a reward."""

import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from mimoagent.errors import (
    InconclusiveError,
    InfraError,
    MimoagentError,
    ModelQueryError,
    RewardError,
    RolloutError,
    SandboxWreckedError,
)
from mimoagent.grading.grade import Grade

# Once the agent has acted, it may be behind any of these.
AGENT_MAY_HAVE_CAUSED = (InconclusiveError, SandboxWreckedError, OSError)


@dataclass
class Outcome:
    pass_threshold: float
    status: str = ""
    """How the agent ended, without the grade's suffix."""
    stop_reason: str | None = None
    submission: str = ""
    patch: str | None = None
    grade: Grade | None = None
    error: Exception | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    flags: set[str] = field(default_factory=set)
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def reward(self) -> float | None:
        return float(self.grade.reward) if self.grade and not self.error else None

    @property
    def passed(self) -> bool | None:
        return None if self.reward is None else self.reward >= self.pass_threshold

    @property
    def exit_status(self) -> str:
        if isinstance(self.error, RewardError):
            return f"{self.status} - RewardError"
        if self.error:
            return _error_name(self.error)
        return self.status + {None: "", True: " - Pass", False: " - Fail"}[self.passed]

    @property
    def error_text(self) -> str | None:
        return f"{_error_name(self.error)}: {self.error}" if self.error else None

    @property
    def error_cause(self) -> str | None:
        if isinstance(self.error, RolloutError):
            return self.error.cause
        return type(self.error).__name__ if self.error else None

    @property
    def error_category(self) -> str | None:
        return self.error.category if isinstance(self.error, RewardError) else None

    @property
    def fatal(self) -> bool:
        return isinstance(self.error, RolloutError) and self.error.fatal

    @property
    def traceback(self) -> str | None:
        """Only for errors that nobody foresaw; ours explain themselves."""
        error: BaseException | None = self.error
        if isinstance(error, RewardError):
            error = error.__cause__
        if error is None or isinstance(error, MimoagentError):
            return None
        return "".join(traceback.format_exception(error))

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.seconds[phase] = self.seconds.get(phase, 0) + time.monotonic() - started


def _error_name(error: Exception) -> str:
    kinds = (kind for kind in (InfraError, ModelQueryError) if isinstance(error, kind))
    return next(kinds, type(error)).__name__
