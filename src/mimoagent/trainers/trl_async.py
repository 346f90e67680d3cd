"""TRL's `AsyncGRPOTrainer`: a subclass of `RolloutLoop` is its `loop_cls`."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar

from trl.trainer.async_grpo_trainer import AsyncRolloutLoop, Rollout

from mimoagent.errors import InputError
from mimoagent.models.tokens import EngineReply, EngineRequest
from mimoagent.runner.sources import ConfigSource, TaskSource
from mimoagent.trainers.calls import Calls
from mimoagent.trainers.rollouts import Prompt, Rollouts, id_in, reply_length

__all__ = ["RolloutLoop"]


class RolloutLoop(AsyncRolloutLoop):  # type: ignore[misc]
    """Set these three in a subclass at module level, because TRL builds it in another process."""

    agent_config: ClassVar[ConfigSource]
    tasks: ClassVar[TaskSource]
    pool_options: ClassVar[Mapping[str, Any]] = {}

    async def setup(self) -> None:
        if self.reward_funcs or self.tools or self.environment_factories:
            raise InputError(
                "give the trainer no reward_funcs, tools or environment_factory: the config has the agent's "
                "tools and rewards, and TRL would score a failed rollout by any others"
            )
        options = {"workers": self.config.max_concurrent_rollouts, **self.pool_options}
        rollouts = Rollouts(self.agent_config, self.tasks, {"tokenizer": self.tokenizer}, **options)
        self._rollouts = await rollouts.open()

    async def close(self) -> None:
        await self._rollouts.close()

    async def generate_one(self, prompt: Prompt, tools: Sequence[Any], group_id: int = 0) -> Any:
        calls = Calls[Any]()

        async def engine(request: EngineRequest) -> EngineReply:
            version = self.model_version
            turn = await self.generate_one_turn(list(request.prompt))
            turn = _cut(turn, reply_length(turn.output_ids, request))
            calls.add(request.prompt, turn.output_ids, turn)
            versions = (version, self.model_version)
            return EngineReply(turn.output_ids, turn.output_log_probs, policy_versions=versions)

        [outcome] = await self._rollouts.run(
            id_in(prompt),
            {"temperature": self.config.temperature, "top_p": self.config.top_p},
            engine=engine,
            max_tokens=self.config.max_completion_length,
            metadata={"group": group_id},
        )
        if not (turns := list(calls.take(outcome))):
            return Rollout([], [], [], reward=None)
        replies = [{"role": "assistant", "content": self.tokenizer.decode(turn.output_ids)} for turn in turns]
        sampled = [token for turn in turns for token in turn.output_ids]
        return Rollout(replies, sampled, turns, reward=outcome.result.reward)


def _cut(turn: Any, length: int) -> Any:
    """Each `output_` field has one entry for each sampled token."""
    names = [field.name for field in fields(turn) if field.name.startswith("output_")]
    return replace(turn, **{name: value[:length] for name in names if (value := getattr(turn, name))})
