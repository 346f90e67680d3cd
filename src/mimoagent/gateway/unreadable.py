"""Lets a CLI go on after a call that could not be parsed, where plain text would end its turn.

The CLI is given a call of a tool that it does not have, and answers with an error. The model and the record
see neither: they have the reply as it was written, and then a notice.
"""

import itertools
import secrets
from dataclasses import replace

from mimoagent.models.base import Reply
from mimoagent.trajectory.messages import Message
from mimoagent.trajectory.recorder import Segment

NOTICE = "Error: a tool call in your reply could not be read, so nothing was run. Write the call again."
_ID_START = "unread"  # It has to survive a CLI that cuts ids to nine characters.
_MOST_IN_A_ROW = 3


def with_stand_in(reply: Reply, segment: Segment) -> Reply:
    """What the CLI is given for `reply`, which is the last message of `segment`."""
    endings = (note["finish_reason"] for note in reversed(segment.notes) if "finish_reason" in note)
    in_a_row = len(list(itertools.takewhile("malformed".__eq__, endings)))
    if not (segment.tools and 0 < in_a_row <= _MOST_IN_A_ROW):
        return reply
    function = {"name": "unreadable_call", "arguments": "{}"}
    call = {"id": _ID_START + secrets.token_hex(8), "type": "function", "function": function}
    return replace(reply, message={**reply.message, "tool_calls": [call]}, finish_reason="tool_calls", raw={})


def without_stand_in(message: Message) -> Message:
    """A message from the CLI as the model is to see it."""
    if message.get("tool_call_id", "").startswith(_ID_START):
        return {"role": "user", "content": NOTICE}
    if any(call["id"].startswith(_ID_START) for call in message.get("tool_calls") or ()):
        return {"role": "assistant", "content": message["content"]}
    return message
