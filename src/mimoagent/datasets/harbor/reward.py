"""Reads a reward as Harbor does: `reward.json`, or without it `reward.txt`."""

import json
import math
from typing import Any

from mimoagent.environments.base import Environment
from mimoagent.errors import InconclusiveError
from mimoagent.grading.grade import Grade
from mimoagent.grading.verifier import read_result


async def read_grade(environment: Environment, output: str, extra: dict[str, Any]) -> Grade:
    """Raises `InconclusiveError` if the verifier gave no reward."""
    problem, cause = "the verifier wrote no reward file", "reward_file_missing"
    for name in ("reward.json", "reward.txt"):
        if (text := await read_result(environment, name)) is not None:
            try:
                rewards = parse_rewards(name, text)
                return Grade(main_reward(rewards), output, {**extra, "rewards": rewards})
            except ValueError as error:
                problem, cause = str(error), "reward_file_invalid"
                break
    raise InconclusiveError(problem, cause=cause, output=output, extra=extra)


def parse_rewards(name: str, text: str) -> dict[str, float]:
    """Raises `ValueError` unless `text` holds finite numbers."""
    try:
        rewards = json.loads(text) if name.endswith(".json") else {"reward": float(text)}
        if isinstance(rewards, dict) and rewards and all(map(_is_finite, rewards.values())):
            return {key: float(value) for key, value in rewards.items()}
    except (ValueError, RecursionError, OverflowError):
        pass
    wanted = "an object of finite numbers" if name.endswith(".json") else "a finite number"
    raise ValueError(f"{name} holds {text[:100]!r}, not {wanted}")


def main_reward(rewards: dict[str, float]) -> float:
    """Raises `ValueError` rather than guess how several scores combine."""
    if "reward" in rewards:
        return rewards["reward"]
    if len(rewards) > 1:
        raise ValueError(f"reward.json has several scores ({', '.join(rewards)}) but none called reward")
    return next(iter(rewards.values()))


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
