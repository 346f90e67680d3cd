"""What the rollouts of a run share: limits, counters, model connections, hooks, the machine and a label."""

import asyncio
import dataclasses
import logging
import os
import secrets
import shutil
from collections import Counter
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from mimoagent import clock, registry
from mimoagent.datasets.base import NewSandbox
from mimoagent.environments.base import RUN_LABEL, Environment, EnvironmentConfig
from mimoagent.environments.spec import SandboxSpec
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InfraError, InputError, ModelQueryError
from mimoagent.models.base import Model, ModelConfig
from mimoagent.models.policy import Policy
from mimoagent.rollout.config import Config, backend_for, model_keys, models_in
from mimoagent.rollout.hooks import Hooks, Phase
from mimoagent.rollout.limits import Limits
from mimoagent.rollout.machine import Machine
from mimoagent.rollout.shared_set_ups import SharedSetUps
from mimoagent.rollout.sharing import SharedWork
from mimoagent.rollout.spending import Spent, spent_on
from mimoagent.trajectory.messages import Usage

log = logging.getLogger(__name__)

LOW_DISK = 10 << 30  # This is room for a few task images.
CALL_LIMIT_VARIABLE = "MIMOAGENT_GLOBAL_CALL_LIMIT"


class Resources:
    def __init__(
        self, limits: Limits | None = None, run_id: str | None = None, keep_sandboxes: str | None = None
    ) -> None:
        self.run_id = run_id or secrets.token_hex(6)
        self.replies = 0
        self.spent = Spent()
        self.overflowed: set[str] = set()
        """The tasks whose first request did not fit the model's context."""
        self.policy = Policy()
        self.phases = Counter[Phase]()
        self.limits = limits or Limits()
        self._teardowns: set[asyncio.Task[None]] = set()
        self.calls = 0
        self.calls_elsewhere = 0
        """Those that the run's other processes have made, as last heard."""
        self._call_limit = _call_limit()
        self._models: dict[int, Model] = {}
        self._hooks: dict[int, Hooks] = {}
        self._machines: dict[int, Machine] = {}
        self.controls = SharedWork[str | None]()
        self.set_ups = SharedSetUps()
        self.keep_sandboxes = keep_sandboxes

    async def start(self, config: Config) -> None:
        """Checks the engine and clears it up, and spares the first rollout's clock the loading of aiohttp."""
        backend = backend_for(config)
        self._hooks[id(config)] = Hooks(config.hooks)
        if config.model and isinstance(
            getattr(model := self._shared_model(config.model), "policy", None), Policy
        ):
            vars(model)["policy"] = self.policy
        models = asyncio.gather(*(self._shared_model(model).start() for model in models_in(config)))
        try:
            await backend.check_engine(config.environment)
            storage = await _clear_up(backend, config.environment)
            is_shared = backend.runs_commands and bool(storage or not backend.isolated)
            self._machines[id(config)] = Machine(storage, is_shared=is_shared)
        finally:
            await models

    def unpaused_time(self) -> float:
        return clock.now() - self.policy.seconds_paused()

    def hooks(self, config: Config) -> Hooks:
        return self._hooks[id(config)]

    def machine(self, config: Config) -> Machine:
        return self._machines[id(config)]

    def tear_down_later(self, teardown: Coroutine[Any, Any, None]) -> None:
        """No result waits for it, but `close` does."""
        task = asyncio.create_task(teardown)
        self._teardowns.add(task)
        task.add_done_callback(self._teardowns.discard)

    async def teardowns_ended(self) -> None:
        """Waits for those that have begun."""
        if self._teardowns:
            await asyncio.wait(self._teardowns)

    def model(self, config: ModelConfig) -> Model:
        """One rollout's view of the model."""
        return self._shared_model(config).for_rollout()

    def _shared_model(self, config: ModelConfig) -> Model:
        if id(config) not in self._models:  # The model keeps `config` alive, so Python cannot reuse its id.
            self._models[id(config)] = registry.resolve("model", config.protocol)(config)
        return self._models[id(config)]

    def sandbox_factory(self, config: Config, routing: dict[str, Any] | None = None) -> NewSandbox:
        def new_sandbox(spec: SandboxSpec) -> Environment:
            labels = {**spec.labels, RUN_LABEL: self.run_id}
            spec = dataclasses.replace(
                spec, labels=labels, routing=routing or {}, model_keys=model_keys(config)
            )
            return backend_for(config)(config.environment, spec)

        return new_sandbox

    def count_call(self) -> None:
        if 0 < self._call_limit <= self.calls + self.calls_elsewhere:
            message = (
                f"the run has made the {self._call_limit} model calls that ${CALL_LIMIT_VARIABLE} allows"
            )
            raise ModelQueryError(message, cause="global_call_limit", fatal=True)
        self.calls += 1

    def count_usage(self, config: Config, usage: Usage, role: str) -> None:
        self.spent += spent_on(usage, role, config)

    async def close(self) -> None:
        await uninterrupted(self._close())

    async def _close(self) -> None:
        for machine in self._machines.values():
            machine.close()
        await self.teardowns_ended()
        await self.set_ups.close()
        await asyncio.gather(*(model.close() for model in self._models.values()))
        for hooks in self._hooks.values():
            await hooks.call("close")


async def _clear_up(backend: type[Environment], config: EnvironmentConfig) -> list[Path]:
    """Gives where sandboxes are stored. A leftover or a small disk may do no harm, so both only warn."""
    storage: list[Path] = []
    try:
        leftovers, storage = await asyncio.gather(backend.leftovers(config), backend.storage(config))
        if storage and (free := min(shutil.disk_usage(path).free for path in storage)) < LOW_DISK:
            log.warning("Only %.1f GiB are free for sandboxes", free / (1 << 30))
        if leftovers:
            await backend.remove_leftovers(config, leftovers)
            log.warning("Removed %d sandboxes that dead runs had left", len(leftovers))
    except InfraError as error:
        log.warning("Sandboxes that dead runs left could not be removed: %s", error)
    return storage


def _call_limit() -> int:
    text = os.environ.get(CALL_LIMIT_VARIABLE) or "0"
    if not text.isdecimal():
        raise InputError(f"${CALL_LIMIT_VARIABLE} must be a whole number, not {text!r}")
    return int(text)
