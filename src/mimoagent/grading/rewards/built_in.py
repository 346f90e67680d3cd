"""The reward functions that a config can name without a path. Each is a class of its settings."""

import json
import re
from abc import abstractmethod
from contextlib import suppress
from typing import Any, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from mimoagent.config.block import Block
from mimoagent.errors import InputError
from mimoagent.grading.rewards import math_worker
from mimoagent.grading.rewards.threads import in_thread
from mimoagent.grading.rewards.view import Rollout


class Scorer(Block):
    @abstractmethod
    async def score(self, rollout: Rollout) -> float: ...


class AgainstReference(Scorer):
    field: str = "answer"
    """The row's field with the right answer, or with a list of right answers."""

    def references(self, row: Any) -> list[str]:
        value = row.get(self.field)
        if isinstance(value, str) and value.startswith('["'):  # This is how a table holds a list of texts.
            with suppress(ValueError):
                value = [value, *json.loads(value)]
        values = value if isinstance(value, list) else [value]
        # pandas turns a column of whole numbers into floats.
        texts = [str(v).removesuffix(".0") if isinstance(v, float) else str(v).strip() for v in values]
        if not texts or not all(texts) or any(isinstance(v, dict | list | None) for v in values):
            raise InputError(
                f"a reward needs the right answer, as text or a number, in the row's field {self.field!r}"
            )
        return texts


class ExactMatch(AgainstReference):
    pattern: re.Pattern[str] | None = None
    """A regular expression that finds the answer in the response. Its last match counts, or that match's
    first group."""
    ignore_case: bool = False
    """Compares without regard to case."""

    async def score(self, rollout: Rollout) -> float:
        answer = rollout.response
        if self.pattern:
            matches = [match[min(1, self.pattern.groups)] for match in self.pattern.finditer(answer)]
            answer = (matches[-1] or "") if matches else ""
        fold = str.casefold if self.ignore_case else str
        return float(fold(answer.strip()) in map(fold, self.references(rollout.row)))


class Regex(Scorer):
    pattern: re.Pattern[str]
    """The regular expression to search the response for."""

    async def score(self, rollout: Rollout) -> float:
        return float(bool(self.pattern.search(rollout.response)))


class Math(AgainstReference):
    def model_post_init(self, context: Any) -> None:
        math_worker.require()

    async def score(self, rollout: Rollout) -> float:
        references = self.references(rollout.row)
        return float(await in_thread(lambda: math_worker.agrees(references, rollout.response)))


class LengthPenalty(Scorer):
    """0 up to `free_tokens` sampled tokens, and from there in a straight line to -1 at `max_tokens`."""

    max_tokens: PositiveInt = 32_768
    """The number of sampled tokens at which the value reaches -1."""
    free_tokens: NonNegativeInt = 0
    """Up to this many sampled tokens, the value is 0."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.free_tokens >= self.max_tokens:
            raise ValueError("free_tokens must be below max_tokens")
        return self

    async def score(self, rollout: Rollout) -> float:
        sampled = rollout.usage.output_tokens
        if rollout.response and rollout.steps and not sampled:
            raise InputError("the endpoint reports no token counts, so the length is not known")
        return min(0.0, max(-1.0, (self.free_tokens - sampled) / (self.max_tokens - self.free_tokens)))
