"""The `rewards:` list of a config."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, Field, PositiveFloat, ValidationError, field_serializer, model_validator

from mimoagent import registry
from mimoagent.config.block import Block, describe, plugin_name
from mimoagent.errors import InputError
from mimoagent.grading.rewards.built_in import Scorer

TASK = "task"
"""Stands for the dataset type's verifier and judge. Its part decides a pass."""
F = TypeVar("F", bound=Callable[..., Any])


def group_reward(function: F) -> F:
    """Marks a function that takes the rollouts of a group, and returns a number or a `Grade` for each."""
    function.is_group_reward = True  # type: ignore[attr-defined]
    return function


class RewardEntry(Block):
    refuses_unknown_keys = True
    unknown_key_hint = "a function's own arguments go under `config:`"

    function: Annotated[str, plugin_name("reward")]
    """`task`, a built-in name, an entry point of `mimoagent.rewards`, a dotted path, or in Python the
    callable. An entry may be just this."""
    name: str = ""
    """Its key in `reward_parts`, by default the function's name."""
    weight: float = 1
    """Its factor in the reward. With 0 it is only a metric."""
    config: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the function, checked when the config is loaded."""
    timeout: PositiveFloat = 1800
    """Seconds, after which the rollout has no reward."""

    @model_validator(mode="before")
    @classmethod
    def _from_function(cls, data: Any) -> Any:
        data = {"function": data} if isinstance(data, str) or callable(data) else data
        if (
            isinstance(data, Mapping)
            and isinstance(bound := data.get("function"), partial)
            and not bound.args
        ):
            # As settings, the keywords are saved and compared on resume.
            return {
                **data,
                "function": bound.func,
                "config": {**bound.keywords, **(data.get("config") or {})},
            }
        return data

    @field_serializer("config", when_used="json")
    def _saved(self, config: dict[str, Any]) -> Any:
        def marked(value: object) -> str:
            return f"{registry.OBJECT} {re.sub(r' at 0x[0-9a-f]+', '', repr(value))[:200]}"

        return json.loads(json.dumps(config, default=marked, skipkeys=True))

    @model_validator(mode="after")
    def _check_arguments(self) -> Self:
        if self.is_task:
            if keys := self.model_fields_set & {"config", "timeout"}:
                raise ValueError(
                    f"`{TASK}` takes no {min(keys)}: the row and `environment:` say how it grades"
                )
            return self
        try:
            if not self.scorer:
                inspect.signature(self.implementation).bind("rollout", **self.config)
        except ValidationError as error:
            raise ValueError(
                "; ".join(f"config: {describe(problem)}" for problem in error.errors())
            ) from None
        except InputError as error:
            raise ValueError(str(error)) from None
        except TypeError as error:
            raise ValueError(
                f"{self.function} cannot be called with a rollout and this config: {error}"
            ) from None
        return self

    @property
    def is_task(self) -> bool:
        return self.function == TASK

    @property
    def implementation(self) -> Any:
        return registry.resolve("reward", self.function)

    @cached_property
    def scorer(self) -> Scorer | None:
        """A built-in function with its settings."""
        function = None if self.is_task else self.implementation
        if isinstance(function, type) and issubclass(function, Scorer):
            return function.model_validate(self.config)
        return None

    @property
    def part(self) -> str:
        """Its key in `reward_parts`."""
        return self.name or self.function.replace(":", ".").rpartition(".")[2]

    @cached_property
    def is_for_groups(self) -> bool:
        function = None if self.is_task else self.implementation
        return hasattr(function, "is_group_reward") or hasattr(
            getattr(function, "func", None), "is_group_reward"
        )


def _check_entries(entries: list[RewardEntry]) -> list[RewardEntry]:
    parts = [entry.part for entry in entries]
    if repeated := {part for part in parts if parts.count(part) > 1}:
        raise ValueError(f"more than one reward is called {min(repeated)!r}; give each a `name`")
    if sum(entry.is_task for entry in entries) > 1:
        raise ValueError(f"`{TASK}` can be listed only once")
    return entries


Rewards = Annotated[list[RewardEntry], Field(min_length=1), AfterValidator(_check_entries)]
