"""slime: `generate` is its custom generate function, and `advantages` its reward post-processor."""

import asyncio
import copy
import math
from collections import defaultdict
from statistics import mean, stdev
from typing import Any

from pydantic import Field

from mimoagent.config.block import Block, parse_block
from mimoagent.errors import InputError
from mimoagent.trainers.rollouts import Outcome, Rollouts, Sampled, shared

__all__ = ["advantages", "generate"]

_ABORT_INTERVAL = 0.1
_SAMPLING = {"temperature": "temperature", "top_p": "top_p", "top_k": "top_k", "sampling_seed": "seed"}
_NOTHING = Sampled([0], [0], [0], [0.0], [])


class _Entry(Block):
    agent_config: str
    tasks: str | list[str]
    pool_options: dict[str, Any] = Field(default_factory=dict)


async def generate(args: Any, sample: Any, sampling_params: dict[str, Any], evaluation: bool = False) -> Any:
    """A sample for each sequence. slime's groups must keep their size, so a failure gives a masked one."""
    from slime.rollout.sglang_rollout import GenerateState

    _check(args, sampling_params, evaluation=evaluation)
    rollouts = await shared(repr(args.mimoagent), lambda: _make_rollouts(args))
    running = asyncio.create_task(
        rollouts.run(
            str(sample.metadata.get("instance_id")),
            {ours: sampling_params.get(theirs) for theirs, ours in _SAMPLING.items()},
            max_tokens=sampling_params["max_new_tokens"],
            max_sequence_length=args.eval_max_context_len if evaluation else args.rollout_max_context_len,
        )
    )
    try:
        # With a full batch, slime sets this flag and waits for every rollout.
        while not running.done() and not GenerateState(args).aborted:
            await asyncio.wait([running], timeout=_ABORT_INTERVAL)
    finally:
        running.cancel()
        await asyncio.wait([running])
    if running.cancelled():
        sample.status = sample.Status.ABORTED
        return sample
    [outcome] = running.result()
    samples = [_filled(sample, sequence, outcome) for sequence in outcome.sequences or [_NOTHING]]
    if not evaluation:
        return samples
    # An evaluation averages over samples, and passes by the post-processor that leaves failures out.
    samples[-1].reward = outcome.result.reward if outcome.sequences else math.nan
    return samples[-1]


def advantages(args: Any, samples: list[Any]) -> tuple[list[float], list[float]]:
    """The rewards for slime's log, and those to train on. A rollout counts once, and a failed one never."""
    groups = defaultdict[int, dict[int, float]](dict)
    for sample in samples:
        if not sample.remove_sample:
            groups[sample.group_index][sample.index] = sample.reward
    graded = {index: reward for group in groups.values() for index, reward in group.items()}
    trained = {index: value for group in groups.values() for index, value in _normalized(args, group).items()}
    # In a failure's place, the mean of the others leaves the logged mean as it is.
    neutral = mean(graded.values()) if graded else math.nan
    logged = [graded.get(sample.index, neutral) for sample in samples]
    return logged, [trained.get(sample.index, 0.0) for sample in samples]


def _normalized(args: Any, rewards: dict[int, float]) -> dict[int, float]:
    if not args.rewards_normalization or args.advantage_estimator in ("ppo", "reinforce_plus_plus"):
        return rewards
    is_scaled = args.grpo_std_normalization and args.advantage_estimator != "reinforce_plus_plus_baseline"
    centre = mean(rewards.values())
    scale = stdev(rewards.values()) + 1e-6 if is_scaled and len(rewards) > 1 else 1
    return {index: (reward - centre) / scale for index, reward in rewards.items()}


def _check(args: Any, sampling: dict[str, Any], *, evaluation: bool) -> None:
    problems = {
        "the file at --custom-config-path needs a `mimoagent` block": not getattr(args, "mimoagent", None),
        f"set --custom-reward-post-process-path {__name__}.advantages, or a failure would count as a 0": (
            not args.custom_reward_post_process_path
        ),
        "--partial-rollout cannot go on with an agent whose sandbox is gone": args.partial_rollout,
        "--rollout-top-p must be 1: below that, slime needs masks that are not recorded": (
            not evaluation and sampling.get("top_p", 1) < 1
        ),
        "leave --rollout-stop and --rollout-stop-token-ids unset: the chat template ends a turn": (
            sampling.get("stop") or sampling.get("stop_token_ids")
        ),
    }
    for message, is_present in problems.items():
        if is_present:
            raise InputError(message)


def _make_rollouts(args: Any) -> Rollouts:
    entry = parse_block(_Entry, args.mimoagent, "mimoagent")
    address = f"http://{args.sglang_router_ip}:{args.sglang_router_port}"
    model = {"tokenizer": args.hf_checkpoint, "engine": "sglang", "base_url": address}
    return Rollouts(entry.agent_config, entry.tasks, model, **entry.pool_options)


def _filled(given: Any, sequence: Sampled, outcome: Outcome) -> Any:
    sample = copy.deepcopy(given)
    sample.tokens, sample.response_length = sequence.prompt + sequence.response, len(sequence.response)
    sample.loss_mask, sample.rollout_log_probs = list(sequence.mask), list(sequence.logprobs)
    sample.rollout_id, sample.status = given.index, given.Status.COMPLETED
    # Without a number here, slime would ask a reward model of its own.
    sample.reward = outcome.result.reward if outcome.sequences else 0.0
    sample.remove_sample = not outcome.sequences
    return sample
