"""Runs units a bounded number at a time, retries infrastructure, and saves each result as it comes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence

from mimoagent.errors import InfraError
from mimoagent.rollout.limits import allow_descriptors
from mimoagent.rollout.logs import log_line, rollout_logging
from mimoagent.rollout.outputs import finish
from mimoagent.rollout.pipeline import Rollout
from mimoagent.rollout.resources import Resources
from mimoagent.rollout.unit import Unit
from mimoagent.runner.ledger import Ledger, profiles_of
from mimoagent.runner.options import RunOptions
from mimoagent.store import layout
from mimoagent.store.result import Result
from mimoagent.trajectory.storage import Folder, writing

log = logging.getLogger(__name__)
_RETRY_PAUSE = 0.5  # seconds, times the attempts so far

Executor = Callable[[list[Unit], Ledger], Awaitable[None]]
"""Makes the units, and enters each result in the ledger."""


async def run_units(
    units: Sequence[Unit], options: RunOptions, execute: Executor | None = None
) -> list[Result]:
    """Every unit's result, in order. Raises the error that would have failed all further rollouts."""
    ledger = Ledger(units, options)
    with ledger.opened() as pending:
        await (execute or _run_here)(pending, ledger)
    return [ledger.results[unit.id] for unit in units]


async def run_unit(unit: Unit, resources: Resources, folder: Folder, retries: int) -> tuple[Rollout, Result]:
    """One rollout, tried again in a fresh sandbox while infrastructure is at fault."""
    attempts = 0
    with rollout_logging(unit.id, folder):
        while True:
            attempts += 1
            clear_attempt(folder, unit)
            folder.append(layout.ROLLOUT_LOG, log_line(f"Starting {unit.id}, attempt {attempts}"))
            rollout = Rollout(unit, resources, folder)
            outcome = await rollout.run()
            if not isinstance(outcome.error, InfraError) or outcome.fatal or attempts > retries:
                break
            log.warning("%s; trying again in a fresh sandbox", folder.mask(str(outcome.error)))
            await asyncio.sleep(_RETRY_PAUSE * attempts)
    return rollout, finish(rollout, folder, attempts)


def clear_attempt(folder: Folder, unit: Unit) -> None:
    """Removes what a killed or failed attempt left, but for the log that says why it failed."""
    if folder.path is not None and folder.path.exists():
        with writing(folder.path):
            for name in layout.rollout_files(unit.directory):
                if name != layout.ROLLOUT_LOG:
                    layout.remove(folder.path / name)


async def _run_here(pending: list[Unit], ledger: Ledger) -> None:
    resources = Resources(ledger.options.limits())
    ledger.progress.count_tokens(lambda: resources.tokens)
    try:
        for profile in profiles_of(pending):
            await resources.start(profile.config)
        ledger.report()
        queue, at_once = iter(pending), min(resources.limits.capacity, len(pending))
        allow_descriptors(at_once)
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(_work(queue, resources, ledger))
                await asyncio.sleep(0)  # or all would begin in one pass of the event loop
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    finally:
        await resources.close()


async def _work(queue: Iterator[Unit], resources: Resources, ledger: Ledger) -> None:
    for unit in queue:
        folder = ledger.begin(unit)
        ledger.progress.running += 1
        try:
            rollout, result = await run_unit(unit, resources, folder, ledger.options.retries)
        finally:
            ledger.progress.running -= 1
        outcome = rollout.outcome
        ledger.end(result, fatal=outcome.fatal)
        if outcome.error and outcome.fatal:
            raise outcome.error
