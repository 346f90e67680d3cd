"""A task's sandbox, from its start to its end, for a rollout and for a control alike."""

import dataclasses
import logging
from contextlib import AsyncExitStack

from mimoagent import registry
from mimoagent.datasets.base import Dataset
from mimoagent.environments.base import Environment
from mimoagent.errors import InfraError, InputError
from mimoagent.runner.config import Config
from mimoagent.runner.outcome import AGENT_MAY_HAVE_CAUSED, Outcome
from mimoagent.runner.resources import Resources

log = logging.getLogger(__name__)


class TaskSandbox:
    def __init__(self, config: Config, resources: Resources) -> None:
        self._config = config
        self._resources = resources
        self._started = AsyncExitStack()

    async def set_up(self, dataset: Dataset, clock: Outcome, *, for_agent: bool = False) -> Environment:
        """No agent has acted yet, so whatever fails here is infrastructure. `tear_down` must follow."""
        config = self._config
        try:
            async with self._resources.starting(config):
                with clock.timing("start"):
                    spec = dataset.sandbox()
                    if for_agent:
                        mounts = await registry.resolve("agent", config.agent.type).mounts(config.agent)
                        spec = dataclasses.replace(spec, mounts={**spec.mounts, **mounts})
                    environment = self._resources.sandbox_factory(config)(spec)
                    await self._started.enter_async_context(environment)
                with clock.timing("setup"):
                    await dataset.setup(environment)
        except (*AGENT_MAY_HAVE_CAUSED, InputError) as error:
            raise InfraError(f"set-up failed: {error}", cause="setup_failed") from error
        environment.keep_processes()
        return environment

    async def tear_down(self) -> None:
        """A result stands even if its sandbox will not go."""
        try:
            await self._started.aclose()
        except Exception as error:  # noqa: BLE001
            log.warning("A sandbox could not be removed (`mimoagent gc` will): %s", error)
