"""Collects groups as a training loop does, and gives each sequence the field names of verl, TRL and slime.

The scripted model answers as vLLM does. For a real engine, put its address in the `model` block.
"""

import asyncio
import itertools
from typing import Any

import mimoagent
from mimoagent.testing import Call, ScriptedModel

Json = dict[str, Any]
TASKS = [
    {"instance_id": name, "problem_statement": "Create done.txt.", "test_command": "test -f done.txt"}
    for name in ("first", "second")
]


def split(row: Json) -> tuple[list[int], list[int], list[int], list[float]]:
    """Trainers take the prompt apart from all that follows it, tool results included."""
    start = row["loss_mask"].index(1)
    return (
        row["input_ids"][:start],
        row["input_ids"][start:],
        row["loss_mask"][start:],
        row["logprobs"][start:],
    )


def for_verl(row: Json) -> Json:
    """The arguments of the `AgentLoopOutput` that an `AgentLoopBase.run` returns."""
    prompt, response, mask, logprobs = split(row)
    return {
        "prompt_ids": prompt,
        "response_ids": response,
        "response_mask": mask,
        "response_logprobs": logprobs,
        "reward_score": row["reward"],
        "metrics": {},
    }


def for_trl(rows: list[Json]) -> Json:
    """What the `rollout_func` of `GRPOTrainer` returns. Other keys reach the reward functions."""
    prompts, completions, masks, logprobs = map(list, zip(*map(split, rows), strict=True))
    return {
        "prompt_ids": prompts,
        "completion_ids": completions,
        "env_mask": masks,
        "logprobs": logprobs,
        "reward": [row["reward"] for row in rows],
    }


def for_slime(row: Json, group: int, size: int) -> Json:
    """The fields of a `Sample`. The sequences of one rollout share `rollout_id`, so that it counts once."""
    _, response, mask, logprobs = split(row)
    return {
        "tokens": row["input_ids"],
        "response_length": len(response),
        "loss_mask": mask,
        "rollout_log_probs": logprobs,
        "reward": row["reward"],
        "group_index": group,
        "rollout_id": group * size + row["rollout"],
    }


async def main() -> None:
    commands = itertools.cycle(["touch done.txt", "touch oops.txt"])  # a policy that is right half the time
    with ScriptedModel(
        lambda request: "Done." if request.turn else Call("bash", {"command": next(commands)})
    ) as model:
        config = {"environment": {"environment_class": "local"}, "model": model.config(token_capture="vllm")}
        async with mimoagent.RolloutPool(config, workers=1) as pool:
            for task in TASKS:
                pool.submit(task, num_rollouts=2, sampling={"temperature": 1.0, "max_tokens": 4096})
            async for group in pool.groups():
                if not group.sequences:
                    print(group.instance_id, "has nothing to train on:", group.left_out)
                    continue
                verl = [for_verl(row) for row in group.sequences]
                trl = for_trl(group.sequences)
                slime = [for_slime(row, group.request, len(group.results)) for row in group.sequences]
                print(group.instance_id, "advantages:", group.advantages, "merged:", group.merges.merged)
                print("  verl", [sum(output["response_mask"]) for output in verl], "sampled tokens")
                print("  TRL", trl["reward"], "slime", [sample["rollout_id"] for sample in slime])


if __name__ == "__main__":
    asyncio.run(main())
