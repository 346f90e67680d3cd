"""A unit is one rollout that a run has to make: a task, its number in the group, and the config."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from mimoagent.datasets.task import Task
from mimoagent.rollout.config import Config, behaviour, digest, masked
from mimoagent.store.layout import directory_name


@dataclass(frozen=True)
class Replay:
    """Stands in for the agent: the task's reference, nothing at all, or the patches of an earlier run."""

    kind: Literal["reference", "untouched", "saved"]
    model_name: str
    run: Path | None = None


@dataclass(frozen=True, eq=False)
class Profile:
    """A config, and how the run uses it."""

    label: str
    config: Config
    replay: Replay | None = None
    skip_reward: bool = False

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that can change a result, but for the task."""
        settings = behaviour(self.config)
        if self.replay:
            settings["--recalc-input"] = self.replay.run.name if self.replay.run else self.replay.kind
        if self.skip_reward:
            settings["--skip-reward"] = True
        return settings

    @cached_property
    def digest(self) -> str:
        return digest(self.settings)

    def described(self) -> dict[str, Any]:
        """Its entry in a run's manifest."""
        return {"label": self.label, "config": masked(self.config), "settings": self.settings}

    @property
    def model_name(self) -> str | None:
        if self.replay:
            return self.replay.model_name
        return self.config.model.model_name if self.config.model else None


@dataclass(frozen=True, slots=True)
class Unit:
    task: Task
    profile: Profile
    rollout: int = 0
    suffix: str = ""
    """Tells the units of one task apart: `/rollout_3`, or empty when there is just one."""
    sampling: Mapping[str, Any] | None = None
    """Settings of the policy's requests that beat the config's."""

    @property
    def id(self) -> str:
        return self.task.id + self.suffix

    @property
    def directory(self) -> str:
        return directory_name(self.task.id) + self.suffix


def plan_units(
    tasks: Sequence[Task], profiles: Sequence[Profile], num_rollouts: int, seed: int
) -> list[Unit]:
    """A group's units stay together, so that groups finish early and share the engine's prefix cache."""
    suffixes = [f"/rollout_{k}" for k in range(num_rollouts)] if num_rollouts > 1 else [""]
    return [
        Unit(task, _choose(profiles, task.id + suffix, seed), rollout, suffix)
        for task in tasks
        for rollout, suffix in enumerate(suffixes)
    ]


def label_configs(paths: Sequence[str | Path]) -> list[str]:
    """Labels each file by its stem; a repeated stem gets `#2`, `#3`, ..."""
    stems = [Path(path).stem for path in paths]
    numbers = [stems[:index].count(stem) + 1 for index, stem in enumerate(stems)]
    return [f"{stem}#{number}" if number > 1 else stem for stem, number in zip(stems, numbers, strict=True)]


def _choose(profiles: Sequence[Profile], unit_id: str, seed: int) -> Profile:
    if len(profiles) == 1:
        return profiles[0]
    drawn = hashlib.sha256(f"{seed}:{unit_id}".encode()).digest()[:8]
    return profiles[int.from_bytes(drawn, "big") % len(profiles)]
