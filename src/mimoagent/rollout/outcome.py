"""What the phases hand forward. All of it is plain data, so it can be saved or sent to another process."""

import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from mimoagent.agents.base import AgentResult
from mimoagent.environments.snapshots import Surroundings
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
NOT_RESTORABLE = "submission_not_restorable"
NO_REPOSITORY = "the task has no git repository, so no patch holds the work"
FROM_KEPT_SANDBOX = "graded_from_kept_sandbox"
PROCESSES_LEFT = "the agent left processes running for the tests"


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a rollout has no reward."""

    name: str
    message: str
    cause: str
    kind: type[MimoagentError] | None = None
    """None for an error that nobody foresaw."""
    category: str | None = None
    """Set only if the grader failed."""
    fatal: bool = False
    traceback: str | None = None

    @classmethod
    def of(cls, error: Exception) -> Self:
        names = (kind for kind in (InfraError, ModelQueryError) if isinstance(error, kind))
        origin = error.__cause__ if isinstance(error, RewardError) else error
        return cls(
            next(names, type(error)).__name__,
            str(error),
            error.cause if isinstance(error, RolloutError) else type(error).__name__,
            type(error) if isinstance(error, MimoagentError) else None,
            error.category if isinstance(error, RewardError) else None,
            isinstance(error, RolloutError) and error.fatal,
            _traceback(origin),
        )

    @property
    def is_infrastructure(self) -> bool:
        return self.name == InfraError.__name__

    @property
    def may_pass(self) -> bool:
        """Whether another attempt could do better."""
        return self.is_infrastructure and not self.fatal

    def masked(self, mask: Callable[[str], str]) -> Self:
        return replace(self, message=mask(self.message), traceback=None)

    def error(self) -> MimoagentError:
        """A new error, without the original's chain of causes, which may hold an unmasked secret."""
        kind = self.kind or InfraError
        error = kind.__new__(kind, self.message)
        vars(error).update(cause=self.cause, fatal=self.fatal, category=self.category)
        return error


@dataclass(frozen=True, slots=True)
class Doubt:
    """A failure that either the agent or something else may have caused."""

    cause: str
    message: str
    output: str = ""
    extra: Mapping[str, Any] = field(default_factory=dict)
    traceback: str | None = None
    part: str | None = None
    """The reward that ran into it, if it arose in grading."""
    step: int = 0
    """Of the task's steps, the one in which it arose. It is set when the doubt is settled."""

    @classmethod
    def of(cls, error: Exception, part: str | None = None) -> Self:
        if isinstance(error, InconclusiveError):
            return cls(error.cause, str(error), error.output, error.extra, part=part)
        return cls(getattr(error, "cause", "sandbox_wrecked"), str(error), "", {}, _traceback(error), part)


@dataclass(frozen=True, slots=True)
class Work:
    """What `act` gives."""

    ending: AgentResult
    wreck: Doubt | None = None
    cut_short: Failure | None = None
    """Set if the endpoint failed. The work so far is worth keeping, though not grading."""


@dataclass(frozen=True, slots=True)
class KeptSandbox:
    """The snapshot of a sandbox as the agent left it."""

    id: str
    origin: str
    """A digest of what the agent started from."""
    lacks: str | None
    """Why it may not hold all of the work."""
    surroundings: Surroundings


@dataclass(frozen=True, slots=True)
class Submission:
    """What `collect` gives. With the record, it is all that grading again needs."""

    ending: AgentResult
    patch: str | None = None
    flags: frozenset[str] = frozenset()
    extra: Mapping[str, Any] = field(default_factory=dict)
    beyond_patch: str | None = None
    """Why the patch cannot bring the work back, if it cannot."""
    may_be_whole: bool = True
    """True also if the patch only leaves files out, as those are often scratch files that no test needs."""
    wreck: Doubt | None = None
    cut_short: Failure | None = None
    kept: KeptSandbox | None = None

    @property
    def response(self) -> str:
        """Where a limit or a crash ended the agent, its text is our own message and no answer."""
        return "" if self.ending.status.endswith(("LimitsExceeded", "Error")) else self.ending.text


@dataclass(frozen=True, slots=True)
class Grading:
    """What `grade` gives."""

    parts: Mapping[str, Grade] = field(default_factory=dict)
    failure: Failure | None = None
    doubt: Doubt | None = None
    """Once settled and without a `failure`, it is the rollout's own."""
    forfeited: bool = False
    """True if the agent left nothing that can be graded, so that no part counts."""
    goes_on: bool = False
    """True if there is no verdict yet, because the task's next step follows."""


@dataclass(frozen=True, slots=True)
class Outcome:
    submission: Submission | None = None
    grading: Grading = field(default_factory=Grading)
    flags: frozenset[str] = frozenset()
    seconds: Mapping[str, float] = field(default_factory=dict)

    @property
    def failure(self) -> Failure | None:
        return self.grading.failure


def _traceback(error: BaseException | None) -> str | None:
    """Only for errors that nobody foresaw, since ours explain themselves."""
    if error is None or isinstance(error, MimoagentError):
        return None
    return "".join(traceback.format_exception(error))
