"""A unit is one rollout that a run has to make: a task, its number in the group, and the config."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec

from mimoagent import registry
from mimoagent.agents.base import Briefing
from mimoagent.config.files import find_config
from mimoagent.datasets.base import Dataset
from mimoagent.datasets.nothing import NoDataset
from mimoagent.datasets.task import Task
from mimoagent.environments.base import Environment
from mimoagent.errors import InputError
from mimoagent.grading.grade import Grade
from mimoagent.grading.rewards.built_in import AgainstReference
from mimoagent.grading.rewards.config import TASK, RewardEntry
from mimoagent.grading.rubric.config import Rubric, parse_rubric
from mimoagent.rollout.config import Config, backend_for, behaviour, digest, grading_config, masked
from mimoagent.rollout.earlier import Earlier
from mimoagent.store.layout import directory_name
from mimoagent.store.saved import SavedRollout


@dataclass(frozen=True)
class Replay:
    """Stands in for the agent: the reference, nothing, or an earlier run's patches or whole rollouts."""

    kind: Literal["reference", "untouched", "saved", "regrade"]
    model_name: str | None
    run: Path | None = None
    agent_blocks: Mapping[str, Any] = field(default_factory=dict)
    """For `regrade`: what the earlier run saved of the config that made its rollouts."""
    same_environment: bool = False
    """False if the earlier run is known to have had another `environment:` block."""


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
        if (replay := self.replay) and replay.kind == "regrade":
            settings["regrade"] = digest([replay.run and replay.run.name, replay.agent_blocks])
        elif replay:
            settings["--recalc-input"] = replay.run.name if replay.run else replay.kind
        if self.skip_reward:
            settings["--skip-reward"] = True
        return settings

    @cached_property
    def backend(self) -> type[Environment]:
        return backend_for(self.config)

    @cached_property
    def agent(self) -> Any:
        return registry.resolve("agent", self.config.agent.type)

    @cached_property
    def digest(self) -> str:
        return digest(self.settings)

    def described(self) -> dict[str, Any]:
        """Its entry in a run's manifest."""
        return {"label": self.label, "config": self.saved_config, "settings": self.settings}

    @cached_property
    def saved_config(self) -> dict[str, Any]:
        return {**masked(self.config), **(self.replay.agent_blocks if self.replay else {})}

    @property
    def has_trajectories(self) -> bool:
        return self.replay is None or self.replay.kind == "regrade"

    @property
    def has_judge(self) -> bool:
        return grading_config(self.config).judge_agent is not None

    @cached_property
    def group_rewards(self) -> list[RewardEntry]:
        return [] if self.skip_reward else [entry for entry in self.config.rewards if entry.is_for_groups]

    @cached_property
    def reference_fields(self) -> list[str]:
        """Those of a row that built-in rewards compare an answer with."""
        scorers = (entry.scorer for entry in self.config.rewards)
        return [scorer.field for scorer in scorers if isinstance(scorer, AgainstReference)]

    @cached_property
    def possible_reference_fields(self) -> set[str]:
        """With any text in the `config:` of the user's own reward functions, since it may name a field."""
        settings = [value for e in self.config.rewards if not e.scorer for value in e.config.values()]
        values = [each for value in settings for each in (value if isinstance(value, list) else [value])]
        return {*self.reference_fields, *(value for value in values if isinstance(value, str))}

    @cached_property
    def task_part(self) -> str:
        return next((entry.part for entry in self.config.rewards if entry.is_task), TASK)

    def reward(self, parts: Mapping[str, Grade]) -> float:
        return sum((e.weight * parts[e.part].reward for e in self.config.rewards if e.part in parts), 0.0)

    def passes(self, parts: Mapping[str, Grade]) -> bool:
        deciding = parts.get(self.task_part)
        return (deciding.reward if deciding else self.reward(parts)) >= grading_config(
            self.config
        ).pass_threshold

    @property
    def model_name(self) -> str | None:
        if self.replay:
            return self.replay.model_name
        return self.config.model.model_name if self.config.model else None


