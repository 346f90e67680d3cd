"""What the protocols share about tools, calls and content parts."""

import secrets
from collections.abc import Sequence
from typing import Any

from mimoagent.models import wire
from mimoagent.models.base import FinishReason
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Message, ToolSchema


class CallReader:
    """Puts the calls of one reply into stored form, given the request that it answers."""

    def __init__(self, messages: Sequence[Message], tools: Sequence[ToolSchema]) -> None:
        self._taken = {message.get("tool_call_id") for message in messages}
        self._custom = {tool["custom"]["name"] for tool in tools if tool["type"] == "custom"}

    def read(self, call_id: Any, name: Any, arguments: Any, *, custom: bool = False) -> Json:
        call_id, name = "" if call_id is None else str(call_id), wire.string(name)
        if not call_id or call_id in self._taken:
            call_id = secrets.token_hex(5)[:9]  # Mistral takes only nine letters or digits.
        self._taken.add(call_id)
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else wire.encode(arguments).decode()
        # A custom tool that was offered as a function is still recorded as custom.
        if not custom and name in self._custom:
            custom = True
            text = (_as_object(arguments) or {}).get("input")
            arguments = text if isinstance(text, str) else arguments
        elif not custom and not arguments.strip():
            arguments = "{}"
        function = {"name": name, "arguments": arguments}
        return {"id": call_id, "type": "custom" if custom else "function", "function": function}


def as_function(tool: ToolSchema) -> Json:
    """A tool's function. A custom tool becomes a function of one string, which every server takes."""
    if tool["type"] != "custom":
        return dict(tool["function"])
    custom = tool["custom"]
    about = "The tool's whole input, as plain text."
    if grammar := grammar_of(tool):
        about += f" It must match this {grammar['syntax']} grammar:\n{grammar['definition']}"
    return {
        "name": custom["name"],
        "description": custom.get("description", ""),
        "parameters": {
            "type": "object",
            "properties": {"input": {"type": "string", "description": about}},
            "required": ["input"],
        },
    }


def grammar_of(tool: ToolSchema) -> Json | None:
    """A custom tool's `syntax` and `definition`, which Chat nests and Responses does not."""
    form = tool["custom"].get("format") or {}
    if form.get("type") != "grammar":
        return None
    grammar = form.get("grammar", form)
    return {"syntax": grammar["syntax"], "definition": grammar["definition"]}


def arguments_object(call: Json) -> Json:
    """A stored call's arguments as the object that servers insist on, whatever the model wrote."""
    text = call["function"]["arguments"]
    if call.get("type") == "custom":
        return {"input": text}
    parsed = _as_object(text or "{}")
    return {"malformed_arguments": text} if parsed is None else parsed


def arguments_text(call: Json) -> str:
    """`arguments_object` as JSON: the model's own text wherever that will do."""
    text: str = call["function"]["arguments"]
    if call.get("type") != "custom" and _as_object(text) is not None:
        return text
    return wire.encode(arguments_object(call)).decode()


def _as_object(text: str) -> Json | None:
    try:
        value = wire.decode_strictly(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def parts_of(message: Message) -> list[Json]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def image_of(part: Json) -> Json:
    """The `url` and `detail` of an `image_url` part."""
    image = part["image_url"]
    return {"url": image} if isinstance(image, str) else dict(image)


def note_for(part: Json) -> str:
    """Stands in for a part that the protocol has no form for, such as audio or video."""
    kind = str(part.get("type")).removeprefix("input_").removesuffix("_url")
    return f"[{kind} left out: this model's protocol cannot carry it]"


def assistant_message(text: str, calls: list[Json], **fields: Any) -> Message:
    extras = {key: value for key, value in {"tool_calls": calls, **fields}.items() if value}
    return wire.encodable({"role": "assistant", "content": text, **extras})


def finish_reason(other_ending: FinishReason | None, calls: Sequence[Json]) -> FinishReason:
    """Servers disagree on how a whole reply with calls ends, so there the calls themselves decide."""
    return other_ending or ("tool_calls" if calls else "stop")
