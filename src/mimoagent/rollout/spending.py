"""The tokens and dollars of model calls: the policy's, the judge's and the simulated user's."""

import msgspec

from mimoagent.models.base import ModelConfig
from mimoagent.rollout.config import Config, grading_config
from mimoagent.store.result import Result
from mimoagent.trajectory.messages import Usage


class Spent(msgspec.Struct, frozen=True, order=True):
    tokens: int = 0
    dollars: float = 0
    """A model without prices adds none."""

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(self.tokens + other.tokens, self.dollars + other.dollars)


def models_by_role(config: Config) -> dict[str, ModelConfig]:
    judge, user = grading_config(config).judge_agent, config.user_agent
    models = {
        "policy": config.model,
        "judge": judge.model if judge else None,
        "user": user.model if user and user.enabled else None,
    }
    return {role: model for role, model in models.items() if model}


def spent_on(usage: Usage, role: str, config: Config) -> Spent:
    return _spent(usage.as_dict(), role, config)


def spent_by(result: Result, config: Config) -> Spent:
    """At the prices in `config`, whatever they were when the rollout was made."""
    total = _spent(result.tokens, "policy", config)
    for role, counts in result.other_tokens.items():
        total += _spent(counts, role, config)
    return total


def _spent(counts: dict[str, int], role: str, config: Config) -> Spent:
    model = config.model if role in ("policy", "side") else models_by_role(config).get(role)
    tokens = [counts.get(kind, 0) for kind in Usage.__dataclass_fields__]
    return Spent(sum(tokens), model.prices.dollars(Usage(*tokens)) if model and model.prices else 0)
