"""The one scheduler. It takes requests while it runs, and gives each result as it comes.

A run feeds it from a dataset, the pool from a trainer, and a Ray actor from its driver. Limits, retries,
masking and counters are here, so they are the same for all three.
"""

import asyncio
import copy
import itertools
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, get_args

from mimoagent.config.secrets import Masker
from mimoagent.environments import fetching
from mimoagent.environments.waiting import uninterrupted
from mimoagent.rollout.attempt import Attempt
from mimoagent.rollout.config import secrets
from mimoagent.rollout.earlier import Earlier
from mimoagent.rollout.group import with_group_rewards
from mimoagent.rollout.hooks import Phase
from mimoagent.rollout.limits import allow_descriptors
from mimoagent.rollout.logs import log_line, rollout_logging
from mimoagent.rollout.opening import choose_act, open_record, read_earlier, vetted, with_times_of
from mimoagent.rollout.outcome import NOT_RESTORABLE, Failure, Grading, Outcome
from mimoagent.rollout.outputs import Made, finish
from mimoagent.rollout.pipeline import run_attempt
from mimoagent.rollout.resources import Resources
from mimoagent.rollout.ticket import REASONS, Ticket
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.runner.alarms import Alarms
from mimoagent.runner.options import RunOptions
from mimoagent.runner.progress import Activity
from mimoagent.store import layout
from mimoagent.store.result import Result
from mimoagent.trajectory.recorder import Recorder
from mimoagent.trajectory.storage import Folder
from mimoagent.trajectory.views import Segments

log = logging.getLogger(__name__)
_RETRY_PAUSE = 0.5  # Seconds, which are multiplied by the attempts so far.
Place = Callable[[Unit], Folder]


@dataclass(frozen=True, slots=True)
class Finished:
    result: Result
    fatal: Failure | None = None
    """Set if every other rollout would fail in the same way."""
    segments: Segments = field(default_factory=dict, repr=False)
    queued: float = 0
    """The seconds that it spent in no phase, waiting for its turn."""


def masker_for(profiles: Iterable[Profile]) -> Masker:
    return Masker(secret for profile in profiles for secret in secrets(profile.config))


def as_requests(units: Sequence[Unit], profiles: Sequence[Profile]) -> Iterator[list[Unit]]:
    """Each unit by itself, or whole groups if a reward compares their rollouts."""
    if any(profile.group_rewards for profile in profiles):
        return (
            list(group) for _, group in itertools.groupby(units, lambda unit: (unit.task.id, unit.request))
        )
    return ([unit] for unit in units)


