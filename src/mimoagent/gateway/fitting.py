"""Gives messages the form that the model's protocol takes, so that the record holds what the model saw."""

import itertools

from mimoagent.gateway.dialects.base import content_of, text_part
from mimoagent.gateway.rules import Rules
from mimoagent.models.anthropic.request import content_blocks
from mimoagent.models.calls import note_for, parts_of
from mimoagent.models.wire import Json, without
from mimoagent.trajectory.messages import Message, text_of

_INSTRUCTING = ("system", "developer")


def fit(messages: list[Message], rules: Rules) -> list[Message]:
    if rules.passes_through and rules.target != "anthropic":
        return messages
    if rules.target != "responses":
        messages = _with_one_system_message(messages, rules)
    return messages if rules.passes_through else [_translated(message, rules) for message in messages]


def _with_one_system_message(messages: list[Message], rules: Rules) -> list[Message]:
    """Many chat templates, and most servers of Messages, take instructions only once and at the start."""
    leading = list(itertools.takewhile(lambda message: message["role"] in _INSTRUCTING, messages))
    parts = [part for message in leading for part in parts_of(message)]
    fitted = [{"role": "system", "content": content_of(parts)}] if parts else []
    for message in messages[len(leading) :]:
        if message["role"] in _INSTRUCTING:
            rules.flag("system_as_user", "a system entry after the conversation's start")
            message = {**message, "role": "user"}
        fitted.append(message)
    return fitted


def _translated(message: Message, rules: Rules) -> Message:
    if message.get("is_error"):  # Only the Messages protocol has a field for a failed result.
        message = {**without(message, "is_error"), "content": [text_part("[error]"), *parts_of(message)]}
    if isinstance(message["content"], str):
        return message
    parts = [_carried(part, rules) for part in message["content"]]
    if all(part["type"] == "text" for part in parts):  # Not every server takes a list of parts.
        return {**message, "content": text_of({"content": parts})}
    return {**message, "content": parts}


def _carried(part: Json, rules: Rules) -> Json:
    if part["type"] == "text":
        return part
    if rules.target == "anthropic":
        fits = content_blocks({"content": [part]})[0]["type"] != "text"
    elif part["type"] == "file":
        fits = rules.target == "responses" or "file_data" in part["file"]
    else:
        fits = part["type"] == "image_url"
    if fits:
        return part
    rules.flag("dropped_content", part["type"])
    return text_part(note_for(part))
