"""The JSON Schema of a config file, for editors. It knows the keys of every built-in plug-in.

It is for the file as it is written: a value may be `${VAR}`, and a key may be left to `--override-config`.
A block that names a class of the user's may hold any key.
"""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from mimoagent import registry
from mimoagent.agents.base import AgentConfig
from mimoagent.config.descriptions import field_descriptions
from mimoagent.environments.base import EnvironmentConfig
from mimoagent.grading.rewards.config import TASK, RewardEntry
from mimoagent.models.base import ModelConfig
from mimoagent.rollout.config import DEFAULT_BACKEND, Config, with_grading_keys
from mimoagent.rollout.hooks import HookEntry
from mimoagent.tools.base import ToolEntry

Block = type[BaseModel]
# A key of the block chooses the class that has its other keys. Without that key, these may be meant.
_CHOSEN: dict[Block, tuple[registry.Kind, str, list[str]]] = {
    AgentConfig: ("agent", "type", ["default"]),
    EnvironmentConfig: ("environment", "environment_class", [DEFAULT_BACKEND]),
    ModelConfig: ("model", "protocol", ["chat", "responses", "anthropic"]),
}
# An item of a list is a plug-in's name, alone or with a `config`.
_ENTRIES: dict[Block, tuple[registry.Kind, str]] = {
    ToolEntry: ("tool", "tool"),
    RewardEntry: ("reward", "function"),
    HookEntry: ("hook", "hook"),
}
_UNSET_OR_VARIABLE = {"type": ["null", "string"], "pattern": r"\$\{"}


def config_schema() -> dict[str, Any]:
    schema = Config.model_json_schema(schema_generator=_Generator)
    return {"$schema": _Generator.schema_dialect, **schema, "title": "A mimoagent config"}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        """A number stands for its text, and so does `true` in a map of variables."""
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """A number that is read by a function of ours may have a unit, as in `500m` or `2h`."""
        found = super().function_before_schema(schema)
        is_number = any(each.get("type") in ("integer", "number") for each in found.get("anyOf", [found]))
        return {"anyOf": [found, {"type": "string"}]} if is_number else found

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        block, found = schema["cls"], super().model_schema(schema)
        described = field_descriptions(block)
        keys = {key: _key(value, described.get(key)) for key, value in found["properties"].items()}
        if block in _CHOSEN:
            return self._chosen(keys, *_CHOSEN[block])
        own = {"type": "object", "properties": keys, "additionalProperties": False}
        return self._entry(own, *_ENTRIES[block]) if block in _ENTRIES else own

    def _chosen(
        self, keys: JsonSchemaValue, kind: registry.Kind, key: str, defaults: list[str]
    ) -> JsonSchemaValue:
        configs = self._configs(kind)
        cases = [_case(key, name, config) for name, config in configs.items()]
        unnamed = {"if": {"required": [key]}, "else": {"anyOf": [configs[name] for name in defaults]}}
        named = keys[key] | _name(list(configs))
        return {"type": "object", "properties": {key: named}, "allOf": [*cases, unnamed]}

    def _entry(self, own: JsonSchemaValue, kind: registry.Kind, key: str) -> JsonSchemaValue:
        configs = self._configs(kind)
        name = _name([*[TASK] * (kind == "reward"), *configs])
        own["properties"][key] |= name
        cases = [
            _case(key, each, {"properties": {"config": _key(config)}}) for each, config in configs.items()
        ]
        return {"anyOf": [name, own | {"required": [key]} | ({"allOf": cases} if cases else {})]}

    def _configs(self, kind: registry.Kind) -> dict[str, JsonSchemaValue]:
        found = {}
        for name in registry.built_in_names(kind):
            plugin = registry.resolve(kind, name)
            block = with_grading_keys(plugin) if kind == "environment" else getattr(plugin, "Config", plugin)
            block.model_rebuild()
            found[name] = self.generate_inner(block.__pydantic_core_schema__)
        return found


def _key(schema: JsonSchemaValue, description: str | None = None) -> JsonSchemaValue:
    value = {word: part for word, part in schema.items() if word not in ("default", "description")}
    notes = {"description": description, "default": schema.get("default")}
    return {"anyOf": [value, _UNSET_OR_VARIABLE]} | {word: n for word, n in notes.items() if n is not None}


def _name(built_in: list[str]) -> JsonSchemaValue:
    """Any text will do, since it may be an entry point. An editor offers the built-in names."""
    return {"anyOf": [*[{"enum": built_in}] * bool(built_in), {"type": "string"}]}


def _case(key: str, name: str, then: JsonSchemaValue) -> JsonSchemaValue:
    return {"if": {"properties": {key: {"const": name}}, "required": [key]}, "then": then}
