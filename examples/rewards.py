"""Rewards of your own: one that reads the conversation, one the sandbox, and one that compares a group."""

import mimoagent
from mimoagent.testing import Call, ScriptedModel

ROW = {"instance_id": "hello", "problem_statement": "Create hello.txt.", "test_command": "test -f hello.txt"}


def brevity(rollout: mimoagent.Rollout, words: int = 50) -> float:
    return float(len(rollout.response.split()) <= words)


async def tidiness(rollout: mimoagent.Rollout) -> mimoagent.Grade:
    litter = await rollout.environment.execute("find . -name '*.bak'")
    return mimoagent.Grade(float(not litter.output), litter.output)


@mimoagent.group_reward
def fewest_steps(rollouts: list[mimoagent.Rollout]) -> list[float]:
    fewest = min(rollout.steps for rollout in rollouts)
    return [float(rollout.steps == fewest) for rollout in rollouts]


if __name__ == "__main__":
    rewards = [
        {"function": "task"},
        {"function": brevity, "weight": 0.25, "config": {"words": 20}},
        {"function": tidiness, "weight": 0},
        {"function": fewest_steps, "weight": 0.5},
    ]
    with ScriptedModel([Call("bash", {"command": "touch hello.txt hello.bak"})]) as model:
        config = {"environment": {"environment_class": "local"}, "model": model.config(), "rewards": rewards}
        result = mimoagent.run_rollouts(config, [ROW], num_rollouts=2)[0]
    print(result.reward, sorted(result.reward_parts.items()))
