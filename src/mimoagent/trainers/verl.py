"""verl: `AgentLoop` is the `_target_` of an entry in the file at `agent_loop_config_path`."""

from typing import Any

from mimoagent.errors import InputError
from mimoagent.models.tokens import EngineReply, EngineRequest
from mimoagent.trainers.rollouts import Rollouts, id_in, shared

__all__ = ["AgentLoop"]

_STEPS = ("min_global_steps", "max_global_steps")


class AgentLoop:
    """verl builds one for each rollout, and those of a worker share a pool."""

    def __init__(
        self,
        agent_config: str,
        tasks: str | list[str],
        pool_options: dict[str, Any] | None = None,
        *,
        trainer_config: Any,
        server_manager: Any,
        tokenizer: Any,
        **_: Any,
    ) -> None:
        from omegaconf import OmegaConf

        entry = OmegaConf.create([agent_config, tasks, pool_options or {}])
        self._entry = OmegaConf.to_container(entry, resolve=True)
        self._limits = trainer_config.config.actor_rollout_ref.rollout
        self._server, self._tokenizer = server_manager, tokenizer

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> list[Any]:
        """An output for each sequence. A failed rollout gives none, and the rest of its group trains."""
        from verl.experimental.agent_loop.agent_loop import AgentLoopOutput

        if "session_id" not in row:
            raise InputError(
                "mimoagent needs verl's default trainer (trainer.use_v1=true): the others take exactly one "
                "sequence for each rollout, so a failed rollout would be trained on as a 0"
            )
        rollouts = await shared(repr(self._entry), self._make_rollouts)
        [outcome] = await rollouts.run(
            id_in(row["raw_prompt"]),
            {key: value for key, value in sampling_params.items() if key != "logprobs"},
            engine=self._engine,
            max_tokens=self._limits.response_length,
            max_sequence_length=self._limits.prompt_length + self._limits.response_length,
            metadata={"step": int(row["global_steps"])},
        )
        result = outcome.result
        return [
            AgentLoopOutput(
                prompt_ids=sequence.prompt,
                response_ids=sequence.response,
                response_mask=sequence.mask,
                response_logprobs=sequence.logprobs,
                reward_score=result.reward,
                num_turns=2 * result.steps,  # verl counts the turns of both sides.
                metrics={},
                extra_fields={
                    **dict(zip(_STEPS, sequence.versions, strict=True)),
                    "reward_extra_info": dict(result.reward_parts),
                },
            )
            for sequence in outcome.sequences
        ]

    def _make_rollouts(self) -> Rollouts:
        config, tasks, options = self._entry
        return Rollouts(config, tasks, {"tokenizer": self._tokenizer}, **options)

    async def _engine(self, request: EngineRequest) -> EngineReply:
        limits = {"max_tokens": request.max_tokens, "stop_token_ids": list(request.stop_ids)}
        output = await self._server.generate(
            request_id=request.key,
            prompt_ids=list(request.prompt),
            sampling_params={**request.sampling, **limits, "logprobs": True},
        )
        return EngineReply(
            output.token_ids,
            output.log_probs or (),
            "abort" if output.stop_reason in ("abort", "aborted") else None,
            [step for name in _STEPS if (step := output.extra_fields.get(name)) is not None],
        )
