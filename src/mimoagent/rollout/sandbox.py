"""A task's sandbox, from its start to its end, for a rollout and for a control alike."""

import dataclasses
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from mimoagent import registry
from mimoagent.datasets.base import Dataset
from mimoagent.environments.base import Environment
from mimoagent.errors import InfraError, InputError
from mimoagent.rollout.config import Config
from mimoagent.rollout.outcome import AGENT_MAY_HAVE_CAUSED, Outcome
from mimoagent.rollout.resources import Resources, backend_for

log = logging.getLogger(__name__)


class TaskSandbox:
    def __init__(self, config: Config, resources: Resources) -> None:
        self._config = config
        self._resources = resources
        self._limits = resources.limits
        self._place_in_line = AsyncExitStack()
        self._started = AsyncExitStack()

    async def line_up(self) -> None:
        """Keeps set-up from running far ahead of the workers. `worker` or `tear_down` must follow."""
        await self._place_in_line.enter_async_context(self._limits.line)

    async def set_up(self, dataset: Dataset, clock: Outcome, *, for_agent: bool = False) -> Environment:
        """`tear_down` must follow."""
        config = self._config
        await self._started.enter_async_context(self._limits.sandboxes)
        with _before_any_agent():
            async with self._limits.starting(backend_for(config)):
                with clock.timing("start"):
                    spec = dataset.sandbox()
                    if for_agent:
                        mounts = await registry.resolve("agent", config.agent.type).mounts(config.agent)
                        spec = dataclasses.replace(spec, mounts={**spec.mounts, **mounts})
                    environment = self._resources.sandbox_factory(config, dataset.row.routing)(spec)
                    await self._started.enter_async_context(environment)
                with clock.timing("setup"):
                    await dataset.setup(environment)
                    if for_agent:
                        await _try_agent_user(environment)
        environment.keep_processes()
        return environment

    @asynccontextmanager
    async def worker(self, environment: Environment) -> AsyncIterator[None]:
        """Waits for a worker, and leaves the place in line to the next sandbox."""
        has_to_wait = self._limits.workers.locked()
        async with self._limits.workers:
            await self._place_in_line.aclose()
            if has_to_wait:  # or a sandbox that broke meanwhile would be put down to the agent
                with _before_any_agent():
                    await environment.execute(":")
            yield

    async def tear_down(self) -> None:
        """A result stands even if its sandbox will not go."""
        await self._place_in_line.aclose()
        try:
            await self._started.aclose()
        except Exception as error:  # noqa: BLE001
            log.warning("A sandbox could not be removed (`mimoagent gc` will): %s", error)


async def _try_agent_user(environment: Environment) -> None:
    """Set-up and the control may never act as that user, so its failure would be taken for the agent's."""
    if (user := environment.agent_user) and not (result := await environment.execute(":", user=user)).ok:
        raise InputError(f"no command runs as the user {user}: {result.output.strip() or result.reason}")


@contextmanager
def _before_any_agent() -> Iterator[None]:
    """Whatever fails here is infrastructure."""
    try:
        yield
    except (*AGENT_MAY_HAVE_CAUSED, InputError) as error:
        raise InfraError(f"set-up failed: {error}", cause="setup_failed") from error
