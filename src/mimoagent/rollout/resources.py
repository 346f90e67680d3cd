"""What the rollouts of a run share: limits, model connections, a label, and the controls' verdicts."""

import asyncio
import dataclasses
import logging
import os
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from mimoagent import registry
from mimoagent.datasets.base import Dataset, NewSandbox
from mimoagent.environments.base import RUN_LABEL, Environment, EnvironmentConfig
from mimoagent.environments.spec import SandboxSpec
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InfraError, InputError, ModelQueryError
from mimoagent.grading.grade import Grade
from mimoagent.grading.rubric.config import Rubric, parse_rubric
from mimoagent.models.base import Model, ModelConfig
from mimoagent.rollout.config import Config, grading_config, model_keys, models_in
from mimoagent.rollout.limits import Limits
from mimoagent.rollout.unit import Unit

log = logging.getLogger(__name__)

LOW_DISK = 10 << 30  # a few task images
CALL_LIMIT_VARIABLE = "MIMOAGENT_GLOBAL_CALL_LIMIT"


class _NoDataset(Dataset):
    """For `use_dataset_env: false`: the config's image as it is, and nothing to grade by."""

    @property
    def has_verifier(self) -> bool:
        return False

    def sandbox(self) -> SandboxSpec:
        return SandboxSpec()

    async def setup(self, environment: Environment) -> None:
        pass

    async def take_patch(self, environment: Environment) -> str:
        return ""

    async def grade(self, environment: Environment, new_sandbox: NewSandbox) -> Grade:
        raise InputError("use_dataset_env is false, so there is nothing to grade by")


def dataset_for(unit: Unit) -> Dataset:
    config = unit.profile.config
    kind = registry.resolve("dataset", unit.task.dataset_type) if config.use_dataset_env else _NoDataset
    dataset: Dataset = kind(unit.task.row, grading_config(config))
    return dataset


def rubric_for(unit: Unit, dataset: Dataset) -> Rubric | None:
    """None if `reward_mode` leaves this task to its verifier. Raises `InputError` if it cannot be met."""
    mode, graded = (
        dataset.config.reward_mode,
        unit.profile.config.use_dataset_env and not unit.profile.skip_reward,
    )
    if not graded or mode == "programmatic" or dataset.config.judge_agent is None:
        return None
    rubric = parse_rubric(dataset.row.rubric)
    if mode != "auto" and rubric is None:
        raise InputError(f"environment.reward_mode is {mode}, but the row has no rubric.rubrics")
    if mode == "both" and not dataset.has_verifier:
        raise InputError("environment.reward_mode is both, but the task has no verifier")
    return rubric


def backend_for(config: Config) -> type[Environment]:
    return registry.resolve("environment", config.environment.environment_class)


class Resources:
    def __init__(self, limits: Limits | None = None, run_id: str | None = None) -> None:
        self.run_id = run_id or secrets.token_hex(6)
        self.tokens = 0
        self.limits = limits or Limits()
        self._teardowns: set[asyncio.Task[None]] = set()
        self.calls = 0
        self.calls_elsewhere = 0
        """Those that the run's other processes have made, as last heard."""
        self._call_limit = _call_limit()
        self._models: dict[int, Model] = {}
        self._controls: dict[tuple[str, str], asyncio.Future[str | None]] = {}

    async def start(self, config: Config) -> None:
        """Checks the engine and clears it up, and spares the first rollout's clock the loading of aiohttp."""
        backend = backend_for(config)
        models = asyncio.gather(*(self._shared_model(model).start() for model in models_in(config)))
        try:
            await backend.check_engine(config.environment)
            await _clear_up(backend, config.environment)
        finally:
            await models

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
        if id(config) not in self._models:  # the instance keeps `config` alive, so its id stays its own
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

    async def control(self, unit: Unit, grade_untouched: Callable[[], Awaitable[str | None]]) -> str | None:
        """What is wrong with the untouched task, if anything. Found once per task, however many ask."""
        key = (unit.profile.digest, unit.task.digest())
        if key not in self._controls:
            self._controls[key] = asyncio.ensure_future(grade_untouched())
        control = self._controls[key]
        try:
            return await asyncio.shield(control)
        except Exception:  # a control that could not run has settled nothing
            if self._controls.get(key) is control:
                del self._controls[key]
            raise

    async def close(self) -> None:
        await uninterrupted(self._close())

    async def _close(self) -> None:
        for control in self._controls.values():
            control.cancel()
        await asyncio.gather(*self._controls.values(), return_exceptions=True)
        await self.teardowns_ended()
        await asyncio.gather(*(model.close() for model in self._models.values()))


async def _clear_up(backend: type[Environment], config: EnvironmentConfig) -> None:
    """Neither a leftover that stays nor a small disk is sure to fail the run, so both only warn."""
    try:
        leftovers, free = await asyncio.gather(backend.leftovers(config), backend.free_disk(config))
        if free is not None and free < LOW_DISK:
            log.warning("Only %.1f GiB are free for sandboxes", free / (1 << 30))
        if leftovers:
            await backend.remove_leftovers(config, leftovers)
            log.warning("Removed %d sandboxes that dead runs had left", len(leftovers))
    except InfraError as error:
        log.warning("Sandboxes that dead runs left could not be removed: %s", error)


def _call_limit() -> int:
    text = os.environ.get(CALL_LIMIT_VARIABLE) or "0"
    if not text.isdecimal():
        raise InputError(f"${CALL_LIMIT_VARIABLE} must be a whole number, not {text!r}")
    return int(text)
