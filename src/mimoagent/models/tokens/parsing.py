"""Reads a sampled reply: its thinking, its text and its calls.

The parsers of `renderers` find no call unless `<tool_call>` is one token, and strip the indentation off
arguments. These work on escaped text, where a marker that is a token counts only if that token was sampled.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from mimoagent.models import wire
from mimoagent.models.tokens.vocabulary import unescape
from mimoagent.models.wire import Json

CALL_START, CALL_END = "<tool_call>", "</tool_call>"
_THINK_START, _THINK_END = "<think>", "</think>"
_FUNCTION = re.compile(r"\s*<function=([^>\n]+)>(.*)</function>\s*", re.DOTALL)
_DEEPEST_ARGUMENTS = 64
"""Much deeper ones would fail when they are rendered, and the policy would escape its grade."""

Call = tuple[str, Json]
"""A tool's name and its arguments."""


@dataclass(frozen=True, slots=True)
class Parsed:
    text: str
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    is_malformed: bool = False
    """If any call cannot be read, there are no calls, and `text` holds them all as they were written."""


def parse(sampled: str, prompt_end: str, tool_format: str | None, tools: Sequence[Json]) -> Parsed:
    """`sampled` and `prompt_end` are escaped. Without tools, nothing is a call."""
    reasoning, said = _split_thinking(sampled, prompt_end)
    reasoning, whole = unescape(reasoning).strip(), unescape(said).strip()
    if not (tool_format and tools):
        return Parsed(whole, reasoning)
    texts, calls = [], []
    try:
        for outside, block in _sections(said, CALL_START, CALL_END):
            texts.append(unescape(outside).strip())
            if block is not None:
                calls.append(checked_call(*_FORMATS[tool_format](block, tools)))
    except (ValueError, RecursionError):
        return Parsed(whole, reasoning, is_malformed=True)
    return Parsed("\n".join(filter(None, texts)), reasoning, calls)


def checked_call(name: Any, arguments: Any) -> Call:
    if not (isinstance(name, str) and name and isinstance(arguments, dict)):
        raise ValueError("a call needs a name and an object of arguments")
    level: list[Any] = [arguments]
    for _ in range(_DEEPEST_ARGUMENTS):
        groups = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for group in groups for item in group if isinstance(item, dict | list)]
    if level:
        raise ValueError("the arguments are nested too deeply")
    return name, arguments


def _split_thinking(sampled: str, prompt_end: str) -> tuple[str, str]:
    if sampled.lstrip().startswith(_THINK_START):
        sampled = sampled.lstrip().removeprefix(_THINK_START)
    elif not prompt_end.rstrip().endswith(_THINK_START):
        return "", sampled
    if _THINK_END in sampled:
        reasoning, _, said = sampled.partition(_THINK_END)
        return reasoning, said
    # As in the engines' own parsers, a call ends thinking that was never closed.
    reasoning, start, rest = sampled.partition(CALL_START)
    return reasoning, start + rest


def _sections(text: str, start: str, end: str) -> Iterator[tuple[str, str | None]]:
    """Each block between `start` and `end` with the text before it, and then the text after the last."""
    done = 0
    while (opening := text.find(start, done)) >= 0:
        closing = text.index(end, opening + len(start))
        yield text[done:opening], text[opening + len(start) : closing]
        done = closing + len(end)
    yield text[done:], None


def _blocks(text: str, start: str, end: str) -> Iterator[str]:
    """The blocks of a text that holds nothing else."""
    for outside, block in _sections(text, start, end):
        if outside.strip():
            raise ValueError("there is text between the arguments")
        if block is not None:
            yield block


def _hermes(block: str, tools: Sequence[Json]) -> tuple[Any, Any]:
    """`{"name": NAME, "arguments": {...}}`"""
    call = wire.decode_strictly(unescape(block))
    if not isinstance(call, dict) or ("arguments" not in call and len(call) > 1):
        raise ValueError("a call is an object with a name and arguments")
    return call.get("name"), call.get("arguments", {})


def _qwen3_xml(block: str, tools: Sequence[Json]) -> tuple[Any, Any]:
    """`<function=NAME><parameter=KEY>VALUE</parameter>...</function>`"""
    if not (function := _FUNCTION.fullmatch(block)):
        raise ValueError("there is no function")
    name, texts = unescape(function[1]), {}
    for parameter in _blocks(function[2], "<parameter=", "</parameter>"):
        key, value = parameter.split(">", 1)
        texts[key] = value.removeprefix("\n").removesuffix("\n")
    return name, _typed(name, texts, tools)


def _glm(block: str, tools: Sequence[Json]) -> tuple[Any, Any]:
    """`NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value>...`"""
    head, start, rest = block.partition("<arg_key>")
    [name], texts = unescape(head).split(), {}
    for pair in _blocks(start + rest, "<arg_key>", "</arg_value>"):
        key, value = re.split(r"</arg_key>\s*<arg_value>", pair, maxsplit=1)
        texts[key.strip()] = value
    return name, _typed(name, texts, tools)


def _typed(name: str, texts: dict[str, str], tools: Sequence[Json]) -> Json:
    """These formats quote nothing, so only the tool's schema tells the text `1` from the number."""
    schemas = (tool["function"].get("parameters") for tool in tools if tool["function"]["name"] == name)
    properties = (next(schemas, None) or {}).get("properties") or {}
    return {unescape(key): _value(unescape(text), properties.get(key)) for key, text in texts.items()}


def _value(text: str, schema: Any) -> Any:
    kinds = _kinds(schema)
    try:
        value = wire.decode_strictly({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text  # If it should not be text, the tool says so.
    is_text = "string" in kinds and kinds <= {"string", "null"} and not (value is None and "null" in kinds)
    return text if is_text or isinstance(value, str) else value


def _kinds(schema: Any) -> set[str]:
    if not isinstance(schema, dict):
        return set()
    named = schema.get("type") or []
    branches = schema.get("anyOf") or schema.get("oneOf") or ()
    return {*([named] if isinstance(named, str) else named)}.union(*map(_kinds, branches))


_FORMATS: dict[str, Callable[[str, Sequence[Json]], tuple[Any, Any]]] = {
    "hermes": _hermes,
    "qwen3_xml": _qwen3_xml,
    "glm": _glm,
}
