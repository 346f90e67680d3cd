"""The interface of a tool."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import msgspec
from pydantic import BaseModel, Field, ValidationInfo, field_validator, model_validator

from mimoagent import registry
from mimoagent.config.block import Block, plugin_name
from mimoagent.errors import InputError, ToolError
from mimoagent.tools.context import ToolContext
from mimoagent.tools.schemas import parameters_of
from mimoagent.trajectory.messages import ToolSchema


class ToolConfig(Block):
    description: str | None = None
    """Replaces the tool's description."""
    parameter_descriptions: dict[str, str] = Field(default_factory=dict)
    """Replaces the descriptions of its parameters, by name."""


class ToolEntry(Block):
    """An item of `agent.tools`: `{tool: NAME, config: {...}}`, or just the name."""

    unknown_key_hint = "write `tool: NAME`, and its settings under `config:`"

    tool: Annotated[str, plugin_name("tool")]
    """A tool's name, an entry point of `mimoagent.tools`, or a dotted path. An entry may be just this."""
    config: Any = Field(default_factory=dict, validate_default=True)
    """That tool's keys."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"tool": data} if isinstance(data, str | type) else data

    @field_validator("tool")
    @classmethod
    def _known(cls, name: str) -> str:
        try:
            registry.resolve("tool", name)
        except InputError as error:
            raise ValueError(str(error)) from None
        return name

    @field_validator("config")
    @classmethod
    def _by_tool(cls, data: Any, info: ValidationInfo) -> Any:
        if "tool" not in info.data:
            return data
        tool = registry.resolve("tool", info.data["tool"])
        config = tool.Config.model_validate(data)
        if config.parameter_descriptions:
            known = parameters_of(tool.Arguments)["properties"]
            if unknown := config.parameter_descriptions.keys() - known.keys():
                raise ValueError(f"{tool.name} has no parameter {min(unknown)!r}, only {', '.join(known)}")
        return config


def catalogue(*names: str) -> Any:
    """The default of a `tools` field."""
    return Field(default=list(names), validate_default=True)


class ContentPart(msgspec.Struct):
    """What we rely on in a part of a message, for checking what a plug-in returns."""

    type: str
    text: str | None = None

    def __post_init__(self) -> None:
        if self.type == "text" and self.text is None:
            raise ValueError("a text part has no `text`")


@dataclass(frozen=True, slots=True)
class ToolResult:
    text: str
    metadata: dict[str, Any] = field(default_factory=dict)
    media: list[dict[str, Any]] = field(default_factory=list)
    """Chat content parts, such as images, that follow the text."""
    omitted: int = 0
    """How much was already dropped from the middle of `text`, so that a further cut states the whole gap."""
    value: Any = None
    """What a script gets from the call, if not the text."""


class MalformedCallError(ToolError):
    """The call names no tool, or its arguments do not fit."""


class Tool(ABC):
    """A function that the model may call. An instance serves one agent."""

    name: ClassVar[str]
    description: ClassVar[str]
    Arguments: ClassVar[type[BaseModel]]
    Config: ClassVar[type[ToolConfig]] = ToolConfig
    needs_sandbox: ClassVar[bool] = False
    """True if it runs commands or uses files. With no sandbox, it is then refused before the run."""
    exclusive: ClassVar[bool] = False
    """True if it may change files: it waits for the turn's earlier calls, and the later ones wait for it."""
    freeform: ClassVar[bool] = False
    """True if a script passes it one string, its `input`, and not an object."""
    returns: ClassVar[str] = "string"
    """The TypeScript type of what a script gets from it."""

    def __init__(self, config: Any, context: ToolContext) -> None:
        self.config = config
        self.context = context
        self.environment = context.environment

    def describe(self) -> str:
        """Override this where the description depends on the config."""
        return self.description

    def parameters(self) -> dict[str, Any]:
        return parameters_of(self.Arguments)

    def schema(self) -> ToolSchema:
        parameters = self.parameters()
        if texts := self.config.parameter_descriptions:
            properties = {
                name: schema | {"description": texts[name]} if name in texts else schema
                for name, schema in parameters["properties"].items()
            }
            parameters = parameters | {"properties": properties}
        description = self.config.description or self.describe()
        function = {"name": self.name, "description": description, "parameters": parameters}
        return {"type": "function", "function": function}

    def decode(self, text: str) -> Any:
        """A call's arguments, from the text that the model wrote."""
        try:
            return json.loads(text.strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise MalformedCallError(f"the arguments are not valid JSON: {error}") from None

    def guarded(self, arguments: Any) -> Iterable[tuple[str, Any]]:
        """What the guard looks at. It knows commands and paths by the names of their fields."""
        return list(arguments)

    def refuse(self, text: str, success: bool) -> ToolResult:
        """Stands in for a call that the guard blocked."""
        return ToolResult(text)

    async def start(self) -> None:  # noqa: B027  (optional to override)
        """Prepares what the tool needs, before its agent's first step."""

    @abstractmethod
    async def run(self, arguments: Any) -> str | ToolResult:
        """Takes a validated `Arguments`. Raises `ToolError` for what the model should hear and can mend."""

    async def stop(self) -> None:  # noqa: B027  (optional to override)
        """Ends whatever the tool still has running, before grading."""


class SandboxTool(Tool):
    needs_sandbox = True
