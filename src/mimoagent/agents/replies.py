"""Reads a model's reply: whether it is well-formed, as a plug-in's need not be, and how it ends."""

import dataclasses
import json
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import Annotated, Literal, get_args

import msgspec

from mimoagent.errors import LimitExceededError, ModelQueryError
from mimoagent.models.base import FinishReason, Reply
from mimoagent.tools.base import ContentPart
from mimoagent.trajectory.messages import Usage
from mimoagent.trajectory.tokens import CallTokens

STOP_REASONS = {
    "length": "output_limit",
    "content_filter": "content_filter",
    "malformed": "malformed_calls",
    "paused": "unknown_ending",
    "unknown": "unknown_ending",
}
"""By the finish reason of an agent's last reply, where that was not a proper end."""


class RefusedError(LimitExceededError):
    """The provider's filter stopped a reply. That ends the rollout, also from within a subagent."""

    def __init__(self) -> None:
        super().__init__("The provider's content filter stopped the reply.", stop_reason="content_filter")


def empty_reply(finish_reason: str) -> LimitExceededError:
    stop_reason = STOP_REASONS.get(finish_reason, "empty_reply")
    return LimitExceededError("The model's reply was empty.", stop_reason=stop_reason)


class _Function(msgspec.Struct):
    """A missing name or missing arguments are the policy's mistake, and the toolbox tells it so."""

    name: str | None = None
    arguments: str | None = None


class _Call(msgspec.Struct):
    id: str
    function: _Function


class _Message(msgspec.Struct):
    role: Literal["assistant"]
    content: str | list[ContentPart] | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None


class _Fields(msgspec.Struct):
    message: _Message
    usage: dict[str, Annotated[int, msgspec.Meta(ge=0, le=sys.maxsize)]]
    finish_reason: str
    waited: Annotated[float, msgspec.Meta(ge=0, le=sys.maxsize)]
    flags: list[str]


_FINISH_REASONS = get_args(FinishReason)
_encode_strictly = json.JSONEncoder(allow_nan=False).encode
_CLASSES = {
    "message": dict,
    "usage": Usage,
    # The usual classes come first, since checking an abstract one is slow.
    "raw": dict | Mapping,
    "tokens": CallTokens | None,
    "flags": frozenset | Set,
    "discarded": tuple | Sequence,
}


@contextmanager
def reading_reply() -> Iterator[None]:
    """Turns what goes wrong with a reply's data into an error of this rollout alone."""
    try:
        yield
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise ModelQueryError(
            f"the model returned a malformed Reply: {error}", cause="malformed_reply"
        ) from error


def checked(reply: object) -> Reply:
    """The reply, with a finish reason that we do not know turned into `unknown`."""
    with reading_reply():
        if not isinstance(reply, Reply):
            raise TypeError(f"it is a {type(reply).__name__}")
        for name, expected in _CLASSES.items():
            if not isinstance(value := getattr(reply, name), expected):
                raise TypeError(f"its `{name}` is a {type(value).__name__}")
        fields = {name: getattr(reply, name) for name in _Fields.__struct_fields__}
        msgspec.convert(fields | {"usage": reply.usage.as_dict()}, _Fields)
        _encode_strictly([reply.message, reply.tokens and reply.tokens.error])
    for discarded in reply.discarded:
        checked(discarded)
    if reply.finish_reason in _FINISH_REASONS:
        return reply
    return dataclasses.replace(reply, finish_reason="unknown", flags=reply.flags | {"unknown_finish_reason"})
