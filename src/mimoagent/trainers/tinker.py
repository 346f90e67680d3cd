"""Tinker: `DatasetBuilder` is the `dataset_builder` of the cookbook's RL training."""

import math
import random
import uuid
from dataclasses import dataclass
from typing import Any

import chz
import tinker
from tinker_cookbook.exceptions import AllTrajectoriesFailedError
from tinker_cookbook.rl import types

from mimoagent.models.tokens import EngineReply, EngineRequest
from mimoagent.runner.options import require_at_least
from mimoagent.runner.sources import as_tasks
from mimoagent.trainers.calls import Calls
from mimoagent.trainers.rollouts import Rollouts, shared

__all__ = ["DatasetBuilder"]


@chz.chz
class DatasetBuilder(types.RLDatasetBuilder):  # type: ignore[misc]
    agent_config: Any
    tasks: Any
    tokenizer: Any
    """A name on the hub, which is usually the model's, or a folder."""
    group_size: int
    groups_per_batch: int
    epochs: int = 1
    seed: int = 0
    test_tasks: Any = None
    pool_options: dict[str, Any] = chz.field(default_factory=dict)

    async def __call__(self) -> tuple[Any, Any]:
        require_at_least(
            1, group_size=self.group_size, groups_per_batch=self.groups_per_batch, epochs=self.epochs
        )
        loops, order = self._loops(self.tasks, self.group_size), random.Random(self.seed)
        shuffled = [loop for _ in range(self.epochs) for loop in order.sample(loops, len(loops))]
        test = _Dataset(self._loops(self.test_tasks, 1), self.groups_per_batch) if self.test_tasks else None
        return _Dataset(shuffled, self.groups_per_batch), test

    def _loops(self, tasks: Any, size: int) -> list["_Loop"]:
        key = uuid.uuid4().hex
        return [_Loop(self, key, tasks, task.id, size) for task in as_tasks(tasks)]


@dataclass
class _Loop(types.RolloutLoop):  # type: ignore[misc]
    """One group. The cookbook may pickle it, so it holds only the key of its pool."""

    builder: DatasetBuilder
    pool_key: str
    tasks: Any
    instance_id: str
    size: int

    async def run(self, policy: Any) -> Any:
        calls = Calls[Any]()

        async def engine(request: EngineRequest) -> EngineReply:
            prompt = tinker.ModelInput.from_ints(list(request.prompt))
            action = await policy(prompt, list(request.stop_ids), max_tokens=request.max_tokens)
            calls.add(request.prompt, action.tokens, types.Transition(prompt, action, 0.0, False))
            return EngineReply(action.tokens, action.logprobs)

        rollouts = await shared(self.pool_key, self._make_rollouts)
        outcomes = await rollouts.run(
            self.instance_id,
            {"temperature": getattr(policy, "temperature", None)},
            engine=engine,
            count=self.size,
            is_whole_group=True,
            max_sequence_length=getattr(policy, "context_window", None),
        )
        group = types.TrajectoryGroup([], [], [], [])
        for outcome in outcomes:
            if transitions := list(calls.take(outcome)):
                transitions[-1].episode_done = True
                group.trajectories_G.append(types.Trajectory(transitions, tinker.ModelInput.empty()))
                group.final_rewards_G.append(outcome.result.reward)
                group.metrics_G.append(dict(outcome.result.reward_parts))
            else:
                group.rollout_errors.append(
                    types.RolloutError(outcome.result.exit_status, outcome.why_left_out)
                )
        if not group.trajectories_G:
            raise AllTrajectoriesFailedError(f"{self.instance_id}: {outcomes[0].why_left_out}")
        return group

    def _make_rollouts(self) -> Rollouts:
        builder = self.builder
        options = {"workers": builder.group_size * builder.groups_per_batch, **builder.pool_options}
        return Rollouts(builder.agent_config, self.tasks, {"tokenizer": builder.tokenizer}, **options)


@dataclass
class _Dataset(types.RLDataset):  # type: ignore[misc]
    loops: list[_Loop]
    batch_size: int

    def get_batch(self, index: int) -> list[_Loop]:
        return self.loops[index * self.batch_size : (index + 1) * self.batch_size]

    def __len__(self) -> int:
        return math.ceil(len(self.loops) / self.batch_size)
