"""The first phase: a ready sandbox, with its baseline noted. Whatever fails here is infrastructure."""

import dataclasses
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from mimoagent.datasets import fresh
from mimoagent.datasets.shared_set_up import Recipe
from mimoagent.environments.base import Environment
from mimoagent.environments.none import NoEnvironment
from mimoagent.environments.snapshots import Snapshot
from mimoagent.rollout.attempt import Attempt, before_any_agent
from mimoagent.rollout.config import backend_for
from mimoagent.rollout.keeping import reopen


async def set_up(attempt: Attempt) -> Environment:
    config, limits, backend = attempt.config, attempt.resources.limits, backend_for(attempt.config)
    if backend.runs_commands and not attempt.act.needs_sandbox(attempt):
        return NoEnvironment(config.environment)
    if not attempt.settles:
        # The line keeps set-up from running far ahead of the workers.
        await attempt.place_in_line.enter_async_context(limits.line)
    await attempt.held.enter_async_context(limits.sandboxes)
    await attempt.held.enter_async_context(attempt.own_sandbox)
    # An agent that is still at work may be what fills the disk, and must not be able to stop the run.
    await attempt.machine.has_room(may_be_freed=lambda: attempt.resources.phases["act"] > 0)
    attempt.watch.restart()
    with before_any_agent():
        dataset = attempt.dataset
        recipe = Recipe(
            start=partial(_started, attempt),
            set_up=partial(fresh.set_up, dataset),
            take_over=partial(fresh.take_over, dataset),
            slot=partial(limits.starting, backend),
            timing=partial(attempt.timing, "setup"),
        )
        environment, _ = await attempt.sandboxes.follow(type(dataset), recipe, attempt.own_sandbox)
        if (kept := attempt.act.kept_sandbox) and (
            reopened := await reopen(attempt, kept, environment, recipe)
        ):
            environment, attempt.is_reopened = reopened, True
    if environment.runs_commands:
        environment.keep_processes()
    attempt.environment = environment
    return environment


@asynccontextmanager
async def _started(attempt: Attempt, snapshot: Snapshot | None) -> AsyncIterator[Environment]:
    async with AsyncExitStack() as held:
        # Start-up files that were cut short on a busy machine would leave the tests without their PATH.
        with attempt.timing("start"), attempt.watch.allowing_for_load():
            spec = await attempt.act.adapt(attempt, attempt.dataset.sandbox())
            spec = dataclasses.replace(spec, snapshot=snapshot) if snapshot else spec
            environment = await held.enter_async_context(attempt.sandboxes(spec))
        yield environment
