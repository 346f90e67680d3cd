"""What the phases of one attempt work with, and what happens at the boundaries between them."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial

from mimoagent.datasets.base import Dataset
from mimoagent.datasets.fresh import GroupSandboxes
from mimoagent.environments.base import Environment
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InfraError, InputError, RewardError
from mimoagent.grading.grade import Grade
from mimoagent.grading.rewards.config import RewardEntry
from mimoagent.grading.rewards.view import Rollout
from mimoagent.rollout.conduct import conduct_flags
from mimoagent.rollout.config import Config
from mimoagent.rollout.hooks import Hooks, Phase
from mimoagent.rollout.machine import Machine, Watch
from mimoagent.rollout.outcome import (
    AGENT_MAY_HAVE_CAUSED,
    NOT_RESTORABLE,
    Doubt,
    KeptSandbox,
    Submission,
    Work,
)
from mimoagent.rollout.resources import Resources
from mimoagent.rollout.ticket import Ticket
from mimoagent.rollout.unit import Unit
from mimoagent.trajectory.recorder import Recorder
from mimoagent.trajectory.storage import Folder
from mimoagent.trajectory.views import Segments

log = logging.getLogger(__name__)


class Act(ABC):
    """The one phase that varies."""

    submission: Submission | None = None
    """Set if the work was collected before, and is only brought back."""
    kept_parts: Mapping[str, Grade] = {}
    """The rewards that need not be computed again."""

    @property
    def kept_sandbox(self) -> KeptSandbox | None:
        """The one to work in, if it is still there. `Attempt.is_reopened` tells."""
        return None

    def accepts(self, kept: KeptSandbox, origin: str) -> bool:
        """Whether `kept` will do, now that the task's set-up has given this `keeping.origin_of`."""
        return kept.origin == origin

    def needs_sandbox(self, attempt: "Attempt") -> bool:
        return True

    async def adapt(self, attempt: "Attempt", spec: SandboxSpec) -> SandboxSpec:
        """Adds what it needs to the task's sandbox."""
        return spec

    @abstractmethod
    async def __call__(self, attempt: "Attempt", environment: Environment) -> Work: ...