class Unit(msgspec.Struct, frozen=True):
    task: Task
    profile: Profile
    rollout: int = 0
    suffix: str = ""
    """Tells the units of one task apart: `/rollout_3`, or empty when there is just one."""
    sampling: Mapping[str, Any] | None = None
    """Settings of the policy's requests that beat the config's."""
    request: int | None = None
    """The number of the pool's request. A pool may make many groups of one task."""
    metadata: Mapping[str, Any] | None = None
    earlier: SavedRollout | Earlier | None = None
    """An earlier try at this rollout, whose work is graded if it can be brought back."""
    kept_parts: Collection[str] = ()
    """The names of those parts of `earlier` that still hold."""
    policy_version: int | None = None
    """For `regrade`: the version of the weights that sampled `earlier`."""

    @property
    def id(self) -> str:
        return self.task.row.instance_id + self.suffix

    @property
    def directory(self) -> str:
        return directory_name(self.task.id) + self.suffix

    def new_dataset(self) -> Dataset:
        config = self.profile.config
        kind = registry.resolve("dataset", self.task.dataset_type) if config.use_dataset_env else NoDataset
        dataset: Dataset = kind(self.task.row, grading_config(config))
        return dataset

    def own_sampling(self) -> Mapping[str, Any]:
        """With one seed for all, the rollouts of a group would be the same."""
        model, sampling = self.profile.config.model, self.sampling or {}
        return model.seeded(sampling, self.id) if model and self.suffix else sampling

    def briefing(self) -> Briefing:
        return self.task.row.briefing(self.profile.reference_fields)

    def rubric(self, dataset: Dataset) -> Rubric | None:
        """None if `reward_mode` leaves this task to its verifier. Raises `InputError` if it cannot be met."""
        mode = dataset.config.reward_mode
        if (
            not self.profile.config.use_dataset_env
            or mode == "programmatic"
            or not dataset.config.judge_agent
        ):
            return None
        rubric = parse_rubric(dataset.row.rubric)
        if mode != "auto" and rubric is None:
            raise InputError(f"environment.reward_mode is {mode}, but the row has no rubric.rubrics")
        if mode == "both" and not dataset.has_verifier:
            raise InputError("environment.reward_mode is both, but the task has no verifier")
        return rubric

    def rewards(self, dataset: Dataset) -> Sequence[RewardEntry]:
        """Empty if it is not graded. Raises `InputError` if only some of them could be computed."""
        entries = self.profile.config.rewards
        if self.profile.skip_reward:
            return []
        if self.rubric(dataset) or dataset.has_verifier or not any(entry.is_task for entry in entries):
            return entries
        if len(entries) > 1:
            raise InputError(
                f"`rewards` lists `{TASK}`, but the task has no tests and no rubric. Leave it out"
            )
        return []


def plan_units(
    tasks: Sequence[Task], profiles: Sequence[Profile], num_rollouts: int, seed: int
) -> list[Unit]:
    """A group's units stay together, so that groups finish early and share the engine's prefix cache."""
    suffixes = [f"/rollout_{k}" for k in range(num_rollouts)] if num_rollouts > 1 else [""]
    return [
        Unit(task, _choose(profiles, task, suffix, seed), rollout, suffix)
        for task in tasks
        for rollout, suffix in enumerate(suffixes)
    ]


def label_configs(paths: Sequence[str | Path | None]) -> list[str]:
    """Labels each file by its stem; a repeated stem gets `#2`, `#3`, ..."""
    stems = [find_config(path).stem if path else "config" for path in paths]
    numbers = [stems[:index].count(stem) + 1 for index, stem in enumerate(stems)]
    return [f"{stem}#{number}" if number > 1 else stem for stem, number in zip(stems, numbers, strict=True)]


def _choose(profiles: Sequence[Profile], task: Task, suffix: str, seed: int) -> Profile:
    if len(profiles) == 1:
        return profiles[0]
    drawn = hashlib.sha256(f"{seed}:{task.id}{suffix}".encode()).digest()[:8]
    return profiles[int.from_bytes(drawn, "big") % len(profiles)]
