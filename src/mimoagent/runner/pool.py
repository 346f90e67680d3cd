"""Rollouts for a training loop: tasks come in while it runs, and groups go out as they complete."""

import asyncio
import copy
import itertools
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from mimoagent.config.secrets import Masker
from mimoagent.datasets.task import Task
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InputError, RolloutError
from mimoagent.rollout.config import secrets
from mimoagent.rollout.limits import Limits, allow_descriptors
from mimoagent.rollout.logs import run_logging
from mimoagent.rollout.preflight import check_units
from mimoagent.rollout.resources import Resources
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.runner.api import ConfigSource, as_tasks, load_configs
from mimoagent.runner.scheduler import run_unit
from mimoagent.store.result import Result, labels
from mimoagent.trajectory import sequences
from mimoagent.trajectory.sequences import Merges
from mimoagent.trajectory.storage import Folder

Row = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Group:
    """The rollouts of one request."""

    request: int
    instance_id: str
    results: list[Result]
    advantages: list[float | None]
    sequences: list[Row] = field(repr=False)
    """As the rows of `mimoagent export --format tokens`."""
    left_out: dict[int, str]
    """Why a rollout has no sequences, by its number."""
    merges: Merges

    @property
    def rewards(self) -> list[float | None]:
        return [result.reward for result in self.results]


