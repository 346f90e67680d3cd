"""Every failure has one of these types, given once, where it arises. The type decides the reward."""


class MimoagentError(Exception):
    """Base of all our errors. The message names the cause and needs no traceback."""


class InputError(MimoagentError):
    """A config, dataset, flag or run directory cannot be used. Raised before any rollout starts."""


class RolloutError(MimoagentError):
    """A failure that the agent could not have caused: the rollout gets no reward and is rerun.

    `cause` is a short stable name for statistics, such as `image_pull_failed`. `fatal` says that every
    other rollout would fail the same way (a wrong key, a dead engine), and stops the run.
    """

    def __init__(self, message: str, *, cause: str = "unnamed", fatal: bool = False) -> None:
        super().__init__(message)
        self.cause = cause
        self.fatal = fatal


class InfraError(RolloutError):
    """A pull, start or set-up failed, or the engine or node was lost."""


class ModelQueryError(RolloutError):
    """The endpoint failed, after retries where they could help."""


class RewardError(RolloutError):
    """The grader or the judge itself failed."""

    def __init__(
        self,
        message: str,
        *,
        cause: str = "unnamed",
        fatal: bool = False,
        category: str = "reward/testbed_corrupted",
    ) -> None:
        super().__init__(message, cause=cause, fatal=fatal)
        self.category = category


class InconclusiveError(MimoagentError):
    """Grading failed in a way that either the agent or the task may have caused.

    The runner settles it by grading the untouched task: if that works the reward is 0, else there is none.
    """

    def __init__(
        self,
        message: str,
        *,
        cause: str = "inconclusive",
        output: str = "",
        extra: dict[str, object] | None = None,
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.output = output
        self.extra = extra or {}


class SandboxWreckedError(MimoagentError):
    """The sandbox was ended or broken from inside while its engine stayed well.

    Once the agent has acted this is a reward of 0; before that, the runner counts it as infrastructure.
    """

    def __init__(self, message: str, *, cause: str = "sandbox_wrecked") -> None:
        super().__init__(message)
        self.cause = cause


class SnapshotError(MimoagentError):
    """A sandbox cannot be saved, or a saved one cannot be used. The rollout goes on without the snapshot."""


class LimitExceededError(MimoagentError):
    """The agent has to stop, and its work so far is graded."""

    def __init__(self, message: str, *, stop_reason: str = "limit") -> None:
        super().__init__(message)
        self.stop_reason = stop_reason


class ContextOverflowError(LimitExceededError):
    """The request does not fit the model's context. Sending it again cannot help."""

    def __init__(self, message: str) -> None:
        super().__init__(message, stop_reason="context_overflow")


class ToolError(MimoagentError):
    """A tool could not do what the model asked. The model is told why, and the rollout goes on."""
