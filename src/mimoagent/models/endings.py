"""Acts on the reason that a reply gives for its end."""

import logging
from dataclasses import replace

from mimoagent.models import wire
from mimoagent.models.base import FinishReason, Reply, WindowFilledError
from mimoagent.models.calls import assistant_message, finish_reason
from mimoagent.models.failures import Failure
from mimoagent.models.meanings import ENDINGS, Kind
from mimoagent.trajectory.messages import text_of

log = logging.getLogger(__name__)


def ended(reply: Reply, reason: str | None, upstream_reason: str | None = None) -> Reply:
    """`reply` with its finish reason. Raises `WindowFilledError`, or a `Failure` if it was broken off.

    A proxy says `stop` or `error` for an ending that Chat has no word for, and adds the `upstream_reason`.
    """
    meaning, upstream = _meaning(reason), _meaning(upstream_reason)
    if upstream_reason and (meaning == "stop" or (reason == "error" and upstream not in ("stop", "unknown"))):
        reason, meaning = upstream_reason, upstream
    if meaning is Kind.OVERFLOW:
        raise WindowFilledError(replace(reply, finish_reason="length"))
    if isinstance(meaning, Kind):
        raise Failure(meaning, f"the server broke off the reply ({reason})")
    calls = reply.message.get("tool_calls") or ()
    if meaning == "malformed":
        written = [f"{call['function']['name']}({call['function']['arguments']})" for call in calls]
        text = "\n".join(filter(None, [text_of(reply.message), *written]))
        message = assistant_message(text, [], reasoning_content=reply.message.get("reasoning_content"))
        return replace(reply, message=message, finish_reason=meaning)
    if meaning == "unknown":
        log.warning("A reply ended for an unknown reason: %.100r", reason)
        return replace(reply, finish_reason=meaning, flags=reply.flags | {"unknown_finish_reason"})
    return replace(reply, finish_reason=finish_reason(None if meaning == "stop" else meaning, calls))


def _meaning(reason: str | None) -> FinishReason | Kind:
    return ENDINGS.get(wire.string(reason).lower(), "unknown")
