"""The keys of a native agent. A type is a profile: a subclass with its own defaults."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from mimoagent import registry
from mimoagent.agents.base import AgentConfig
from mimoagent.agents.compaction import CompactionConfig
from mimoagent.agents.prompts import INSTANCE_TEMPLATE
from mimoagent.agents.templates import Template, uses
from mimoagent.config.block import Block, ShortName
from mimoagent.errors import InputError
from mimoagent.tools.base import ToolEntry
from mimoagent.tools.delegation import Delegation
from mimoagent.tools.guard import AntihackConfig

log = logging.getLogger(__name__)


def wire_name(entry: ToolEntry) -> str:
    name: str = registry.resolve("tool", entry.tool).name
    return name


def _distinct(entries: list[ToolEntry]) -> list[ToolEntry]:
    names = [wire_name(entry) for entry in entries]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ValueError(f"more than one tool is called {min(repeated)!r}")
    return entries


class SubagentConfig(Block):
    description: str
    """Tells the parent what this kind of subagent is good for."""
    system_template: Template
    """Its system prompt."""
    instance_template: Template = INSTANCE_TEMPLATE
    """Its first user turn, in which `task` is the parent's request."""
    tools: Annotated[list[ToolEntry], AfterValidator(_distinct)]
    """Its tools. One that has no config here takes the parent's."""
    step_limit: NonNegativeInt = 500
    """Its most model calls, within the rollout's own limit."""
    read_only: bool = False
    """Promises that it changes no file, so that several may run together."""

    @field_validator("tools")
    @classmethod
    def _one_level(cls, entries: list[ToolEntry]) -> list[ToolEntry]:
        if any(issubclass(registry.resolve("tool", entry.tool), Delegation) for entry in entries):
            raise ValueError("a subagent cannot start subagents")
        return entries


class NativeConfig(CompactionConfig, AgentConfig):
    catalogue_name: ClassVar[str] = ""
    """Its tools come first, in any case: for `cc`, `bash` and `Bash` both stand for `cc/bash`."""
    built_in_subagents: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    system_template: Template
    """The system prompt, as a Jinja template."""
    instance_template: Template
    """The first user turn, as a Jinja template in which `task` is the task's statement."""
    tools: list[ToolEntry]
    """Replaces the default tools. An empty list makes a plain conversation."""
    show_tool_metadata: bool = True
    """Appends `Tool metadata: {...}`, such as the exit code, to each result."""
    max_observation_length: NonNegativeInt = 40_000
    """A result with more characters keeps its start and its end. 0 keeps everything."""
    tool_parallel_workers: PositiveInt = 8
    """How many calls of one reply run at once, among those that change no files."""
    subagents: dict[ShortName, SubagentConfig] = Field(default_factory=dict, validate_default=True)
    """Changes a kind of subagent, or adds one, by its name."""
    actor_max_concurrency: PositiveInt = 8
    """How many read-only subagents run together. If you set it, that many of any kind do."""
    antihack: AntihackConfig = Field(default_factory=AntihackConfig)
    """Blocks calls that look for the answer."""

    @field_validator("tools", mode="before")
    @classmethod
    def _from_catalogue(cls, entries: Any) -> Any:
        return [cls._qualified(entry) for entry in entries] if isinstance(entries, list) else entries

    @classmethod
    def _qualified(cls, entry: Any) -> Any:
        if isinstance(entry, Mapping) and "tool" in entry:
            return {**entry, "tool": cls._qualified(entry["tool"])}
        if isinstance(entry, str) and entry.isidentifier() and cls.catalogue_name:
            with suppress(InputError):
                registry.resolve("tool", name := f"{cls.catalogue_name}/{entry.lower()}")
                return name
        return entry

    @field_validator("subagents", mode="before")
    @classmethod
    def _over_built_ins(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        merged: dict[str, Any] = {**cls.built_in_subagents, **given}
        for name, block in merged.items():
            if isinstance(block, Mapping):
                merged[name] = block = {**cls.built_in_subagents.get(name, {}), **block}
                if "tools" in block:
                    block["tools"] = cls._from_catalogue(block["tools"])
        return merged

    @field_validator("tools")
    @classmethod
    def _check_names(cls, entries: list[ToolEntry]) -> list[ToolEntry]:
        return _distinct(entries)

    @model_validator(mode="after")
    def _check_tools(self) -> Self:
        for entry in self.tools:
            if issubclass(registry.resolve("tool", entry.tool), Delegation) and not self.subagents:
                raise ValueError(f"the tool {entry.tool} needs `subagents`, and this type has none built in")
        return self

    @model_validator(mode="after")
    def _check_task_is_shown(self) -> Self:
        if "instance_template" in self.model_fields_set and not any(
            uses(template, "task") for template in (self.instance_template, self.system_template)
        ):
            log.warning("instance_template has no `{{ task }}`, so the model will not see the task")
        return self

    def variables_of(self, key: str, config: Any) -> Collection[str]:
        blocks = filter(None, [self, config.environment, getattr(self, "model", config.model)])
        names = {"task", "row", "cwd", "has_sandbox", "tool_names"}
        if key == "compaction_summary_template":
            names.add("instructions")
        return names.union(*(type(block).model_fields for block in blocks))

    def tools_called(self, names: Sequence[str] | None) -> list[ToolEntry]:
        """Those that a row names, as the model or the config calls them, in any case. None is all."""
        if names is None:
            return self.tools
        wanted = {name.lower() for name in names}
        spellings = [{wire_name(entry).lower(), entry.tool.lower()} for entry in self.tools]
        if unknown := [name for name in names if not any(name.lower() in known for known in spellings)]:
            raise InputError(
                f"the row's `tools` has {unknown[0]!r}, which is not in agent.tools "
                f"({', '.join(map(wire_name, self.tools)) or 'none'})"
            )
        return [entry for entry, known in zip(self.tools, spellings, strict=True) if known & wanted]

    def check_need_no_sandbox(self, entries: Sequence[ToolEntry], key: str = "agent.tools") -> None:
        tools = [registry.resolve("tool", entry.tool) for entry in entries]
        if needy := [tool.name for tool in tools if tool.needs_sandbox]:
            raise InputError(
                f"environment_class is none, but these tools need a sandbox: {', '.join(needy)}. Choose a "
                f"backend such as docker, or leave them out of {key} (`tools: []` is a plain conversation)."
            )
        if any(issubclass(tool, Delegation) for tool in tools):
            for name, subagent in self.subagents.items():
                self.check_need_no_sandbox(subagent.tools, f"agent.subagents.{name}.tools")

    def runs_alone(self, subagent_type: str) -> bool:
        """One that may change files does, unless the config asks for a number of subagents at once."""
        return not (
            self.subagents[subagent_type].read_only or "actor_max_concurrency" in self.model_fields_set
        )

    def for_subagent(self, subagent_type: str) -> Self:
        """The config of a subagent. It inherits all that its kind does not set, the guard included."""
        subagent, own = self.subagents[subagent_type], {wire_name(entry): entry for entry in self.tools}
        tools = [
            entry if entry.config.model_fields_set else own.get(wire_name(entry), entry)
            for entry in subagent.tools
        ]
        return self.model_copy(
            update={
                "system_template": subagent.system_template,
                "instance_template": subagent.instance_template,
                "tools": tools,
                "subagents": {},
            }
        )
