"""A tool's parameters as the model sees them: plain JSON Schema."""

import functools
from typing import Any

from pydantic import BaseModel

_NOISE = ("title", "discriminator")


@functools.cache
def parameters_of(arguments: type[BaseModel]) -> dict[str, Any]:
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
    schema = {key: value for key, value in schema.items() if key not in _NOISE and value is not None}
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "oneOf" in schema:
        schema |= {"type": "object", "anyOf": schema.pop("oneOf")}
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
