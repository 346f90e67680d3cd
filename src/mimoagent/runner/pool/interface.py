"""What a trainer sees of a pool, wherever its groups are made: requests go in, and groups come out."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, Self, Unpack

from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InputError
from mimoagent.rollout.ticket import STALE
from mimoagent.runner.options import require_at_least
from mimoagent.runner.pool.groups import Group, rewards_differ
from mimoagent.runner.pool.orders import Order, OrderOptions, TaskOrRow
from mimoagent.runner.pool.site import SECONDS_PAUSED, Site, Started
from mimoagent.runner.pool.tally import Tally

_REFILL_INTERVAL = 0.02


class Pool:
    """Use it in `async with`, from one event loop. Leaving the block cancels what still runs."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._is_open = False
        self._requests: dict[int, Started] = {}
        """All that have been started, and neither given nor cancelled."""
        self._submitted, self._batched = _Lane(), _Lane()
        self._changed = asyncio.Event()
        self._one_batch = asyncio.Lock()
        self._tally = Tally()
        self._was_opened = False
        self._paused_before_reset = 0.0

    async def __aenter__(self) -> Self:
        if self._is_open:
            raise InputError("the pool is open already")
        await self._site.open()
        self._next_request = self._site.first_request
        self._is_open = self._was_opened = True
        self._paused_before_reset = 0
        return self

    async def __aexit__(self, *_: object) -> None:
        async def close() -> None:
            try:
                await self.cancel(*self._requests)
            finally:
                await self._site.close()

        self._is_open = False
        await uninterrupted(close())

    def submit(self, task: TaskOrRow, **options: Unpack[OrderOptions]) -> int:
        """Queues a group for `groups` to give, and returns its `request`. Bad input raises at once.

        The options are also those of `run` and `batch`. `num_rollouts` is the group's size. `sampling` holds
        fields of the policy's requests, which win over the config's and a CLI's. `metadata` is JSON that
        comes back on the group and its results. `deadline` is in seconds from when the first agent gets to
        work, and rollouts that are unfinished then have no reward. A group with fewer than `min_graded`
        graded rollouts is dropped.
        """
        return self._start(task, options, self._submitted)

    async def groups(self, *, until_closed: bool = False) -> AsyncIterator[Group]:
        """Each submitted group as soon as it is complete, until none is left or else the pool closes.

        It passes over those that are dropped. In a group's place it raises a failure that all rollouts would
        share, with that group's number as the error's `request`. The pool stays usable.
        """
        lane = self._submitted
        while lane.requests or (until_closed and self._is_open):
            if not lane.complete:
                self._changed.clear()
                await self._changed.wait()
            elif not (group := self._take(next(iter(lane.complete)))).dropped:
                yield group

    async def run(self, task: TaskOrRow, **options: Unpack[OrderOptions]) -> Group:
        """One group, given here and not by `groups`. Cancelling the call removes its sandboxes."""
        return await self._wait_for(self._start(task, options))

    async def batch(
        self,
        tasks: Iterable[TaskOrRow],
        n: int,
        *,
        keep: Callable[[Group], bool] | None = None,
        surplus: Literal["carry", "cancel"] = "carry",
        **options: Unpack[OrderOptions],
    ) -> list[Group]:
        """`n` groups that `keep` accepts; by default, those whose rewards differ.

        It starts as many tasks as keep the pool busy. Give an iterator, and the next call goes on where
        this one stopped. What is unfinished on return serves that next call, or with `cancel` is cancelled.
        """
        require_at_least(1, n=n)
        if surplus not in ("carry", "cancel"):
            raise InputError(f"surplus must be 'carry' or 'cancel', not {surplus!r}")
        if isinstance(tasks, str | Mapping):
            raise InputError("batch takes rows or tasks, such as those of load_tasks")
        if keep is None and options.get("num_rollouts", 1) < 2:
            raise InputError(
                "the rewards of one rollout cannot differ: give num_rollouts of 2 or more, or `keep`"
            )
        async with self._one_batch:
            groups = await self._gather(iter(tasks), n, keep or rewards_differ, options)
            if surplus == "cancel":
                self._tally.counts["dropped/surplus"] += len(self._batched.requests)
                await self.cancel(*self._batched.requests)
            return groups

    async def cancel(self, *requests: int) -> None:
        """Drops these requests, complete or not, and returns once their sandboxes are gone."""
        jobs = [self._forget(request).job for request in set(requests) & self._requests.keys()]
        self._changed.set()
        for job in jobs:
            job.cancel()
        if jobs:
            await uninterrupted(asyncio.wait([job.ended for job in jobs]))

    async def pause(self) -> None:
        """Holds new model calls and stops the agents' clocks. Sandboxes stay, and calls in flight go on."""
        self._need_open()
        await self._site.pause()

    async def resume(self, policy_version: int | None = None) -> None:
        """Goes on, with `policy_version` as the version of the weights if it is given."""
        self._need_open()
        require_at_least(0, policy_version=policy_version)
        await self._site.resume(None if policy_version is None else int(policy_version))

    def stats(self, *, reset: bool = False) -> dict[str, float]:
        """Flat numbers for a trainer's log. With `reset`, the next call's counts and means begin now.

        `rollouts/PHASE` and `rollouts/queued` describe this moment. `dropped/REASON`, `errors/CAUSE` and
        `seconds/paused` are totals. `seconds/PHASE`, `seconds/queued`, `reward`, `pass_rate` and
        `reward_parts/NAME` are means.
        """
        if not self._was_opened:
            self._need_open()
        figures = self._tally.figures() | self._site.activity()
        figures |= {"groups/pending": len(self._requests), "policy_version": self._site.weights.version}
        figures[SECONDS_PAUSED] -= self._paused_before_reset
        if reset:
            self._tally = Tally()
            self._paused_before_reset += figures[SECONDS_PAUSED]
        return dict(sorted(figures.items()))

    @property
    def pending(self) -> list[int]:
        """The submitted requests that `groups` has not given yet."""
        return sorted(self._submitted.requests)

    async def _gather(
        self, tasks: Iterator[TaskOrRow], n: int, keep: Callable[[Group], bool], options: OrderOptions
    ) -> list[Group]:
        """An accepted group stays in its lane until all are there, so that an error loses none."""
        lane, accepted, has_tasks = self._batched, dict[int, Group](), True
        while True:
            self._need_open()
            for request in list(lane.complete):
                group = self._look(request)
                if not group.dropped and (request in accepted or (len(accepted) < n and keep(group))):
                    accepted[request] = group
                elif group.dropped or len(accepted) < n:
                    accepted.pop(request, None)
                    self._forget(request)
                    self._tally.counts[f"dropped/{group.dropped or 'not_kept'}"] += 1
            if len(accepted) == n:
                return [self._take(request) for request in accepted]
            room = self._site.capacity - self._unfinished()
            while has_tasks and (len(lane.requests) < n or room > 0):
                try:
                    task = next(tasks)
                except StopIteration:
                    has_tasks = False
                else:
                    self._start(task, options, lane)
                    room -= options.get("num_rollouts", 1)
            if len(lane.requests) < n:
                raise InputError(
                    f"the tasks have run out, and only {len(lane.requests)} of the {n} groups can still "
                    "be kept. Give more tasks, or another `keep`; those groups wait for the next call"
                )
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_REFILL_INTERVAL):
                    await self._changed.wait()

    def _unfinished(self) -> int:
        return sum(started.ticket.unfinished for started in self._requests.values())

    def _need_open(self) -> None:
        if not self._is_open:
            raise InputError("the pool takes tasks only inside its `async with` block")

    def _start(self, task: TaskOrRow, options: OrderOptions, lane: "_Lane | None" = None) -> int:
        self._need_open()
        request = self._next_request
        self._requests[request] = started = self._site.start(Order.of(request, task, **options))
        self._next_request += 1
        if lane:
            lane.requests.add(request)

        def note_end(_: object) -> None:
            if started.job.has_result:
                self._tally.add(started.job.result())
            if lane and request in lane.requests:
                lane.complete[request] = None
            self._changed.set()

        started.job.ended.add_done_callback(note_end)
        return request

    async def _wait_for(self, request: int) -> Group:
        """Gives a group that is in no lane."""
        try:
            with suppress(Exception):  # `_take` raises it again, with the request's number.
                await self._requests[request].job.wait()
            if request not in self._requests:
                raise asyncio.CancelledError
            return self._take(request)
        finally:
            self._requests.pop(request, None)

    def _look(self, request: int) -> Group:
        """A group can grow stale while it waits to be given."""
        started = self._requests[request]
        try:
            group = started.job.result()
        except Exception as error:
            self._forget(request)
            error.request = request  # type: ignore[attr-defined]
            error.args = (f"request {request} ({started.task_id}): {error}",)
            raise
        return group.without_sequences(STALE) if self._site.weights.outdate(group.oldest_version) else group

    def _take(self, request: int) -> Group:
        group = self._look(request)
        self._forget(request)
        if group.dropped:
            self._tally.counts[f"dropped/{group.dropped}"] += 1
        return group

    def _forget(self, request: int) -> Started:
        for lane in (self._submitted, self._batched):
            lane.requests.discard(request)
            lane.complete.pop(request, None)
        return self._requests.pop(request)


@dataclass
class _Lane:
    """The requests that one way of giving groups has yet to give."""

    requests: set[int] = field(default_factory=set)
    complete: dict[int, None] = field(default_factory=dict)
    """In the order in which they ended."""
