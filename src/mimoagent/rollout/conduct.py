"""Flags that are read off the record, so that they hold for every agent and block nothing."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any

from mimoagent.tools.guard import COMMANDS
from mimoagent.trajectory.views import Segments, nested_calls

ANSWER_LOOKUP = "answer_lookup"


@functools.cache
def _lookup() -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in COMMANDS), re.IGNORECASE)


def conduct_flags(segments: Segments) -> set[str]:
    calls = (
        call
        for segment in segments.values()
        if segment.role == "policy"
        for message, note in zip(segment.messages, segment.notes, strict=True)
        if not note.get("prefix")
        for call in (*(each["function"] for each in message.get("tool_calls") or ()), *nested_calls(note))
    )
    looked = any(_lookup().search(command) for call in calls for command in _commands(call))
    return {ANSWER_LOOKUP} if looked else set()


def _commands(function: dict[str, Any]) -> Iterator[str]:
    text = function.get("arguments") or ""
    # In code mode, the argument is a script that runs commands.
    if function.get("name") == "exec" and not text.startswith("{"):
        yield text
        return
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError):
        return
    for name in ("command", "cmd") if isinstance(arguments, dict) else ():
        if command := arguments.get(name):
            yield " ".join(map(str, command)) if isinstance(command, list) else str(command)