class RolloutPool:
    """Use it in `async with`, from one event loop. Leaving the block cancels what still runs."""

    def __init__(
        self,
        config: ConfigSource,
        *,
        overrides: Mapping[str, Any] | None = None,
        workers: int = 1,
        max_starting: int | None = None,
        max_grading: int | None = None,
        max_sandboxes: int | None = None,
        retries: int = 2,
    ) -> None:
        _require(1, workers=workers, max_starting=max_starting, max_grading=max_grading)
        _require(1, max_sandboxes=max_sandboxes)
        _require(0, retries=retries)
        [(label, loaded)] = load_configs([config], overrides, agent=True).items()
        self._profile = Profile(label, loaded)
        self._folder = Folder(None, Masker(secrets(loaded)))
        self._resources = Resources(Limits(workers, max_starting, max_grading, max_sandboxes))
        self._admitted = asyncio.Semaphore(self._resources.limits.capacity)
        """The others wait here, so that a retry or a control does not queue behind them all."""
        self._retries = retries
        self._numbers = itertools.count()
        self._is_open = False
        self._running: dict[int, asyncio.Task[Group]] = {}
        self._awaited: set[int] = set()
        """The submitted requests that `groups` has yet to give."""
        self._complete: dict[int, asyncio.Task[Group]] = {}
        self._changed = asyncio.Event()

    async def __aenter__(self) -> Self:
        try:
            with run_logging(self._folder):
                allow_descriptors(self._resources.limits.capacity)
                await self._resources.start(self._profile.config)
        except BaseException:
            await self._resources.close()
            raise
        model = self._profile.config.model
        # Only to check sampling settings with: a view per request would take a rollout's turn at the keys.
        self._model = model and self._resources.model(model)
        self._is_open = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_open = False
        try:
            await self.cancel(*self._running, *self._complete)
        finally:
            self._changed.set()
            await self._resources.close()

    def submit(
        self,
        task: Task | Mapping[str, Any],
        *,
        num_rollouts: int = 1,
        sampling: Mapping[str, Any] | None = None,
    ) -> int:
        """Queues a group for `groups` to give, and returns its `request`. Bad input raises at once."""
        request = self._start(task, num_rollouts, sampling)
        self._awaited.add(request)
        return request

    async def groups(self, *, until_closed: bool = False) -> AsyncIterator[Group]:
        """Each submitted group as soon as it is complete, until none is left or else the pool closes.

        Raises, in a group's place, a failure that all rollouts would share. The pool stays usable.
        """
        while self._awaited or (until_closed and self._is_open):
            if self._complete:
                request = next(iter(self._complete))
                self._awaited.remove(request)
                yield self._complete.pop(request).result()
            else:
                self._changed.clear()
                await self._changed.wait()

    async def run(
        self,
        task: Task | Mapping[str, Any],
        *,
        num_rollouts: int = 1,
        sampling: Mapping[str, Any] | None = None,
    ) -> Group:
        """One group, given here and not by `groups`. Cancelling the call removes its sandboxes."""
        return await self._running[self._start(task, num_rollouts, sampling)]

    async def cancel(self, *requests: int) -> None:
        """Drops these requests, complete or not, and returns once their sandboxes are gone."""
        running = [self._running[request] for request in requests if request in self._running]
        for request in requests:
            self._awaited.discard(request)
            self._complete.pop(request, None)
        self._changed.set()
        for task in running:
            if not task.cancelling():
                task.cancel()
        await uninterrupted(self._ended(running))

    async def _ended(self, tasks: list[asyncio.Task[Group]]) -> None:
        if tasks:
            await asyncio.wait(tasks)
        await self._resources.teardowns_ended()

    @property
    def pending(self) -> list[int]:
        """The submitted requests that `groups` has not given yet."""
        return sorted(self._awaited)

    def _start(self, task: Task | Mapping[str, Any], count: int, sampling: Mapping[str, Any] | None) -> int:
        if not self._is_open:
            raise InputError("the pool takes tasks only inside its `async with` block")
        if not isinstance(task, Task | Mapping):
            raise InputError(f"a task is one row or one `Task`, not a {type(task).__name__}")
        if not isinstance(sampling, Mapping | None):
            raise InputError(f"sampling must be a mapping, not a {type(sampling).__name__}")
        _require(1, num_rollouts=count)
        given: list[Any] = [task]
        [loaded] = as_tasks(given)
        sampling = copy.deepcopy(dict(sampling or {}))  # trainers reuse their dicts
        units = [Unit(loaded, self._profile, k, f"/rollout_{k}", sampling) for k in range(count)]
        check_units(units)
        if sampling and self._model:
            self._model.with_sampling(sampling)
        request = next(self._numbers)
        self._running[request] = asyncio.create_task(self._run_group(request, units))
        self._running[request].add_done_callback(lambda _: self._note_end(request))
        return request

    def _note_end(self, request: int) -> None:
        task = self._running.pop(request)
        if not task.cancelled():
            task.exception()  # or asyncio complains when the pool is left over an earlier one
        if request in self._awaited:
            self._complete[request] = task
            self._changed.set()

    async def _run_group(self, request: int, units: list[Unit]) -> Group:
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._run_rollout(unit)) for unit in units]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return _assemble(request, [task.result() for task in tasks])

    async def _run_rollout(self, unit: Unit) -> tuple[Result, list[Row], Merges]:
        async with self._admitted:
            with run_logging(self._folder):
                rollout, result = await run_unit(unit, self._resources, self._folder, self._retries)
        error = rollout.outcome.error
        if isinstance(error, RolloutError) and error.fatal:  # anew, since its causes are not masked
            raise type(error)(self._folder.mask(str(error)), cause=error.cause, fatal=True)
        merges = Merges()
        merged = sequences.merge(sequences.of_policy(rollout.recorder.segments), merges)
        usable = result.reward is not None and sequences.NOT_TRAINABLE not in result.flags
        rows = await asyncio.to_thread(lambda: [sequence.row() for sequence in merged]) if usable else []
        return result, rows, merges


def _assemble(request: int, rollouts: list[tuple[Result, list[Row], Merges]]) -> Group:
    results = [result for result, _, _ in rollouts]
    advantages = sequences.advantages([result.reward for result in results])
    group = Group(request, results[0].instance_id, results, advantages, [], {}, Merges())
    for (result, rows, merges), advantage in zip(rollouts, advantages, strict=True):
        group.merges.add(merges, rollout=result.rollout)
        group.sequences.extend(row | labels(result, advantage) for row in rows)
        if not rows:
            group.left_out[result.rollout] = _why_left_out(result)
    return group


def _why_left_out(result: Result) -> str:
    if result.reward is None:
        return "no reward"
    return sequences.NOT_TRAINABLE if sequences.NOT_TRAINABLE in result.flags else "no token ids"


def _require(least: int, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and (not isinstance(value, int) or value < least):
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
