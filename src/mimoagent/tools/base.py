"""The interface of a tool."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, Field, ValidationInfo, field_validator, model_validator

from mimoagent import registry
from mimoagent.config.block import Block, plugin_name
from mimoagent.environments.base import Environment
from mimoagent.errors import InputError
from mimoagent.tools.files import Files
from mimoagent.trajectory.messages import ToolSchema


class ToolConfig(Block):
    description: str | None = None
    """Replaces the tool's own."""


class ToolEntry(Block):
    """An item of `agent.tools`: `{tool: NAME, config: {...}}`, or just the name."""

    tool: Annotated[str, plugin_name("tool")]
    config: Any = Field(default_factory=dict, validate_default=True)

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
        return registry.resolve("tool", info.data["tool"]).Config.model_validate(data)


def catalogue(*names: str) -> Any:
    """The default of a `tools` field."""
    return Field(default=list(names), validate_default=True)


@dataclass(frozen=True, slots=True)
class ToolResult:
    text: str
    metadata: dict[str, Any] = field(default_factory=dict)
    media: list[dict[str, Any]] = field(default_factory=list)
    """Chat content parts, such as images, that follow the text."""
    omitted: int = 0
    """How much was already dropped from the middle of `text`, so that a further cut states the whole gap."""


@dataclass
class ToolContext:
    """What the tools of one rollout share."""

    environment: Environment
    files: Files = field(init=False)

    def __post_init__(self) -> None:
        self.files = Files(self.environment)


class Tool(ABC):
    """A function that the model may call. An instance serves one agent."""

    name: ClassVar[str]
    description: ClassVar[str]
    Arguments: ClassVar[type[BaseModel]]
    Config: ClassVar[type[ToolConfig]] = ToolConfig
    exclusive: ClassVar[bool] = False
    """True if it changes files: it waits for the turn's earlier calls, and the later ones wait for it."""

    def __init__(self, config: Any, context: ToolContext) -> None:
        self.config = config
        self.context = context
        self.environment = context.environment

    def describe(self) -> str:
        """Override this where the description depends on the config."""
        return self.description

    def schema(self) -> ToolSchema:
        description = self.config.description or self.describe()
        function = {"name": self.name, "description": description, "parameters": _parameters(self.Arguments)}
        return {"type": "function", "function": function}

    @abstractmethod
    async def run(self, arguments: Any) -> str | ToolResult:
        """Takes a validated `Arguments`. Raises `ToolError` for what the model should hear and can mend."""


@functools.cache
def _parameters(arguments: type[BaseModel]) -> dict[str, Any]:
    schema = arguments.model_json_schema()
    schema.pop("description", None)
    plain: dict[str, Any] = _simplify(schema, schema.pop("$defs", {}))
    return plain


def _simplify(schema: Any, definitions: dict[str, Any]) -> Any:
    """Drops what Pydantic adds and chat templates trip over: titles, references, `anyOf` with null."""
    if isinstance(schema, list):
        return [_simplify(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {key: value for key, value in schema.items() if key != "title" and value is not None}
    if reference := schema.pop("$ref", None):
        return _simplify(definitions[reference.rpartition("/")[2]] | schema, definitions)
    choices = [choice for choice in schema.get("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) == 1:
        del schema["anyOf"]
        return _simplify(choices[0] | schema, definitions)
    return {
        key: {name: _simplify(item, definitions) for name, item in value.items()}
        if key == "properties"
        else _simplify(value, definitions)
        for key, value in schema.items()
    }
