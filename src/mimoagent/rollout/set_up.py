"""The first phase: a ready sandbox, with its baseline noted. Whatever fails here is infrastructure."""

from mimoagent.environments.base import Environment
from mimoagent.environments.none import NoEnvironment
from mimoagent.rollout.attempt import Attempt, before_any_agent
from mimoagent.rollout.config import backend_for


async def set_up(attempt: Attempt) -> Environment:
    config, limits, backend = attempt.config, attempt.resources.limits, backend_for(attempt.config)
    if backend.runs_commands and not attempt.act.needs_sandbox(attempt):
        return NoEnvironment(config.environment)
    if not attempt.settles:
        # The line keeps set-up from running far ahead of the workers.
        await attempt.place_in_line.enter_async_context(limits.line)
    await attempt.held.enter_async_context(limits.sandboxes)
    # An agent that is still at work may be what fills the disk, and must not be able to stop the run.
    await attempt.machine.has_room(may_be_freed=lambda: attempt.resources.phases["act"] > 0)
    attempt.watch.restart()
    with before_any_agent():
        async with limits.starting(backend):
            # Start-up files that were cut short on a busy machine would leave the tests without their PATH.
            with attempt.timing("start"), attempt.watch.allowing_for_load():
                spec = await attempt.act.adapt(attempt, attempt.dataset.sandbox())
                environment = attempt.resources.sandbox_factory(config, attempt.unit.task.row.routing)(spec)
                await attempt.held.enter_async_context(environment)
            with attempt.timing("setup"):
                await attempt.dataset.setup(environment)
    if environment.runs_commands:
        environment.keep_processes()
    attempt.environment = environment
    return environment
