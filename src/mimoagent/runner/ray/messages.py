"""What the driver and an actor tell each other. Nothing in it points into the other's file system."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from mimoagent.config.block import parse_block
from mimoagent.datasets.task import Task
from mimoagent.errors import MimoagentError
from mimoagent.rollout.config import Config, as_data, models_in, passed_variables
from mimoagent.rollout.outcome import Failure
from mimoagent.rollout.resources import CALL_LIMIT_VARIABLE
from mimoagent.rollout.spending import Spent
from mimoagent.rollout.unit import Profile, Replay
from mimoagent.runner.options import RunOptions
from mimoagent.runner.scheduler import Finished


@dataclass(frozen=True, slots=True)
class Plan:
    """All that an actor needs to know of the run."""

    profiles: list[tuple[str, dict[str, Any], Replay | None, bool]] = field(repr=False)
    """With each config as data, since its classes are made at run time."""
    options: RunOptions
    variables: dict[str, str] = field(repr=False)
    log_level: int

    @classmethod
    def of(cls, profiles: Sequence[Profile], options: RunOptions) -> Self:
        return cls(
            [(p.label, as_data(p.config), p.replay, p.skip_reward) for p in profiles],
            dataclasses.replace(options, on_progress=None),
            {name: os.environ[name] for p in profiles for name in _variables(p.config) if name in os.environ},
            logging.getLogger("mimoagent").getEffectiveLevel(),
        )

    def adopt(self) -> list[Profile]:
        """Makes this process like the driver's."""
        os.environ.update(self.variables)
        logging.getLogger("mimoagent").setLevel(self.log_level)
        return [
            Profile(label, parse_block(Config, config, label), replay, skip)
            for label, config, replay, skip in self.profiles
        ]


@dataclass(frozen=True, slots=True)
class Job:
    """Rollouts of one task, with all that they read."""

    task: Task
    task_folder: bytes | None = field(repr=False)
    units: list[tuple[int, dict[str, Any]]] = field(repr=False)
    """The number of each one's profile, and its other fields."""
    is_for_pool: bool
    deadline: float | None


@dataclass(frozen=True, slots=True)
class Answer:
    """What became of a job."""

    rollouts: list[Finished]
    files: list[bytes | None] = field(repr=False)
    """Those of each rollout, if the run is saved."""
    oldest_version: int | None = None
    cut_because: str | None = None
    spent: Spent = field(default_factory=Spent)
    """The actor's total. A budget cannot wait for its next report, since the actor has room now."""


def stopping(failure: Failure, where: str) -> MimoagentError:
    """An actor returns what stops the run. Ray would wrap an error that was raised, and show its causes."""
    return dataclasses.replace(failure, message=f"{where}: {failure.message}", fatal=True).error()


@dataclass(frozen=True, slots=True)
class Report:
    spent: Spent
    calls: int
    logs: list[tuple[str, int, str]]
    """The logger, level and text of each record since the last report."""
    stages: dict[str, int] = field(default_factory=dict)
    unfinished: dict[str, int] = field(default_factory=dict)
    """The rollouts of each of a pool's requests, by its id."""
    fetching: list[str] = field(default_factory=list)


def _variables(config: Config) -> list[str]:
    """Those that say what a rollout is. How its backend is reached is each node's own business."""
    prefixes = tuple(f"{p}_" for model in models_in(config) if (p := getattr(model, "variable_prefix", "")))
    of_models = [name for name in os.environ if name.startswith(prefixes)]
    return [*of_models, *passed_variables(config), "MIMOAGENT_MODEL_NAME", CALL_LIMIT_VARIABLE]
