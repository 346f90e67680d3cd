"""TRL's `GRPOTrainer`: `RolloutFunction` is its `rollout_func`, and `reward` its only reward function.

Rollouts run on another thread. The trainer's thread samples their replies in batches, as only it may use
the model.
"""

import asyncio
import itertools
import logging
import threading
import time
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

from mimoagent.errors import InputError
from mimoagent.models.tokens import EngineReply, EngineRequest
from mimoagent.runner.sources import ConfigSource, TaskSource
from mimoagent.trainers.rollouts import Outcome, Prompt, Rollouts, Sampled, id_in
from mimoagent.trainers.trl_sampling import serve, tokenizer_of

__all__ = ["RolloutFunction", "reward"]

log = logging.getLogger(__name__)
T = TypeVar("T")
_Call = tuple[EngineRequest, Future[EngineReply]]
_POLL_INTERVAL = 0.02


def reward(mimoagent_reward: list[float | None], **_: Any) -> list[float | None]:
    """Hands the grader's rewards back. TRL leaves a None out of its group's mean."""
    return mimoagent_reward


class RolloutFunction:
    """Use it in `with`, which removes the sandboxes however training ends."""

    def __init__(self, config: ConfigSource, tasks: TaskSource, *, batch_wait: float = 5, **options: Any):
        """A batch waits at most `batch_wait` seconds for agents that are busy. `options` are the pool's."""
        self._config, self._tasks, self._batch_wait, self._options = config, tasks, batch_wait, options
        self._calls = SimpleQueue[_Call]()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._rollouts: Rollouts | None = None

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="mimoagent", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        assert self._loop
        try:
            if self._rollouts:
                self._start(self._rollouts.close()).result()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            self._loop = self._rollouts = None

    def __call__(self, prompts: Sequence[Prompt], trainer: Any) -> dict[str, list[Any]]:
        if self._loop is None:
            raise InputError("a RolloutFunction works only inside its `with` block")
        if self._rollouts is None:
            _check(trainer)
            options = {"workers": len(prompts), **self._options}
            rollouts = Rollouts(self._config, self._tasks, {"tokenizer": tokenizer_of(trainer)}, **options)
            self._rollouts = self._start(rollouts.open()).result()
        running = self._start(self._run(self._rollouts, list(map(id_in, prompts)), trainer))
        try:
            serve(trainer, lambda: self._next_batch(running))
            return _as_batch(running.result(), tokenizer_of(trainer).eos_token_id)
        finally:
            running.cancel()

    def _start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        assert self._loop
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _run(self, rollouts: Rollouts, ids: list[str], trainer: Any) -> list[Outcome]:
        """TRL repeats each prompt, and wants one row for each repeat, in order."""
        is_training, step = trainer.model.training, trainer.state.global_step
        size = trainer.num_generations if is_training else trainer.num_generations_eval
        repeats = [(name, len(list(same))) for name, same in itertools.groupby(ids)]
        await rollouts.pool.resume(policy_version=step)
        groups = [
            rollouts.run(
                name,
                {"temperature": trainer.args.temperature},
                engine=self._engine,
                count=min(size, count - done),
                is_whole_group=count % size == 0,
                max_tokens=trainer.args.max_completion_length,
                metadata={"step": step, "split": "train" if is_training else "eval"},
            )
            for name, count in repeats
            for done in range(0, count, size)
        ]
        return [outcome for group in await asyncio.gather(*groups) for outcome in group]

    async def _engine(self, request: EngineRequest) -> EngineReply:
        reply = Future[EngineReply]()
        self._calls.put((request, reply))
        return await asyncio.wrap_future(reply)

    async def _agents_at_work(self) -> float:
        assert self._rollouts
        stats = self._rollouts.pool.stats()
        return stats["rollouts/set_up"] + stats["rollouts/act"]

    def _next_batch(self, running: Future[Any]) -> list[_Call]:
        """Waits until every agent has asked, or `batch_wait` is over. Empty once the rollouts have ended."""
        calls: list[_Call] = []
        first_asked = 0.0
        while not running.done():
            with suppress(Empty):
                calls.append(self._calls.get(timeout=_POLL_INTERVAL))
                first_asked = first_asked or time.monotonic()
                continue
            is_overdue = time.monotonic() - first_asked > self._batch_wait
            if calls and (is_overdue or len(calls) >= self._start(self._agents_at_work()).result()):
                if calls := [call for call in calls if call[1].set_running_or_notify_cancel()]:
                    return calls
                first_asked = 0.0
        return []


def _check(trainer: Any) -> None:
    if list(trainer.reward_funcs) != [reward]:
        raise InputError(
            "reward_funcs must be mimoagent.trainers.trl.reward alone, or TRL would score a failed rollout "
            "by the others. Put them in the config's `rewards`"
        )
    if trainer.tools:
        raise InputError("give tools to the agent, not to the trainer, which would train on their output")
    neutral = {"top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "generation_kwargs": {}}
    for name, value in neutral.items():
        if getattr(trainer.args, name) not in (None, value):
            raise InputError(f"leave {name} unset: TRL cannot correct for it in a rollout_func's samples")


def _as_batch(outcomes: Sequence[Outcome], any_id: int) -> dict[str, list[Any]]:
    """TRL takes exactly one sequence for each rollout, and fails on an empty one."""
    nothing = Sampled([any_id], [any_id], [0], [0.0], [])
    rows = [max(each.sequences, key=lambda row: sum(row.mask), default=nothing) for each in outcomes]
    if dropped := sum(len(outcome.sequences[1:]) for outcome in outcomes):
        log.warning("GRPOTrainer takes one sequence of a rollout, so %d shorter ones are left out.", dropped)
    return {
        "prompt_ids": [row.prompt for row in rows],
        "completion_ids": [row.response for row in rows],
        "env_mask": [row.mask for row in rows],
        "logprobs": [row.logprobs for row in rows],
        "mimoagent_reward": [outcome.result.reward if outcome.sequences else None for outcome in outcomes],
    }
