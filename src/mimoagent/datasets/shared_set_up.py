"""One set-up, done once for all the rollouts of a group that need it.

The first to come does the work and saves its sandbox before anything else happens there. The others start
from that snapshot, each with its own copy of what set-up noted on the host. Whenever that fails, would not be
faithful or would not pay, they do the work themselves.
"""

import asyncio
import copy
import logging
from collections.abc import Awaitable, Callable, Set
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, nullcontext
from dataclasses import dataclass
from typing import Generic, TypeVar

from mimoagent import clock
from mimoagent.environments.base import Environment
from mimoagent.environments.snapshots import Snapshot
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InfraError, MimoagentError, RolloutError, SandboxWreckedError, SnapshotError

log = logging.getLogger(__name__)

T = TypeVar("T")

_RESTORE_SHARE = 0.25
"""About the most that a small snapshot adds to a sandbox's start, as a share of what it costs to save."""


@dataclass(frozen=True, slots=True)
class Recipe(Generic[T]):
    """How one rollout gets a ready sandbox."""

    start: Callable[[Snapshot | None], AbstractAsyncContextManager[Environment]]
    set_up: Callable[[Environment], Awaitable[T]]
    """Gives all that it has noted on the host."""
    take_over: Callable[[T], Awaitable[None]] | None = None
    """Called in place of `set_up` with a copy of those notes, once a sandbox has started from a snapshot."""
    slot: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
    """Held for the work, but not while waiting for another rollout's."""
    timing: Callable[[], AbstractContextManager[object]] = nullcontext
    """Surrounds all work but the start."""

    async def follow(self, held: AsyncExitStack) -> tuple[Environment, T]:
        """Does all the work. The sandbox ends with `held`."""
        async with self.slot():
            environment = await held.enter_async_context(self.start(None))
            with self.timing():
                return environment, await self.set_up(environment)

    async def restore(self, held: AsyncExitStack, saved: "Saved[T]") -> tuple[Environment, T]:
        """Raises `SnapshotError`, and then leaves no sandbox."""
        try:
            async with AsyncExitStack() as trial:
                environment = await trial.enter_async_context(self.start(saved.snapshot))
                with self.timing():
                    notes = _copy_for(environment, saved.notes, saved.origin)
                    if self.take_over:
                        await self.take_over(notes)
                await held.enter_async_context(trial.pop_all())
        except (MimoagentError, OSError) as error:
            if isinstance(error, RolloutError) and error.fatal:
                raise
            raise SnapshotError(str(error)) from error
        return environment, notes


@dataclass(frozen=True, slots=True)
class Saved(Generic[T]):
    snapshot: Snapshot
    notes: T
    origin: Environment
    """The sandbox that the notes refer to."""


@dataclass(slots=True)
class Outlook:
    """What a run knows of one kind of set-up, from group to group."""

    pays: bool
    """Whether the last one was worth a snapshot. If not, nobody waits for the next."""
    always: bool
    """Whether to save it whatever that costs."""
    starved: Callable[[], float]
    """Seconds so far that were lost in waiting for a core. They would make any set-up look costly."""
    has_warned: bool = False


class SharedSetUp(Generic[T]):
    def __init__(self, rollouts: Set[str], outlook: Outlook) -> None:
        """`rollouts` are the group's unfinished ones, kept up to date by the caller."""
        self._rollouts, self._outlook = rollouts, outlook
        self._served: set[str] = set()
        self._has_first = self._is_closed = self._is_broken = False
        self._first_is_done = asyncio.Event()
        self._saved: Saved[T] | None = None
        self._sandboxes = 0

    async def follow(self, recipe: Recipe[T], held: AsyncExitStack, rollout: str) -> tuple[Environment, T]:
        """As `Recipe.follow`."""
        self._sandboxes += 1
        held.push_async_callback(self._release)
        if not self._has_first:
            self._has_first = True
            try:
                return await self._lead(recipe, held, rollout)
            finally:
                self._first_is_done.set()
        if self._outlook.pays or self._outlook.always:
            await self._first_is_done.wait()
        self._served.add(rollout)
        if self._saved and not self._is_broken:
            try:
                async with recipe.slot():
                    restored = await recipe.restore(held, self._saved)
            except SnapshotError as error:
                self._is_broken = True
                log.warning("The group's snapshot does not start, so the task is set up again: %s", error)
            else:
                log.info("Started from the snapshot %s", self._saved.snapshot.id)
                return restored
        return await recipe.follow(held)

    async def close(self) -> None:
        """The snapshot goes once the last sandbox has."""
        self._is_closed = True
        if self._sandboxes or not (saved := self._saved):
            return
        self._saved = None
        try:
            await uninterrupted(saved.origin.remove_snapshot(saved.origin.config, saved.snapshot.id))
        except MimoagentError as error:
            log.warning("A snapshot could not be removed (`mimoagent gc` will): %s", error)

    async def _release(self) -> None:
        self._sandboxes -= 1
        if self._is_closed:
            await self.close()

    async def _lead(self, recipe: Recipe[T], held: AsyncExitStack, rollout: str) -> tuple[Environment, T]:
        self._served.add(rollout)
        outlook = self._outlook
        async with recipe.slot():
            environment = await held.enter_async_context(recipe.start(None))
            with recipe.timing():
                began = clock.now() - environment.bring_up_seconds
                starved = outlook.starved()
                notes = await recipe.set_up(environment)
                wall = clock.now() - began
                # The start-up files will have met the same load as the rest.
                busy = (outlook.starved() - starved) / max(wall - environment.bring_up_seconds, 1e-6)
                outlook.pays = self._is_worth_saving(wall * (1 - busy), environment.snapshot_seconds or 0)
                if (outlook.pays or outlook.always) and self._rollouts - self._served:
                    await self._save(environment, notes)
        return environment, notes

    def _is_worth_saving(self, set_up_seconds: float, snapshot_seconds: float) -> bool:
        """A snapshot is paid for once, and spares each of the other rollouts a set-up."""
        others = max(len(self._rollouts) - 1, 1)
        return others * (set_up_seconds - _RESTORE_SHARE * snapshot_seconds) > snapshot_seconds

    async def _save(self, environment: Environment, notes: T) -> None:
        outlook = self._outlook
        try:
            survey = await environment.survey()
            if survey.unsaved:
                raise SnapshotError(survey.unsaved)
            notes = _copy_for(environment, notes, environment)
            self._saved = Saved(await environment.take_snapshot(survey.surroundings), notes, environment)
        except SandboxWreckedError as error:
            raise InfraError(
                f"the sandbox broke while it was saved: {error}", cause="setup_failed"
            ) from error
        except (SnapshotError, OSError) as error:
            level = logging.WARNING if outlook.always and not outlook.has_warned else logging.INFO
            log.log(level, "Each rollout sets this task up for itself, since %s", error)
            outlook.pays, outlook.has_warned = False, True


def _copy_for(environment: Environment, notes: T, origin: Environment) -> T:
    """Wherever the notes refer to `origin`, the copy refers to `environment`."""
    try:
        return copy.deepcopy(notes, {id(origin): environment})
    except Exception as error:  # A plug-in's state may hold anything.
        raise SnapshotError(f"what set-up noted cannot be copied: {error!r}") from error
