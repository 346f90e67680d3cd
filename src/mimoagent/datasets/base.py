"""The interface of a dataset type.

The runner calls, in order: `sandbox`, `setup`, then the agent (or `apply_reference`, or `apply_patch`),
`take_patch`, `grade`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from mimoagent.datasets.config import GradingConfig
from mimoagent.datasets.repository import Repository
from mimoagent.datasets.task import Row
from mimoagent.environments.base import Environment
from mimoagent.environments.spec import SandboxSpec

NewSandbox = Callable[[SandboxSpec], Environment]
"""Makes another sandbox on the run's backend, to be started with `async with`."""


@dataclass(frozen=True, slots=True)
class Grade:
    reward: float
    output: str = ""
    """What the tests printed."""
    extra: dict[str, Any] = field(default_factory=dict)
    """Goes into reward_extra_info.json."""


class Dataset(ABC):
    """One task's set-up and grading. An instance serves one rollout, so it may keep state."""

    Row: ClassVar[type[Row]] = Row
    needs_isolation: ClassVar[bool] = False
    """True if it needs an image or paths like /tests, which rules out the `local` backend."""

    def __init__(self, row: Any, config: GradingConfig) -> None:
        """Raises `InputError` if this row cannot run under `config`. Does no I/O in any sandbox."""
        self.row = row
        self.config = config
        self.flags: set[str] = set()
        """Suspicious acts that set-up or grading noticed, for the result's `flags`."""
        self.repository: Repository | None = None

    @property
    def time_limit(self) -> float | None:
        """The seconds that the task gives the agent."""
        return None

    @property
    def has_verifier(self) -> bool:
        """False if there is nothing to grade by; `grade` is then not called."""
        return True

    @property
    def has_reference(self) -> bool:
        return bool(self.row.patch)

    @property
    def keeps_processes(self) -> bool:
        """True if the tests need the services that the agent started."""
        return False

    def sandbox(self) -> SandboxSpec:
        return SandboxSpec(image=self.row.docker_image, cwd=self.row.cwd)

    async def setup(self, environment: Environment) -> None:
        """Prepares the sandbox and notes the baseline. Raises `InfraError`."""
        self.repository = await Repository.find(environment)

    async def apply_reference(self, environment: Environment) -> None:
        """Does what the reference solution does."""
        await self.apply_patch(environment, self.row.patch)

    async def apply_patch(self, environment: Environment, patch: str) -> None:
        """Applies as much of a saved patch as fits; the flag `patch_rejected` says that some did not."""

    async def take_patch(self, environment: Environment) -> str:
        """All changes since the baseline, empty without a repository. Raises `InconclusiveError`."""

    @abstractmethod
    async def grade(self, environment: Environment, new_sandbox: NewSandbox) -> Grade:
        """Raises `RewardError` if the grader failed, or `InconclusiveError` if the agent may be why."""
