"""A task: one validated row, and the dataset type that knows what to do with it."""

import functools
import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import msgspec
import xxhash
from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from mimoagent.agents.base import Briefing
from mimoagent.datasets.coercion import coerce
from mimoagent.trajectory.messages import check_conversation


@functools.lru_cache(maxsize=256)
def _shared(names: frozenset[str]) -> set[str]:
    return set(names)


@functools.lru_cache(maxsize=256)
def _blank_fields(kind: type[BaseModel]) -> dict[str, Any]:
    """The `__dict__` of a plain object. Its copies share one table of names (PEP 412)."""
    holder: object = type("Fields", (), {})()
    for name in kind.model_fields:
        setattr(holder, name, None)
    return vars(holder)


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

    hidden_fields: ClassVar[frozenset[str]] = frozenset(
        {"patch", "rubric", "answer", "solution", "ground_truth"}
    )
    """Those that give the reference or the tests away, so no template sees them. A subclass names more."""

    instance_id: str
    """Any text without control characters. No two may be the same, or differ only in case or in the Unicode
    spelling of an accent."""
    problem_statement: str = ""
    """The task. A row needs this, `queries` or `user_message`."""
    docker_image: str | None = None
    """The image of its sandbox."""
    cwd: str | None = None
    """The working directory. It wins over the config's."""
    patch: str | None = None
    """The reference solution, which `validate` and `--recalc-input gt` apply."""
    language: str | None = None
    """Tells `anti_hack_cleanup` which dependencies to keep."""
    queries: list[str] | None = None
    """Successive user turns, in place of the statement. None may be empty."""
    user_message: dict[str, Any] | None = None
    """The first turn, as `{"role": "user", "content": ...}`. The content is text, or a list of chat parts
    that may hold images. Only plain text goes through `instance_template`."""
    rubric: dict[str, Any] | None = None
    """What the judge grades by."""
    routing: dict[str, Any] | None = None
    """On Kubernetes, this task's `kubeconfig`, and a `node_selector` to merge over the config's."""
    system_prompt: str | None = None
    """Replaces `system_template`, word for word. An empty one means no system message."""
    messages: list[dict[str, Any]] | None = None
    """A conversation that comes before the task, such as worked examples. It is kept through compaction and
    never trained on. A system message at its start replaces `system_template`."""
    tools: list[str] | None = None
    """Which of `agent.tools` this task gets, by name and in any case."""

    @model_validator(mode="before")
    @classmethod
    def _coerce(cls, data: Any) -> Any:
        return coerce(cls, data) if isinstance(data, (dict, Mapping)) else data

    def model_post_init(self, context: Any) -> None:
        # Pydantic keeps the fields' names twice in each row, which is most of a small row's memory.
        if len(blank := _blank_fields(type(self))) == len(self.__dict__):
            object.__setattr__(self, "__dict__", blank | self.__dict__)
        object.__setattr__(self, "__pydantic_fields_set__", _shared(frozenset(self.__pydantic_fields_set__)))

    @field_validator("tools", mode="before")
    @classmethod
    def _check_tools(cls, tools: Any) -> Any:
        if (
            "tools" in _briefing_fields(cls)
            and isinstance(tools, list)
            and any(isinstance(t, dict) for t in tools)
        ):
            raise ValueError(
                "must list names of the agent's tools. Rename a column that means something else"
            )
        return tools

    @field_validator("messages")
    @classmethod
    def _check_messages(cls, messages: Any) -> Any:
        if messages and "messages" in _briefing_fields(cls):
            check_conversation(messages)
        return messages

    def user_turns(self) -> list[str | dict[str, Any]]:
        """What the user says to the agent, turn by turn."""
        if self.user_message:
            return [self.user_message, *(self.queries or [])[1:]]
        return [*(self.queries or [self.problem_statement])]

    def briefing(self, withheld: Collection[str] = ()) -> Briefing:
        hidden, shown = _visibility(type(self), frozenset(self.hidden_fields), *withheld)
        values = self.__dict__
        row = {name: values[name] for name in shown}
        if extra := self.__pydantic_extra__:
            row |= {name: value for name, value in extra.items() if name not in hidden}
        # A type of the user's may have a field of one of these names, with a meaning of its own.
        told = _briefing_fields(type(self))
        return Briefing(
            self.system_prompt if "system_prompt" in told else None,
            ("messages" in told and self.messages) or (),
            self.tools if "tools" in told else None,
            row,
        )

    def own_fields(self) -> dict[str, Any]:
        """What the row's author gave. A result keeps those that are short and give nothing away."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self.get(name)

    def __contains__(self, name: str) -> bool:
        return name in self.__dict__ or name in (self.model_extra or ())

    def get(self, name: str, default: Any = None) -> Any:
        value = self.__dict__.get(name, (self.model_extra or {}).get(name))
        return default if value is None else value

    def fingerprint(self) -> Any:
        """JSON that stands for the task's content. A row that points to files adds their digest."""
        return self.model_dump(mode="json", exclude_defaults=True, fallback=str)


@functools.lru_cache(maxsize=256)
def _briefing_fields(kind: type[Row]) -> set[str]:
    redeclared = (inspect.get_annotations(base) for base in kind.__mro__ if base is not Row)
    return {"system_prompt", "messages", "tools"}.difference(*redeclared)


@functools.lru_cache(maxsize=256)
def _visibility(kind: type[Row], own: frozenset[str], *withheld: str) -> tuple[set[str], list[str]]:
    """The names that no template may see, and the declared fields that are left."""
    hidden = {*Row.hidden_fields, *own, *withheld}
    return hidden, [name for name in kind.model_fields if name not in hidden]


@dataclass(frozen=True, slots=True)
class Task:
    dataset_type: str
    row: Row
    dataset: str = ""
    """The name of the source that it came from. Empty for rows in memory."""
    revision: str = ""
    """The commit of a dataset on the hub."""
    place: Mapping[str, str | None] | None = field(default=None, compare=False, repr=False)
    """The `source`, `split` and `subset` with which `load_tasks` would find it again."""

    @property
    def id(self) -> str:
        return self.row.instance_id

    def digest(self) -> str:
        """Changes when the task's content does, so that resume never mixes results."""
        content = [str(self.dataset_type), self.row.fingerprint()]
        return xxhash.xxh3_64_hexdigest(msgspec.json.encode(content, order="sorted"))
