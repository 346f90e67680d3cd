"""Rollouts for a training loop: tasks come in while it runs, and groups go out as they complete."""

import asyncio
import copy
import itertools
import logging
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, Self

from mimoagent.datasets.task import Task
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InputError
from mimoagent.rollout.config import holds_callers_objects
from mimoagent.rollout.logs import masking
from mimoagent.rollout.preflight import check_units, template_slips
from mimoagent.rollout.unit import Profile, Unit
from mimoagent.runner.api import ConfigSource, as_tasks, load_configs
from mimoagent.runner.groups import Group, assemble
from mimoagent.runner.home import Home, Job
from mimoagent.runner.options import RunOptions, require_at_least
from mimoagent.runner.scheduler import Scheduler

log = logging.getLogger(__name__)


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
        own_thread: bool | None = None,
    ) -> None:
        """With `own_thread`, rollouts go on while the caller blocks. It is the default, unless the config
        holds Python objects, which may belong to the caller's event loop."""
        self._options = RunOptions(
            workers=workers,
            max_starting=max_starting,
            max_grading=max_grading,
            max_sandboxes=max_sandboxes,
            retries=retries,
        )
        [(label, loaded)] = load_configs([config], overrides, agent=True).items()
        self._profile = Profile(label, loaded)
        self._own_thread = not holds_callers_objects(loaded) if own_thread is None else own_thread
        self._numbers = itertools.count()
        self._is_open = False
        self._warned: set[str] = set()
        self._running: dict[int, Job[Group]] = {}
        self._awaited: set[int] = set()
        """The submitted requests that `groups` has yet to give."""
        self._complete: dict[int, Job[Group]] = {}
        self._changed = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._scheduler = scheduler = Scheduler([self._profile], self._options)
        self._home = Home(own_thread=self._own_thread)
        try:
            scheduler.expect()
            with masking(scheduler.nowhere):
                await self._home.start(scheduler.__aenter__()).wait()
        except BaseException:
            await uninterrupted(self._home.close())
            raise
        model = self._profile.config.model
        # This view only checks sampling settings. One per request would take a rollout's turn at the keys.
        self._model = model and scheduler.resources.model(model)
        self._is_open = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_open = False
        await uninterrupted(self._close())

    async def _close(self) -> None:
        try:
            await self.cancel(*self._running, *self._complete)
            await self._home.start(self._scheduler.__aexit__()).wait()
        finally:
            await self._home.close()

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
        return await self._running[self._start(task, num_rollouts, sampling)].wait()

    async def cancel(self, *requests: int) -> None:
        """Drops these requests, complete or not, and returns once their sandboxes are gone."""
        running = [self._running[request] for request in requests if request in self._running]
        for request in requests:
            self._awaited.discard(request)
            self._complete.pop(request, None)
        self._changed.set()
        for job in running:
            job.cancel()
        if running:
            await uninterrupted(asyncio.wait([job.ended for job in running]))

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
        require_at_least(1, num_rollouts=count)
        given: list[Any] = [task]
        [loaded] = as_tasks(given)
        # Trainers reuse their dicts, but copying a bound method would copy the whole trainer.
        sampling = {
            key: value if callable(value) else copy.deepcopy(value) for key, value in (sampling or {}).items()
        }
        units = [Unit(loaded, self._profile, k, f"/rollout_{k}", sampling) for k in range(count)]
        check_units(units)
        self._warn(template_slips(units[:1]))
        if sampling and self._model:
            self._model.with_sampling(sampling)
        request = next(self._numbers)
        with masking(self._scheduler.nowhere):
            self._running[request] = self._home.start(self._run_group(request, units))
        self._running[request].ended.add_done_callback(lambda _: self._note_end(request))
        return request

    def _warn(self, slips: Iterable[str]) -> None:
        for slip in sorted(set(slips) - self._warned):
            self._warned.add(slip)
            log.warning("%s", slip)

    def _note_end(self, request: int) -> None:
        job = self._running.pop(request)
        if request in self._awaited:
            self._complete[request] = job
            self._changed.set()

    async def _run_group(self, request: int, units: list[Unit]) -> Group:
        try:
            rollouts = await self._scheduler.run(units)
        except asyncio.CancelledError:
            await uninterrupted(self._scheduler.resources.teardowns_ended())
            raise
        if fatal := rollouts[0].fatal:
            raise fatal.error()
        return await asyncio.to_thread(assemble, request, rollouts)