@dataclass(eq=False)
class Attempt:
    unit: Unit
    act: Act
    resources: Resources
    recorder: Recorder = field(default_factory=Recorder)
    folder: Folder = field(default_factory=Folder)
    ticket: Ticket | None = None
    settles: Doubt | None = None
    """Set on a control or a second grading. Those take no worker, and hooks do not hear of them."""
    flags: set[str] = field(default_factory=set)
    seconds: dict[str, float] = field(default_factory=dict)
    held: AsyncExitStack = field(default_factory=AsyncExitStack)
    """The sandbox, and the room that it takes."""
    own_sandbox: AsyncExitStack = field(default_factory=AsyncExitStack)
    """The part of `held` that a kept sandbox replaces."""
    place_in_line: AsyncExitStack = field(default_factory=AsyncExitStack)
    environment: Environment | None = None
    is_reopened: bool = False
    """Whether `environment` is the act's kept sandbox."""
    kept: KeptSandbox | None = None
    """What this attempt has saved of its own sandbox."""

    @property
    def config(self) -> Config:
        return self.unit.profile.config

    @cached_property
    def dataset(self) -> Dataset:
        return self.unit.new_dataset()

    @cached_property
    def sandboxes(self) -> GroupSandboxes:
        new = self.resources.sandbox_factory(self.config, self.unit.task.row.routing)
        follow = partial(self.resources.set_ups.follow, self.unit, self.dataset, self.machine.starved)
        return GroupSandboxes(new, follow)

    @property
    def machine(self) -> Machine:
        return self.resources.machine(self.config)

    @cached_property
    def watch(self) -> Watch:
        """How the machine has fared since this was first read."""
        return self.machine.watch()

    @cached_property
    def hooks(self) -> Hooks:
        return Hooks() if self.settles else self.resources.hooks(self.config)

    @property
    def is_control(self) -> bool:
        return bool(self.settles) and self.act.submission is None

    @cached_property
    def rewards(self) -> Sequence[RewardEntry]:
        """Those that this attempt is to compute. A control computes only the one in doubt."""
        entries = [entry for entry in self.unit.rewards(self.dataset) if not entry.is_for_groups]
        if self.settles and self.is_control:
            return [e for e in entries if (e.part == self.settles.part if self.settles.part else e.is_task)]
        return [entry for entry in entries if entry.part not in self.act.kept_parts]

    def all_flags(self) -> frozenset[str]:
        return frozenset(self.flags | (self.dataset.flags if "dataset" in vars(self) else set()))

    def view(self, submission: Submission | None = None) -> Rollout:
        flags = submission.flags if submission else self.all_flags()
        return view_of(self.unit, self.recorder.segments, submission, flags, self.sandbox)

    @asynccontextmanager
    async def phase(self, name: Phase, submission: Submission | None = None) -> AsyncIterator[None]:
        counted, view = not self.settles, partial(self.view, submission)
        self.resources.phases[name] += counted
        try:
            await self.hooks.call("on_phase_start", view, name)
            try:
                yield
            except Exception:
                await self.hooks.call("on_phase_end", view, name)
                raise
            await self.hooks.call("on_phase_end", view, name)
        finally:
            self.resources.phases[name] -= counted

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        """Surrounds work but no wait for a turn, so that the result's `seconds` do not depend on limits."""
        started = time.monotonic()
        try:
            yield
        finally:
            self.seconds[name] = self.seconds.get(name, 0) + time.monotonic() - started

    @asynccontextmanager
    async def worker(self, environment: Environment) -> AsyncIterator[None]:
        """Waits for a worker, and leaves the place in line to the next sandbox."""
        if self.settles:
            yield
            return
        workers = self.resources.limits.workers
        has_to_wait = workers.locked()
        async with workers:
            await self.place_in_line.aclose()
            if self.ticket:
                self.ticket.began.set()
            # A sandbox that broke while it waited must not be put down to the agent.
            if has_to_wait and environment.runs_commands:
                with before_any_agent():
                    await environment.execute(":")
            yield

    async def tear_down(self) -> None:
        """A result stands even if its sandbox will not go."""
        self.environment = None
        await self.place_in_line.aclose()
        try:
            await self.held.aclose()
        except Exception as error:  # noqa: BLE001
            log.warning("A sandbox could not be removed (`mimoagent gc` will): %s", error)

    def sandbox(self, *, whole: bool = True) -> Environment:
        """Raises unless it holds the agent's work, or without `whole` at least the patch."""
        missing = self.act.submission and self.act.submission.beyond_patch
        if missing and not self.is_reopened and (whole or not self.environment):
            raise not_restorable(missing)
        if not self.environment:
            raise InputError("no sandbox is running")
        return self.environment


def view_of(
    unit: Unit,
    record: Segments,
    submission: Submission | None,
    flags: frozenset[str],
    sandbox: Callable[[], Environment],
    parts: Mapping[str, Grade] | None = None,
) -> Rollout:
    return Rollout(
        _row=unit.task.row,
        instance_id=unit.task.id,
        number=unit.rollout,
        response=submission.response if submission else "",
        patch=(submission and submission.patch) or "",
        stop_reason=submission.ending.stop_reason if submission else None,
        _flags=lambda: flags | conduct_flags(record),
        reward_parts={name: grade.reward for name, grade in (parts or {}).items()},
        _record=record,
        _sandbox=sandbox,
    )


def not_restorable(why: str) -> RewardError:
    message = f"the saved submission cannot restore the work: {why}"
    return RewardError(message, cause=NOT_RESTORABLE)


@contextmanager
def before_any_agent() -> Iterator[None]:
    """Whatever fails here is infrastructure."""
    try:
        yield
    except (*AGENT_MAY_HAVE_CAUSED, InputError) as error:
        raise InfraError(f"set-up failed: {error}", cause="setup_failed") from error
