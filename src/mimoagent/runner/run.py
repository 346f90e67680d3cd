"""A run: feeds the scheduler the units that have no result yet, and enters each result in the ledger."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from mimoagent.rollout.unit import Unit
from mimoagent.runner.ledger import Ledger, profiles_of
from mimoagent.runner.options import RunOptions
from mimoagent.runner.scheduler import Scheduler, as_requests
from mimoagent.store.result import Result

Executor = Callable[[list[Unit], Ledger], Awaitable[None]]
"""Makes the units, and enters each result in the ledger."""


async def run_units(
    units: Sequence[Unit], options: RunOptions, execute: Executor | None = None
) -> list[Result]:
    """The results, in order: every unit's, unless the budget ran out.

    Raises the error that would have failed all further rollouts.
    """
    ledger = Ledger(units, options)
    with ledger.opened() as pending:
        await (execute or _run_here)(pending if pending and ledger.may_start() else [], ledger)
    return ledger.results_in_order()


async def _run_here(pending: list[Unit], ledger: Ledger) -> None:
    profiles = profiles_of(pending)

    async def make(request: list[Unit]) -> None:
        for finished in await scheduler.run(request, ledger.begin):
            ledger.end(finished.result, fatal=bool(finished.fatal))
            if finished.fatal:
                raise finished.fatal.error()

    async with Scheduler(profiles, ledger.options) as scheduler:
        ledger.progress.activity = scheduler.activity
        ledger.report()
        scheduler.expect(len(pending))
        scheduler.resources.set_ups.expect(pending)
        try:
            async with asyncio.TaskGroup() as group:
                for request in as_requests(pending, profiles):
                    await scheduler.has_room()
                    if not ledger.may_start():
                        break
                    group.create_task(make(request))
                    if len(request) > 1:
                        # A group starts a task for each rollout, so they are counted one pass later.
                        await asyncio.sleep(0)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