class Scheduler:
    """Use it in `async with`. Leaving the block waits until every sandbox is gone."""

    def __init__(self, profiles: Sequence[Profile], options: RunOptions, label: str | None = None) -> None:
        self.resources = Resources(options.limits(), label, options.keep_sandboxes)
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

    def activity(self) -> Activity:
        phases = {phase: self.resources.phases[phase] for phase in get_args(Phase)}
        return Activity(self.running, phases, fetching.under_way(), self.resources.spent)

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
        self, units: Sequence[Unit], place: Place | None = None, ticket: Ticket | None = None
    ) -> list[Finished]:
        """Makes rollouts of one task, each in the folder that `place` gives it.

        After a failure that all would share, the others are cancelled and only that one is returned.
        """
        place = place or (lambda _: self.nowhere)
        self.resources.set_ups.expect(units)
        try:
            if len(units) == 1 and ticket is None:
                made = [await self._make_or_cut(units[0], place, None)]
            else:
                made = await _all_unless_fatal([self._make_or_cut(unit, place, ticket) for unit in units])
        finally:
            for set_up in self.resources.set_ups.end(units):
                self.resources.tear_down_later(set_up.close())
        if any(each.unit.profile.group_rewards for each in made):
            made = await with_group_rewards(made)
        return [await self._finish(each) for each in made]

    async def _make_or_cut(self, unit: Unit, place: Place, ticket: Ticket | None) -> Made:
        task, started, record = asyncio.current_task(), time.monotonic(), _Record(unit, place)
        assert task is not None
        if ticket:
            ticket.tasks.add(task)
        try:
            if ticket and ticket.reason:
                raise asyncio.CancelledError
            async with self._admission():
                with rollout_logging(unit.id, record.folder):
                    outcome = await self._make(unit, record, ticket)
        except asyncio.CancelledError:
            if not (ticket and ticket.reason):
                raise
            failure = Failure("Cancelled", REASONS[ticket.reason], ticket.reason)
            outcome = Outcome(grading=Grading(failure=failure))
        finally:
            if ticket:
                ticket.tasks.remove(task)
                ticket.unfinished -= 1
        queued = max(0, time.monotonic() - started - sum(outcome.seconds.values())) if outcome.seconds else 0
        return Made(unit, outcome, record.recorder or record.open(), record.folder, record.attempts, queued)

    @asynccontextmanager
    async def _admission(self) -> AsyncIterator[None]:
        self.waiting += 1
        try:
            await self._admitted.acquire()
        finally:
            self.waiting -= 1
        self.running += 1
        try:
            yield
        finally:
            self.running -= 1
            self._admitted.release()
            self._one_ended.set()

    async def _make(self, unit: Unit, record: "_Record", ticket: Ticket | None) -> Outcome:
        """Tries again while infrastructure is at fault. Work that was collected is only graded again."""
        earlier = await asyncio.to_thread(read_earlier, unit) if unit.earlier else None
        folder, recorder, is_replay = record.folder, record.open(earlier), bool(unit.profile.replay)
        if earlier and (not earlier.outcome.submission or (unit.kept_parts and not earlier.outcome.failure)):
            return earlier.outcome  # It has nothing to grade, or has only come back for its group's sake.
        work, kept = earlier.outcome if earlier else None, unit.kept_parts
        while True:
            folder.append(layout.ROLLOUT_LOG, log_line(f"Starting {unit.id}, attempt {record.attempts}"))
            act = choose_act(unit, work, kept)
            outcome = await run_attempt(Attempt(unit, act, self.resources, recorder, folder, ticket))
            if work and unit.profile.has_trajectories:
                outcome = with_times_of(work, outcome)
            failure = outcome.failure
            is_collected = bool(outcome.submission and not outcome.submission.cut_short)
            if failure and failure.cause == NOT_RESTORABLE and work and not is_replay:
                log.info("%s, so the policy is sampled again", failure.message)
                is_collected = False
            elif failure and failure.may_pass and record.attempts <= self._retries:
                log.warning("%s; trying again in a fresh sandbox", folder.mask(failure.message))
                await asyncio.sleep(_RETRY_PAUSE * record.attempts)
                record.attempts += 1
            else:
                return vetted(unit, earlier, outcome) if earlier and is_replay else outcome
            if is_collected and (work or not is_replay):
                work, kept = outcome, outcome.grading.parts
            else:
                work, recorder = None, record.open()

    async def _finish(self, made: Made) -> Finished:
        result, failure = finish(made), made.outcome.failure
        self._alarms.hear(result, made.recorder.segments)
        await self.resources.hooks(made.unit.profile.config).call("on_result", lambda: copy.deepcopy(result))
        fatal = failure.masked(made.folder.mask) if failure and failure.fatal else None
        return Finished(result, fatal, made.recorder.segments, made.queued)


@dataclass
class _Record:
    """What outlasts the attempts at one rollout, even if it is cut short."""

    unit: Unit
    place: Place
    recorder: Recorder | None = None
    attempts: int = 1

    @cached_property
    def folder(self) -> Folder:
        return self.place(self.unit)

    def open(self, earlier: Earlier | None = None) -> Recorder:
        self.recorder = open_record(self.unit, self.folder, earlier)
        return self.recorder


async def _all_unless_fatal(work: Sequence[Coroutine[Any, Any, Made]]) -> list[Made]:
    tasks = list(map(asyncio.create_task, work))
    try:
        running = set(tasks)
        while running:
            ended, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for made in [task.result() for task in ended]:
                if made.outcome.failure and made.outcome.failure.fatal:
                    return [made]
        return [task.result() for task in tasks]
    finally:
        if cancelled := [task for task in tasks if task.cancel()]:
            await uninterrupted(asyncio.wait(cancelled))
