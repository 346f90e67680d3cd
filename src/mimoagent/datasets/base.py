"""The interface of a dataset type.

The runner calls, in order: `sandbox`, `setup`, then the agent (or `apply_reference`, or `apply_patch`),
`take_patch`, `grade`. A type needs only `grade`. Its own set-up goes into `prepare`, which `setup` follows
with the steps that every type gets.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from mimoagent import registry
from mimoagent.datasets.config import GradingConfig, LeakPrevention
from mimoagent.datasets.task import Row
from mimoagent.environments.base import Environment
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InfraError
from mimoagent.grading.grade import Grade
from mimoagent.grading.verifier import before_the_agent
from mimoagent.worktree import leaks, repository
from mimoagent.worktree.cleanup import clean_up
from mimoagent.worktree.files import need_own_directory
from mimoagent.worktree.overwrites import forgetting_overwrites
from mimoagent.worktree.patches import touched_paths
from mimoagent.worktree.repository import Repository, work_root

if TYPE_CHECKING:
    from mimoagent.grading.protection import Protection

NewSandbox = Callable[[SandboxSpec], Environment]
"""Makes another sandbox on the run's backend, to be started with `async with`."""


class Dataset(ABC):
    """One task's set-up and grading. An instance serves one rollout, so it may keep state."""

    Row: ClassVar[type[Row]] = Row
    needs_isolation: ClassVar[bool] = False
    """True if it needs an image or paths like /tests, which rules out the `local` backend."""
    protects_tests: ClassVar[bool] = True
    """False spares set-up the notes for `protect_tests`, if `grade` never calls that."""
    _created: Repository | None = None
    """A repository that `prepare` made as its last step, whose baseline is noted already."""
    _untouched_by_set_up: ClassVar[frozenset[str]] = frozenset({"row", "config", "flags"})

    def __init__(self, row: Any, config: GradingConfig) -> None:
        """Raises `InputError` if this row cannot run under `config`. Does no I/O in any sandbox."""
        self.row = row
        self.config = config
        self.flags: set[str] = set()
        """Suspicious acts that set-up or grading noticed, for the result's `flags`."""
        self.repository: Repository | None = None
        """Known after set-up. None if the working directory is in no repository, or git is missing."""
        self.task_step = 0
        """Which of the task's steps, counted from 0, is under way."""
        self._protection: Protection | None = None
        self._hidden: leaks.HiddenHistory | None = None

    @property
    def time_limit(self) -> float | None:
        """The seconds that the task gives the agent."""
        return None

    @property
    def task_step_count(self) -> int:
        """The agent works, and is graded, once for each step: in one sandbox, but in a new conversation."""
        return 1

    @property
    def skill_folders(self) -> Sequence[str]:
        """Those of the sandbox that may hold skills for the agent, each as `NAME/SKILL.md`."""
        return ()

    @cached_property
    def needs_sandbox(self) -> bool:
        """False if the task can run with `environment_class: none`."""
        return True

    @property
    def has_verifier(self) -> bool:
        """False if there is nothing to grade by; `grade` is then not called."""
        return True

    @property
    def _reference_patch(self) -> str:
        """The reference solution as a patch to the baseline. Empty if it has no such form."""
        return self.row.patch or ""

    @property
    def has_reference(self) -> bool:
        return bool(self._reference_patch)

    @property
    def keeps_processes(self) -> bool:
        """True if the tests need the services that the agent started."""
        return False

    @property
    def shares_set_up(self) -> bool:
        """True lets one `setup` serve a whole group: the others get a snapshot of its sandbox and a deep copy
        of its attributes. A type of your own has to say so, since its set-up may be meant to differ."""
        return registry.is_built_in(type(self))

    @property
    def default_leak_prevention(self) -> LeakPrevention:
        """What `git_leak_prevention` is when the config does not say."""
        return "none"

    @property
    def _leak_prevention(self) -> LeakPrevention:
        return self.config.git_leak_prevention or self.default_leak_prevention

    def sandbox(self) -> SandboxSpec:
        return SandboxSpec(image=self.row.docker_image, cwd=self.row.cwd)

    def user_turns(self) -> list[str | dict[str, Any]]:
        """What the user says to the agent in this step."""
        turns: list[str | dict[str, Any]] = self.row.user_turns()
        return turns

    async def earns_next_step(self, environment: Environment, new_sandbox: NewSandbox) -> bool:
        """Grades a step that is not the last, and raises as `grade` does. After False, `grade` is called."""
        return True

    async def begin_step(self, environment: Environment) -> None:  # noqa: B027
        """Prepares each step but the first. Raises `InconclusiveError` if earlier work may be in its way."""

    async def prepare(self, environment: Environment) -> None:  # noqa: B027
        """The type's own set-up. The baseline is what this leaves, and `self.repository` is not yet known."""

    async def setup(self, environment: Environment) -> None:
        """Prepares the sandbox and notes the baseline. Raises `InfraError`."""
        self._check_backend(environment)
        with before_the_agent():
            # Built-in types see to this themselves, and only where they write.
            is_plug_in = not registry.is_built_in(type(self).prepare)
            prevention = (
                self.config.git_leak_prevention if is_plug_in and environment.runs_commands else "none"
            )
            async with forgetting_overwrites(environment, prevention, spare_checkouts=True):
                await self.prepare(environment)
            if environment.runs_commands:
                await self._secure(environment)

    async def apply_reference(self, environment: Environment) -> None:
        """Does what the reference solution does."""
        await self.apply_patch(environment, self._reference_patch)

    async def apply_patch(self, environment: Environment, patch: str) -> None:
        """Applies as much of a saved patch as fits; the flag `patch_rejected` says that some did not."""
        if self.repository:
            applied = await self.repository.apply_with_rejects(patch)
        else:
            applied = await repository.apply_patch(environment, patch, partly=True)
        if not applied:
            self.flags.add("patch_rejected")

    async def take_patch(self, environment: Environment) -> str:
        """All changes since the baseline, empty without a repository. Raises `InconclusiveError`."""
        if not self.repository:
            return ""
        await self._reveal_history()
        patch = await self.repository.diff()
        if self.repository.tampered:
            self.flags.add("git_config_changed")
        return patch

    async def protect_tests(self, environment: Environment, test_paths: Iterable[str] = ()) -> None:
        """Undoes, and flags, what the agent did to the files that steer the test runner.

        `grade` calls it on the agent's sandbox before it puts the tests in place. `test_paths`, relative to
        the repository's root or else the working directory, are left to the caller; the reference patch's
        paths are left as the agent has them. With `protect_tests: false` it undoes nothing. Raises
        `InconclusiveError`.
        """
        await self._reveal_history()
        if self._protection:
            spared = [*test_paths, *touched_paths(self._reference_patch)]
            self.flags |= await self._protection.enforce(environment, spared)

    @abstractmethod
    async def grade(self, environment: Environment, new_sandbox: NewSandbox) -> Grade:
        """Raises `RewardError` if the grader failed, or `InconclusiveError` if the agent may be why."""

    def _set_up_inputs(self) -> object:
        """What set-up puts into the image's tree, as plain data. It may block."""
        return self.row.get("setup_command")

    def _check_backend(self, environment: Environment) -> None:
        """Refuses a config that cannot be honoured here, before anything is changed."""
        if self.config.git_leak_prevention in ("strip", "hide"):
            need_own_directory(environment, "environment.git_leak_prevention", fatal=True)
        if self.config.anti_hack_cleanup:
            need_own_directory(environment, "environment.anti_hack_cleanup", fatal=True)
        if self.config.answer_leak_blocklist and not environment.isolated:
            raise InfraError(
                "environment.answer_leak_blocklist would change this machine's /etc/hosts. "
                "Use a sandbox such as docker.",
                cause="answer_leak_blocklist_failed",
                fatal=True,
            )

    async def _secure(self, environment: Environment) -> None:
        prevention = self._leak_prevention
        if self.config.anti_hack_cleanup:
            await clean_up(environment, self.row.language)
        # An agent can find a hidden history, so that is stripped too.
        if prevention != "none":
            need_own_directory(environment, "Stripping the git history")
            await leaks.strip_history(environment)
        created, self._created = self._created, None
        is_outdated = self.config.anti_hack_cleanup or prevention != "none"
        self.repository = created if created and not is_outdated else await Repository.find(environment)
        if self.config.protect_tests and self.protects_tests and self.has_verifier:
            from mimoagent.grading.protection import Protection  # Tasks with no tests are spared the import.

            self._protection = await Protection.note(environment, work_root(self.repository, environment))
        if prevention == "hide" and self.repository:
            self._hidden = leaks.HiddenHistory(self.repository)
            await self._hidden.hide()
        # Last, since the steps before it may need those hosts.
        if self.config.answer_leak_blocklist:
            await leaks.block_hosts(environment, self.config.answer_leak_blocklist)

    async def _reveal_history(self) -> None:
        hidden, self._hidden = self._hidden, None
        if hidden:
            await hidden.reveal()


def has_patches(dataset: Dataset) -> bool:
    """After set-up: whether `take_patch` and `apply_patch` can carry work to another sandbox at all."""
    return bool(dataset.repository) or type(dataset).apply_patch is not Dataset.apply_patch
