"""A task: one validated row, and the dataset type that knows what to do with it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import xxhash
from pydantic import BaseModel, ConfigDict, model_validator

from mimoagent.agents.base import Briefing
from mimoagent.datasets.coercion import coerce


@functools.lru_cache(maxsize=256)
def _shared(names: frozenset[str]) -> set[str]:
    return set(names)


class Row(BaseModel):
    """The fields of every row. A dataset type adds its own in a subclass; any others are kept.

    For all of them a null is unset, a number may be a string, and a list or map may be a JSON string.
    """

    model_config = ConfigDict(
        extra="allow",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
        ser_json_bytes="base64",
    )

    instance_id: str
    problem_statement: str = ""
    docker_image: str | None = None
    cwd: str | None = None
    patch: str | None = None
    language: str | None = None
    queries: list[str] | None = None
    user_message: dict[str, Any] | None = None
    rubric: dict[str, Any] | None = None
    routing: dict[str, Any] | None = None
    system_prompt: str | None = None
    messages: list[dict[str, Any]] | None = None
    tools: list[str] | None = None

    @model_validator(mode="before")
    @classmethod
    def _coerce(cls, data: Any) -> Any:
        return coerce(cls, data) if isinstance(data, (dict, Mapping)) else data

    def model_post_init(self, context: Any) -> None:
        # This set is a third of a small row's memory, and rows are frozen, so they can share it.
        object.__setattr__(self, "__pydantic_fields_set__", _shared(frozenset(self.model_fields_set)))

    def user_turns(self) -> list[str | dict[str, Any]]:
        """What the user says to the agent, turn by turn."""
        if self.user_message:
            return [self.user_message, *(self.queries or [])[1:]]
        return [*(self.queries or [self.problem_statement])]

    def briefing(self) -> Briefing:
        shown = {name: value for name, value in self if name != "patch"}
        return Briefing(self.system_prompt, self.messages or (), self.tools, shown)

    def fingerprint(self) -> Any:
        """JSON that stands for the task's content. A row that points to files adds their digest."""
        return self.model_dump(mode="json", exclude_defaults=True, fallback=str)


@dataclass(frozen=True, slots=True)
class Task:
    dataset_type: str
    row: Row
    dataset: str = ""
    """The name of the source that it came from. Empty for rows in memory."""
    revision: str = ""
    """The commit of a dataset on the hub."""

    @property
    def id(self) -> str:
        return self.row.instance_id

    def digest(self) -> str:
        """Changes when the task's content does, so that resume never mixes results."""
        content = [self.dataset_type, self.row.fingerprint()]
        return xxhash.xxh3_64_hexdigest(msgspec.json.encode(content, order="sorted"))
