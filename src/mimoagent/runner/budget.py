"""A run's `--max-tokens` and `--max-cost`. They keep rollouts from starting, and never cut one short."""

from collections.abc import Iterable
from dataclasses import dataclass

from mimoagent.errors import InputError
from mimoagent.rollout.spending import Spent, models_by_role
from mimoagent.rollout.unit import Profile

_PRICE_KEYS = {
    "policy": "model.prices",
    "judge": "environment.judge_agent.model.prices",
    "user": "user_agent.model.prices",
}


@dataclass(frozen=True, slots=True)
class RunBudget:
    tokens: int | None = None
    dollars: float | None = None

    def __post_init__(self) -> None:
        for flag, limit in (("--max-tokens", self.tokens), ("--max-cost", self.dollars)):
            if limit is not None and not (isinstance(limit, int | float) and limit > 0):
                raise InputError(f"{flag} must be a number above 0, not {limit!r}")

    @property
    def is_set(self) -> bool:
        return bool(self.tokens or self.dollars)

    def check_prices(self, profiles: Iterable[Profile]) -> None:
        """A model without prices would spend unseen."""
        for profile in profiles if self.dollars else ():
            models = models_by_role(profile.config)
            if not models:
                raise InputError("--max-cost limits nothing here, since this run calls no model")
            if unpriced := [_PRICE_KEYS[role] for role, model in models.items() if not model.prices]:
                raise InputError(
                    f"--max-cost needs {' and '.join(unpriced)} in the config {profile.label!r}, as in "
                    "`prices: {input: 3, output: 15}`, in dollars per million tokens. Or use --max-tokens."
                )

    def reached_by(self, spent: Spent) -> str | None:
        """The flag, with its value."""
        if self.tokens and spent.tokens >= self.tokens:
            return f"--max-tokens {self.tokens}"
        # Sums of prices are inexact, and ten calls at 0.1 must reach a limit of 1.
        if self.dollars and spent.dollars >= self.dollars * (1 - 1e-9):
            return f"--max-cost {self.dollars:g}"
        return None
