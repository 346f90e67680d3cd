"""What the adapters share: a pool whose policy is the trainer's, and tasks that a prompt names by id."""

import asyncio
import functools
import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from mimoagent import clock
from mimoagent.errors import InputError
from mimoagent.models.tokens import Engine, EngineReply, EngineRequest, TokenConfig
from mimoagent.runner.pool import RolloutPool
from mimoagent.runner.sources import ConfigSource, TaskSource, as_tasks, load_configs
from mimoagent.store.result import Result

log = logging.getLogger(__name__)
_WORKERS = 32
Prompt = str | Sequence[Mapping[str, Any]]


def prompt_rows(tasks: TaskSource) -> list[dict[str, Any]]:
    return [
        {
            "prompt": [{"role": "user", "content": task.id}],
            "data_source": task.dataset or "mimoagent",
            "metadata": {"instance_id": task.id},
            "extra_info": {"index": index},
        }
        for index, task in enumerate(as_tasks(tasks))
    ]


def id_in(prompt: Prompt) -> str:
    return prompt if isinstance(prompt, str) else str(prompt[-1]["content"])


@dataclass(frozen=True, slots=True)
class Sampled:
    """A sequence, split where the policy's first reply starts."""

    prompt: list[int]
    response: list[int]
    mask: list[int]
    logprobs: list[float]
    versions: list[int]

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Self:
        ids, mask, start = row["input_ids"], row["loss_mask"], row["loss_mask"].index(1)
        return cls(ids[:start], ids[start:], mask[start:], row["logprobs"][start:], row["policy_versions"])


@dataclass(frozen=True, slots=True)
class Outcome:
    result: Result
    sequences: list[Sampled]
    """Empty if the rollout is to be left out. Otherwise `result.reward` is a number."""
    why_left_out: str | None


class Rollouts:
    """Use it on one event loop. Rollouts run on that loop, because the trainer's engine belongs to it."""

    def __init__(self, config: ConfigSource, tasks: TaskSource, model: dict[str, Any], **options: Any):
        """`model` holds what the trainer knows, such as its tokenizer. `options` are the pool's."""
        overrides = {"model": {"protocol": "tokens", "engine": None, "base_url": None, **model}}
        [loaded] = load_configs([config], overrides, agent=True).values()
        assert isinstance(loaded.model, TokenConfig)
        defaults = [("temperature", 1), ("top_p", 1)]
        if own := [key for key, value in loaded.model.sampling().items() if (key, value) not in defaults]:
            raise InputError(f"model.model_kwargs sets {own[0]}, but the trainer decides how to sample")
        self._model = loaded.model
        self._has_group_reward = any(
            not entry.is_task and getattr(entry.implementation, "is_group_reward", False)
            for entry in loaded.rewards
        )
        self._tasks = {task.id: task for task in as_tasks(tasks)}
        self.pool = RolloutPool(loaded, own_thread=False, **{"workers": _WORKERS, **options})

    async def open(self) -> Self:
        await self.pool.__aenter__()
        return self

    async def close(self) -> None:
        await self.pool.__aexit__()

    async def run(
        self,
        instance_id: str,
        sampling: Mapping[str, Any],
        *,
        engine: Engine | None = None,
        count: int = 1,
        is_whole_group: bool = False,
        max_tokens: int | None = None,
        max_sequence_length: int | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> list[Outcome]:
        """`count` rollouts of a task. The trainer's limits apply where they are below the config's."""
        if instance_id not in self._tasks:
            raise InputError(
                f"no task has the id {instance_id[:80]!r}. Make the trainer's dataset with "
                "mimoagent.trainers.prompts, from tasks that the adapter is given too"
            )
        if self._has_group_reward and not is_whole_group:
            raise InputError("a group reward needs the whole group, but this trainer asks for it in parts")
        given = {
            "engine": engine and functools.partial(_off_the_clock, engine),
            "max_tokens": _least(max_tokens, self._model.max_tokens()),
            "max_sequence_length": _least(max_sequence_length, self._model.max_sequence_length),
        }
        group = await self.pool.run(
            self._tasks[instance_id],
            num_rollouts=count,
            sampling={key: value for key, value in {**sampling, **given}.items() if value is not None},
            metadata=metadata,
        )
        outcomes = []
        for result in group.results:
            rows = [row for row in group.sequences if row["rollout"] == result.rollout]
            why = None if rows else result.error or group.left_out[result.rollout]
            if why:
                log.warning("A rollout of %s is left out of training: %s", instance_id, why)
            outcomes.append(Outcome(result, list(map(Sampled.of, rows)), why))
        return outcomes


_SHARED = dict[Hashable, asyncio.Task[Rollouts]]()


async def shared(key: Hashable, make: Callable[[], Rollouts]) -> Rollouts:
    """One pool for all rollouts of `key`, for a trainer that has no place to keep it.

    Such a trainer does not say when it ends either, so the sandboxes end with its process.
    """

    async def opened() -> Rollouts:
        return await (await asyncio.to_thread(make)).open()

    key = asyncio.get_running_loop(), key
    if key not in _SHARED:
        _SHARED[key] = asyncio.create_task(opened())
    return await asyncio.shield(_SHARED[key])


async def _off_the_clock(engine: Engine, request: EngineRequest) -> EngineReply:
    """A trainer holds calls while it batches or loads weights, which must not use up the agent's time."""
    started = clock.now()
    reply = await engine(request)
    return replace(reply, waited=clock.now() - started)


def _least(*limits: int | None) -> int | None:
    return min(filter(None, limits), default=None)


def reply_length(ids: Sequence[int], request: EngineRequest) -> int:
    """How much of `ids` counts, for an engine that cannot be told the request's limit and stop ids."""
    allowed = ids[: request.max_tokens]
    return next((at + 1 for at, token in enumerate(allowed) if token in request.stop_ids), len(allowed))
