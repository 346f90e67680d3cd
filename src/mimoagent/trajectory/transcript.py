"""The plain-text form of a message, for people who follow a rollout with `tail -f`."""

import textwrap
import time

from mimoagent.trajectory.messages import Message

_SHOWN = {"role", "content", "tool_calls", "name", "tool_call_id", "reasoning_content"}


def render_message(message: Message, number: int) -> str:
    heading = f"[{time.strftime('%m-%d %H:%M:%S')}] #{number:03d} {message['role'].upper()}"
    if message["role"] == "tool":
        heading += f"  tool={message.get('name')}  call_id={message.get('tool_call_id')}"
    lines = ["=" * 80, heading, "-" * 80]
    if reasoning := message.get("reasoning_content"):
        lines += ["reasoning:", textwrap.indent(str(reasoning), "  ")]
    content = message.get("content") or ""
    if isinstance(content, str):
        lines.append(content)
    else:
        lines += [part.get("text") or f"[{part.get('type')}]" for part in content]
    if calls := message.get("tool_calls"):
        lines.append("tool_calls:")
        for index, call in enumerate(calls, 1):
            function = call.get("function") or {}
            lines.append(f"  [{index}] {function.get('name')}  id={call.get('id')}")
            lines.append(textwrap.indent(str(function.get("arguments") or ""), "      "))
    if extras := sorted(message.keys() - _SHOWN):
        lines.append(f"extras: {', '.join(extras)}")
    return "\n".join(lines) + "\n"
