"""Arranges a rollout's segments as they are read: calls with their results, branches where they began.

A thread is one agent's conversation, through its compactions. Each item has an `id` that stays the same as
the record grows, so that the page can keep what is already drawn.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from mimoagent.trajectory.messages import Message, text_of
from mimoagent.trajectory.recorder import Segment
from mimoagent.trajectory.views import fenced_call, nested_calls
from mimoagent.viewer.screens import screen

Json = dict[str, Any]
_PREVIEWS = 30
_PREVIEW_CHARS = 160
_MARKS = ("failed", "malformed", "interrupted", "blocked", "hint")
_screen = lru_cache(maxsize=2048)(screen)
"""A rollout in progress is arranged anew at every step, and colours are slow to read."""


def threads(segments: Mapping[str, Segment]) -> list[Json]:
    """Those that are no other's branch, the policy's first."""
    return _Arranger(segments).roots()


def separate_items(segment: Segment) -> list[Json]:
    """An item for each message, with no result joined to its call."""
    return [
        _item(item_id(segment.name, index), message, {}) for index, message in enumerate(segment.messages)
    ]


def item_id(segment: str, index: int) -> str:
    return f"{segment}:{index}"


class _Arranger:
    def __init__(self, segments: Mapping[str, Segment]) -> None:
        self._roots: list[Segment] = []
        self._branches = defaultdict[tuple[str, int], list[Segment]](list)
        self._continuations: dict[str, Segment] = {}
        earlier: dict[str, Segment] = {}
        for segment in segments.values():
            link = segment.parent or _original_link(segment, earlier)
            if (parent := earlier.get(link.get("segment", ""))) is None:
                self._roots.append(segment)
            elif self._continues(segment, parent, link["at"]):
                self._continuations[parent.name] = segment
            else:
                self._branches[parent.name, min(max(0, link["at"]), len(parent.messages))].append(segment)
            earlier[segment.name] = segment

    def roots(self) -> list[Json]:
        return [self._thread(root) for root in sorted(self._roots, key=lambda root: root.role != "policy")]

    def _continues(self, segment: Segment, parent: Segment, at: int) -> bool:
        is_free = parent.name not in self._continuations
        return segment.agent == parent.agent and at >= len(parent.messages) and is_free

    def _thread(self, first: Segment) -> Json:
        items: list[Json] = []
        calls: dict[str, Json] = {}
        segment: Segment | None = first
        steps = 0
        while segment:
            if segment is not first:
                link = segment.parent or {}
                about = {"reason": link.get("reason"), "trigger": link.get("trigger")}
                items.append({"type": "rewrite", "id": segment.name, **about})
            self._add_branches(segment, 0, items, calls)
            for index, (message, note) in enumerate(zip(segment.messages, segment.notes, strict=True)):
                item = _place(item_id(segment.name, index), message, note, items, calls)
                if item and item["type"] == "step":
                    steps = item["number"] = steps + 1
                self._add_branches(segment, index + 1, items, calls)
            segment = self._continuations.get(segment.name)
        return {
            "type": "thread",
            "id": first.name,
            "agent": first.agent,
            "role": first.role,
            "reason": (first.parent or {}).get("reason"),
            "tools": first.tools,
            "steps": steps,
            "items": items,
        }

    def _add_branches(self, segment: Segment, at: int, items: list[Json], calls: dict[str, Json]) -> None:
        for branch in self._branches.get((segment.name, at), ()):
            call = calls.get((branch.parent or {}).get("call_id", ""))
            (call["threads"] if call else items).append(self._thread(branch))


def _original_link(segment: Segment, earlier: Mapping[str, Segment]) -> Json:
    """The original records no parents, but the result of a call to a subagent may name its log."""
    is_ours = any("time" in note for note in segment.notes[:1])
    for parent in () if is_ours or not segment.messages else earlier.values():
        for index, message in enumerate(parent.messages):
            if message["role"] == "tool" and f"agent_msgs/{segment.name}.log" in text_of(message):
                return {"segment": parent.name, "at": index}
    return {}


def _place(name: str, message: Message, note: Json, items: list[Json], calls: dict[str, Json]) -> Json | None:
    """Adds a message where it belongs. Returns its item, if it is one of its own."""
    if note.get("copied"):
        if not items or items[-1]["type"] != "carried":
            items.append({"type": "carried", "id": name, "count": 0, "previews": []})
        items[-1]["count"] += 1
        if items[-1]["count"] <= _PREVIEWS:
            items[-1]["previews"].append([message["role"], _preview(message)])
        return None
    item = _item(name, message, note)
    call = calls.get(message.get("tool_call_id", ""))
    if message["role"] == "tool" and call and call["result"] is None:
        call["result"] = item
        return None
    calls.update((call["id"], call) for call in item["calls"])
    items.append(item)
    return item


def _item(name: str, message: Message, note: Json) -> Json:
    item: Json = {"id": name, "parts": _parts(message), "marks": _marks(note), "seconds": note.get("seconds")}
    if fenced_call(message, note):
        message = message | {"role": "tool"}
    elif nested := nested_calls(note):
        item["nested"] = [_nested(call) for call in nested]
    if message["role"] == "assistant" and "usage" in note:
        item |= {"type": "step", **_reply_notes(note)}
    else:
        item |= {"type": "message", "role": message["role"]}
    item["reasoning"] = str(message.get("reasoning_content") or "")
    item["calls"] = [_call(call) for call in message.get("tool_calls") or ()]
    return item


def _reply_notes(note: Json) -> Json:
    captured = note.get("tokens") or {}
    return {
        "usage": note["usage"],
        "finish": note.get("finish_reason"),
        "waited": note.get("waited"),
        "captured": "sampled" in captured,
        "capture_error": captured.get("error"),
    }


def _call(call: Json) -> Json:
    function = call.get("function") or {}
    return {
        "id": call.get("id"),
        "name": str(function.get("name") or ""),
        "arguments": function.get("arguments") or "",
        "result": None,
        "threads": [],
    }


def _nested(call: Json) -> Json:
    """A call that a script made."""
    parts = [_screen(str(call.get("output", "")))]
    result = {"parts": parts, "marks": _marks(call), "seconds": call.get("seconds")}
    return _call({"function": call}) | {"result": result}


def _marks(note: Json) -> list[str]:
    return [mark for mark in _MARKS if note.get(mark)]


def _preview(message: Message) -> str:
    names = (_call(call)["name"] for call in message.get("tool_calls") or ())
    return text_of(message)[:_PREVIEW_CHARS] or ", ".join(names)


def _parts(message: Message) -> list[Json]:
    """What a model said is shown as it was sampled. Any other message may hold a program's output."""
    content = message.get("content") or []
    parts = [{"text": content}] if isinstance(content, str) else [_part(part) for part in content]
    if message["role"] == "assistant":
        return parts
    return [_screen(part["text"]) if "text" in part else part for part in parts]


def _part(part: Json) -> Json:
    kind = part.get("type")
    if kind == "text":
        return {"text": str(part["text"])}
    if kind == "input_audio":
        return {"media": "data:audio/{format};base64,{data}".format_map(part[kind])}
    if kind in ("image_url", "video_url"):
        return {"media": str(part[kind]["url"] if isinstance(part[kind], dict) else part[kind])}
    return {"other": part}
