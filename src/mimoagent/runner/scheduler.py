"""The one scheduler. It takes requests while it runs, and gives each result as it comes.

A run feeds it from a dataset, the pool from a trainer, and a Ray actor from its driver. Limits, retries,
masking and counters are here, so they are the same for all three.
"""

import asyncio
import copy
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from mimoagent.config.secrets import Masker
from mimoagent.environments.waiting import uninterrupted
from mimoagent.rollout.attempt import Attempt
from mimoagent.rollout.config import secrets
from mimoagent.rollout.group import with_group_rewards
from mimoagent.rollout.limits import allow_descriptors
from mimoagent.rollout.logs import log_line, rollout_logging
from mimoagent.rollout.opening import choose_act, open_record, read_earlier, vetted, with_times_of
from mimoagent.rollout.outcome import NOT_RESTORABLE, Failure
from mimoagent.rollout.outputs import Made, finish
from mimoagent.rollout.pipeline import run_attempt
from mimoagent.rollout.resources import Resources
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.runner.alarms import Alarms
from mimoagent.runner.options import RunOptions
from mimoagent.store import layout
from mimoagent.store.result import Result
from mimoagent.trajectory.storage import Folder
from mimoagent.trajectory.views import Segments

log = logging.getLogger(__name__)
_RETRY_PAUSE = 0.5  # seconds, times the attempts so far


@dataclass(frozen=True, slots=True)
class Finished:
    result: Result
    fatal: Failure | None = None
    """Set if every other rollout would fail in the same way."""
    segments: Segments = field(default_factory=dict, repr=False)


def masker_for(profiles: Iterable[Profile]) -> Masker:
    return Masker(secret for profile in profiles for secret in secrets(profile.config))


def as_requests(units: Sequence[Unit], profiles: Sequence[Profile]) -> Iterator[list[Unit]]:
    """Each unit by itself, or whole groups if a reward compares their rollouts."""
    if any(profile.group_rewards for profile in profiles):
        return (list(group) for _, group in itertools.groupby(units, lambda unit: unit.task.id))
    return ([unit] for unit in units)


class Scheduler:
    """Use it in `async with`. Leaving the block waits until every sandbox is gone."""

    def __init__(self, profiles: Sequence[Profile], options: RunOptions, label: str | None = None) -> None:
        self.resources = Resources(options.limits(), label)
        self.nowhere = Folder(None, masker_for(profiles))
        """For rollouts that are not saved. It masks all the same."""
        self.running = 0
        self.waiting = 0
        self._profiles, self._retries = profiles, options.retries
        # Rollouts beyond the capacity wait here, so that a retry or a control does not queue behind them all.
        self._admitted = asyncio.Semaphore(self.resources.limits.capacity)
        self._one_ended = asyncio.Event()
        self._alarms = Alarms()

    async def __aenter__(self) -> Self:
        try:
            for profile in self._profiles:
                await self.resources.start(profile.config)
        except BaseException:
            await self.resources.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._alarms.close()
        await self.resources.close()

    def expect(self, rollouts: int | None = None) -> None:
        """Makes room for so many rollouts among the open files, or for as many as can ever run at once."""
        capacity = self.resources.limits.capacity
        allow_descriptors(capacity if rollouts is None else min(capacity, rollouts))

    async def has_room(self) -> None:
        """Waits until a further request would start at once."""
        # Yield first, so that the last request is counted and thousands of starts do not block the loop.
        await asyncio.sleep(0)
        while self.running + self.waiting >= self.resources.limits.capacity:
            self._one_ended.clear()
            await self._one_ended.wait()

    async def run(
        self, units: Sequence[Unit], place: Callable[[Unit], Folder] | None = None
    ) -> list[Finished]:
        """Makes rollouts of one task, each in the folder that `place` gives it.

        After a failure that all would share, the others are cancelled and only that one is returned.
        """
        made = await self._make_all(units, place or (lambda _: self.nowhere))
        if any(each.unit.profile.group_rewards for each in made):
            made = await with_group_rewards(made)
        return [await self._finish(each) for each in made]

    async def _make_all(self, units: Sequence[Unit], place: Callable[[Unit], Folder]) -> list[Made]:
        if len(units) == 1:
            return [await self._admit(units[0], place)]
        tasks = [asyncio.create_task(self._admit(unit, place)) for unit in units]
        try:
            for ended in asyncio.as_completed(tasks):
                if (failure := (made := await ended).outcome.failure) and failure.fatal:
                    return [made]
            return [task.result() for task in tasks]
        finally:
            if running := [task for task in tasks if task.cancel()]:
                await uninterrupted(asyncio.wait(running))

    async def _admit(self, unit: Unit, place: Callable[[Unit], Folder]) -> Made:
        self.waiting += 1
        try:
            await self._admitted.acquire()
        finally:
            self.waiting -= 1
        self.running += 1
        try:
            with rollout_logging(unit.id, folder := place(unit)):
                return await self._make(unit, folder)
        finally:
            self.running -= 1
            self._admitted.release()
            self._one_ended.set()

    async def _make(self, unit: Unit, folder: Folder) -> Made:
        """Tries again while infrastructure is at fault. Work that was collected is only graded again."""
        earlier = await asyncio.to_thread(read_earlier, unit) if unit.earlier else None
        recorder = open_record(unit, folder, earlier)
        if earlier and not earlier.outcome.submission:
            return Made(unit, earlier.outcome, recorder, folder, 1)
        work, keep_parts, attempts = earlier.outcome if earlier else None, unit.keeps_parts, 1
        while True:
            folder.append(layout.ROLLOUT_LOG, log_line(f"Starting {unit.id}, attempt {attempts}"))
            act = choose_act(unit, work, keep_parts=keep_parts)
            outcome = await run_attempt(Attempt(unit, act, self.resources, recorder, folder))
            if work and unit.profile.has_trajectories:
                outcome = with_times_of(work, outcome)
            failure, submission = outcome.failure, outcome.submission
            if failure and failure.cause == NOT_RESTORABLE and work and not unit.profile.replay:
                log.info("%s, so the policy is sampled again", failure.message)
                submission = None
            elif failure and failure.is_infrastructure and not failure.fatal and attempts <= self._retries:
                log.warning("%s; trying again in a fresh sandbox", folder.mask(failure.message))
                await asyncio.sleep(_RETRY_PAUSE * attempts)
                attempts += 1
            else:
                outcome = vetted(unit, earlier, outcome) if earlier and unit.profile.replay else outcome
                return Made(unit, outcome, recorder, folder, attempts)
            if submission and (work or not unit.profile.replay):
                work, keep_parts = outcome, True
            else:
                work, recorder = None, open_record(unit, folder)

    async def _finish(self, made: Made) -> Finished:
        result, failure = finish(made), made.outcome.failure
        self._alarms.hear(result, made.recorder.segments)
        await self.resources.hooks(made.unit.profile.config).call("on_result", lambda: copy.deepcopy(result))
        fatal = failure.masked(made.folder.mask) if failure and failure.fatal else None
        return Finished(result, fatal, made.recorder.segments)
