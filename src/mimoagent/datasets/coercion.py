"""Undoes what JSON exports, pandas and parquet do to a row, so that every form validates alike."""

import functools
import math
import types
import typing
from collections.abc import Mapping, Sequence, Set
from typing import Any, Literal

from pydantic import BaseModel

from mimoagent.datasets.limits import MAX_NESTING, TOO_DEEP, parse_field

Shape = Literal["text", "list", "map", "other"]
_CONTAINERS = (dict, list, tuple, Mapping)  # the abstract class last: checking it is slow


def coerce(model: type[BaseModel], row: Mapping[str, Any]) -> dict[str, Any]:
    """`row` without its unset fields, and with lists and maps where `model` wants them."""
    shapes = _shapes(model)
    coerced = {}
    for key, value in row.items():
        try:
            if type(value) is not str or not value.isascii():
                value = _plain(value, 1)
            if type(value) is not dict and (shape := shapes.get(key, "text")) != "text":
                value = _reshape(value, shape)
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
        if value is not None:
            coerced[key] = value
    return coerced


def _plain(value: Any, depth: int) -> Any:
    """Built-in types only, and no null in a map: parquet pads each struct with the other rows' keys."""
    if type(value) is dict and depth < MAX_NESTING and _is_ascii_text(value):
        return value.copy()
    if isinstance(value, str):
        value.encode()  # JSON can spell half of a character, which no file or request could then hold.
        return value
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if isinstance(value, _CONTAINERS):
        if depth >= MAX_NESTING:
            raise ValueError(TOO_DEEP)
        if isinstance(value, (list, tuple)):
            return [_plain(item, depth + 1) for item in value]
        return {
            _plain(key, depth + 1): plain
            for key, item in value.items()
            if (plain := _plain(item, depth + 1)) is not None
        }
    if hasattr(value, "tolist"):  # numpy's arrays and numbers
        return _plain(value.tolist(), depth)
    return value


def _is_ascii_text(mapping: dict[Any, Any]) -> bool:
    """Whether its keys and values are all plain text, as a row's files mostly are."""
    for key, value in mapping.items():
        if not (type(key) is type(value) is str and key.isascii() and value.isascii()):
            return False
    return True


def _reshape(value: Any, shape: Shape) -> Any:
    if isinstance(value, str):
        start = value.lstrip()[:1]
        if not start:
            return None
        if shape != "other" and (start in "[{" or value == "null"):
            value = _plain(parse_field(value), 1)
    if shape == "map" and isinstance(value, list):
        return _from_pairs(value)
    return value


def _from_pairs(items: list[Any]) -> Any:
    """An Arrow map is exported as `[key, value]` pairs or as `{key, value}` objects."""
    pairs = [
        [item["key"], item.get("value")]
        if isinstance(item, dict) and "key" in item and item.keys() <= {"key", "value"}
        else item
        for item in items
    ]
    if all(isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str) for pair in pairs):
        return {key: value for key, value in pairs if value is not None}
    return items


@functools.cache
def _shapes(model: type[BaseModel]) -> dict[str, Shape]:
    shapes = {}
    for name, field in model.model_fields.items():
        aliases = [field.alias, *getattr(field.validation_alias, "choices", [field.validation_alias])]
        for key in [name, *aliases]:
            if isinstance(key, str):
                shapes[key] = _shape(field.annotation)
    return shapes


def _shape(annotation: Any) -> Shape:
    """`text` is left alone; an empty string for any other shape, `str | None` too, means unset."""
    if annotation is str or annotation is Any:
        return "text"
    origin = typing.get_origin(annotation) or annotation
    if origin is typing.Annotated:
        return _shape(typing.get_args(annotation)[0])
    if origin in (typing.Union, types.UnionType):
        options = {_shape(option) for option in typing.get_args(annotation) if option is not type(None)}
        return options.pop() if options in ({"list"}, {"map"}) else "other"
    if isinstance(origin, type) and issubclass(origin, Mapping | BaseModel):
        return "map"
    if isinstance(origin, type) and issubclass(origin, Sequence | Set) and origin is not bytes:
        return "list"
    return "other"
