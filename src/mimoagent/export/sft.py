"""`sft`: a row per segment, with `messages` and `tools` as TRL and chat templates take them."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from mimoagent.export.base import Json, TrainingFormat
from mimoagent.export.files import Columns
from mimoagent.models import wire
from mimoagent.models.calls import arguments_object, as_function, parts_of
from mimoagent.store.saved import SavedRollout
from mimoagent.trajectory.messages import Message, ToolSchema, text_of
from mimoagent.trajectory.recorder import Segment
from mimoagent.trajectory.sequences import whose


class Sft(TrainingFormat):
    columns: ClassVar[Columns] = {"messages": "json[]", "tools": "string", "sampled": "bool[]"}

    def rows(self, rollout: SavedRollout, segments: list[Segment]) -> Iterable[Json]:
        return [_row(segment) for segment in segments]


def function_tools(tools: Sequence[ToolSchema]) -> list[Json]:
    """A provider's own tools have no schema to give."""
    described = (tool for tool in tools if tool["type"] in ("function", "custom"))
    return [{"type": "function", "function": as_function(tool)} for tool in described]


def _row(segment: Segment) -> Json:
    sampled = ["usage" in note for note in segment.notes]
    while not sampled[-1]:  # what follows the last reply teaches nothing
        sampled.pop()
    names: dict[str, str] = {}
    return {
        "messages": [_message(message, names) for message in segment.messages[: len(sampled)]],
        # As text, or Arrow would give each schema the keys of all the others.
        "tools": wire.encode(function_tools(segment.tools)).decode(),
        "sampled": sampled,
        **whose(segment),
    }


def _message(stored: Message, names: dict[str, str]) -> Json:
    """`names` gathers the tool of each call so far."""
    parts = parts_of(stored)
    message: Json = {
        "role": "system" if stored["role"] == "developer" else stored["role"],
        "content": text_of(stored) if all(part["type"] == "text" for part in parts) else parts,
    }
    if stored.get("reasoning_content"):
        message["reasoning_content"] = stored["reasoning_content"]
    for call in stored.get("tool_calls") or ():
        names[call["id"]] = call["function"]["name"]
        function = {"name": call["function"]["name"], "arguments": arguments_object(call)}
        message.setdefault("tool_calls", []).append(
            {"id": call["id"], "type": "function", "function": function}
        )
    if stored["role"] == "tool":
        call_id = stored["tool_call_id"]
        message |= {"name": stored.get("name") or names.get(call_id, ""), "tool_call_id": call_id}
    return message
