"""What the driver and an actor tell each other. Nothing in it points into the other's file system."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from mimoagent import registry
from mimoagent.config.block import parse_block
from mimoagent.datasets.task import Task
from mimoagent.errors import (
    InfraError,
    InputError,
    MimoagentError,
    ModelQueryError,
    RewardError,
    RolloutError,
)
from mimoagent.rollout.config import Config, models_in, passed_variables
from mimoagent.rollout.resources import CALL_LIMIT_VARIABLE
from mimoagent.rollout.unit import Profile, Replay
from mimoagent.runner.options import RunOptions
from mimoagent.store.result import Result


@dataclass(frozen=True, slots=True)
class Plan:
    """All that an actor needs to know of the run."""

    profiles: list[tuple[str, dict[str, Any], Replay | None, bool]] = field(repr=False)
    """With each config as data, since its classes are made at run time."""
    options: RunOptions
    variables: dict[str, str] = field(repr=False)
    plugins: list[tuple[registry.Kind, type[Any]]]
    log_level: int

    @classmethod
    def of(cls, profiles: Sequence[Profile], options: RunOptions) -> Self:
        return cls(
            [(p.label, p.config.model_dump(exclude_unset=True), p.replay, p.skip_reward) for p in profiles],
            dataclasses.replace(options, on_progress=None),
            {name: os.environ[name] for p in profiles for name in _variables(p.config) if name in os.environ},
            registry.not_importable(),
            logging.getLogger("mimoagent").getEffectiveLevel(),
        )

    def adopt(self, earlier_run: Path) -> list[Profile]:
        """Makes this process like the driver's. Saved patches will be put under `earlier_run`."""
        os.environ.update(self.variables)
        logging.getLogger("mimoagent").setLevel(self.log_level)
        for kind, plugin in self.plugins:
            registry.name_of(kind, plugin)
        return [
            Profile(
                label,
                parse_block(Config, config, label),
                dataclasses.replace(replay, run=earlier_run) if replay and replay.run else replay,
                skip_reward,
            )
            for label, config, replay, skip_reward in self.profiles
        ]


@dataclass(frozen=True, slots=True)
class Job:
    """A unit, with the files that it reads."""

    task: Task
    profile: int
    rollout: int
    suffix: str
    task_folder: bytes | None = field(repr=False)
    saved_patch: str | None = field(repr=False)


@dataclass(frozen=True, slots=True)
class Failure:
    """An error that stops the run. Ray would wrap one that was raised, and show its unmasked causes."""

    kind: type[MimoagentError]
    message: str
    cause: str

    @classmethod
    def of(cls, error: Exception, message: str) -> Self:
        kinds = (kind for kind in (InputError, ModelQueryError, RewardError) if isinstance(error, kind))
        return cls(next(kinds, InfraError), message, getattr(error, "cause", "actor_failed"))

    def error(self, where: str) -> MimoagentError:
        if issubclass(self.kind, RolloutError):
            return self.kind(f"{where}: {self.message}", cause=self.cause, fatal=True)
        return self.kind(f"{where}: {self.message}")


@dataclass(frozen=True, slots=True)
class Finished:
    result: Result
    files: bytes | None = field(repr=False)
    failure: Failure | None


@dataclass(frozen=True, slots=True)
class Report:
    tokens: int
    calls: int
    logs: list[tuple[str, int, str]]
    """The logger, level and text of each record since the last report."""


def _variables(config: Config) -> list[str]:
    """Those that say what a rollout is. How its backend is reached is each node's own business."""
    prefixes = tuple(f"{p}_" for model in models_in(config) if (p := getattr(model, "variable_prefix", "")))
    of_models = [name for name in os.environ if name.startswith(prefixes)]
    return [*of_models, *passed_variables(config), "MIMOAGENT_MODEL_NAME", CALL_LIMIT_VARIABLE]
