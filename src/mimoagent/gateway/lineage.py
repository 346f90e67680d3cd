"""Says where a conversation came from that continues no segment. The wire does not tell, so it is inferred.

A wrong guess gives a segment the wrong name or parent. It never changes what the segment holds.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mimoagent.gateway.history import Node
from mimoagent.models.calls import arguments_object, parts_of
from mimoagent.trajectory.messages import Message, ToolSchema, text_of
from mimoagent.trajectory.recorder import Recorder, Segment

Kind = Literal["main", "subagent", "side", "undecided"]
Aside = Literal["side_call", "summary"] | None
"""What a request is known to be, if it is not a step of the work."""

# Claude Code and Codex may ask for a summary with their usual tools, and then only their words tell.
_SUMMARY_REQUESTS = ("Your task is to create a detailed summary of", "CONTEXT CHECKPOINT COMPACTION")
_RECENT_THREADS = 32
_RECENT_MESSAGES = 12
_SHORTEST_QUOTE = 4


@dataclass(eq=False, slots=True)
class Thread:
    """A segment, with its place in the history."""

    kind: Kind
    recorder: Recorder
    segment: Segment
    nodes: list[Node] = field(default_factory=list)
    aside: Aside = None
    busy: bool = False

    @property
    def open_calls(self) -> list[dict[str, Any]]:
        return (self.nodes and self.nodes[-1].message.get("tool_calls")) or []


@dataclass(frozen=True, slots=True)
class Origin:
    kind: Kind
    parent: Thread | None = None
    link: dict[str, Any] = field(default_factory=dict)
    continues: bool = False
    """Whether it is the parent's agent that goes on."""


def asks_for_summary(path: list[Node]) -> bool:
    latest = itertools.takewhile(lambda node: node.message["role"] != "assistant", reversed(path))
    prompts = [prompt for node in latest for prompt in _prompts(node.message)]
    asks = any(words in prompt for prompt in prompts for words in _SUMMARY_REQUESTS)
    return asks and any(node.origin for node in path)


def origin_of(path: list[Node], tools: Sequence[ToolSchema], aside: Aside, threads: list[Thread]) -> Origin:
    """Infers where a new conversation came from.

    `threads` is in the order of last use, and includes the main conversation.
    """
    agents = [thread for thread in reversed(threads) if thread.kind in ("main", "subagent")]
    main = next(thread for thread in agents if thread.kind == "main")
    # Only recent threads are kept, since a CLI that rewrites its history at every call has very many.
    del agents[_RECENT_THREADS:]
    source = _source_of_replies(path, agents)
    if aside or (not tools and main.segment.tools):
        return Origin("side", source or main, {"reason": aside or ("summary" if source else "side_call")})
    prompts = list(_new_prompts(path, agents))
    if spawn := _spawning_call(prompts, agents):
        return Origin("subagent", spawn[0], {"reason": "subagent", "call_id": spawn[1]})
    alike = [thread for thread in agents if _names(thread.segment.tools) == _names(tools)]
    if (source or alike) and _quotes_summary(prompts, threads):
        return _continuing(source or alike[0], "compaction")
    for thread in agents:
        if path[: len(thread.nodes)] == thread.nodes and thread.segment.tools != tools and source is thread:
            return _continuing(thread, "tools_changed")
        if thread.nodes[: len(path)] == path:
            return _continuing(thread, "retry")
    if source:
        return _continuing(source, "history_rewritten")
    return _unrelated(path, tools, main, main in alike)


def _unrelated(path: list[Node], tools: Sequence[ToolSchema], main: Thread, has_its_tools: bool) -> Origin:
    """The origin of a conversation that holds nothing that the model has said."""
    # A CLI that cannot resume starts over like this at each user turn.
    starts_over = has_its_tools and path[0] is main.nodes[0]
    if (calls := main.open_calls) and not starts_over:
        call = {"call_id": calls[0]["id"]} if len(calls) == 1 else {}
        return Origin("subagent", main, {"reason": "subagent", **call})
    if not tools:
        return Origin("side", main, {"reason": "side_call"})
    if has_its_tools:
        return _continuing(main, "history_rewritten")
    return Origin("subagent", main, {"reason": "subagent"})


def _continuing(parent: Thread, reason: str) -> Origin:
    return Origin(parent.kind, parent, {"reason": reason}, continues=True)


def _source_of_replies(path: list[Node], agents: list[Thread]) -> Thread | None:
    """The thread that has the last of the replies in `path`."""
    for node in reversed(path):
        for thread in agents if node.origin else ():
            if any(mine.origin is node.origin for mine in reversed(thread.nodes)):
                return thread
    return None


def _new_prompts(path: list[Node], agents: list[Thread]) -> Iterator[str]:
    known = {text for thread in agents for node in thread.nodes for text in _prompts(node.message)}
    return (text for node in path for text in _prompts(node.message) if text not in known)


def _prompts(message: Message) -> list[str]:
    if message["role"] == "tool":
        return []
    return [part["text"].strip() for part in parts_of(message) if part["type"] == "text"]


def _spawning_call(prompts: list[str], agents: list[Thread]) -> tuple[Thread, str] | None:
    """The recent call with the longest argument that a prompt ends with."""
    found = [
        (len(task), thread, call["id"])
        for thread in agents
        for node in reversed(thread.nodes[-_RECENT_MESSAGES:])
        for call in node.message.get("tool_calls") or ()
        for task in _strings(arguments_object(call))
        if len(task) >= _SHORTEST_QUOTE and any(p == task or p.endswith(f"\n{task}") for p in prompts)
    ]
    return max(found, key=lambda entry: entry[0])[1:] if found else None


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value.strip()
    elif isinstance(value, dict | list):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _strings(entry)


def _quotes_summary(prompts: list[str], threads: list[Thread]) -> bool:
    """Whether a prompt holds the last reply. CLIs trim a summary, so its last line of prose has to do."""
    last = next((t.nodes[-1] for t in reversed(threads) if t.nodes and t.nodes[-1].origin), None)
    if last is None or last.message.get("tool_calls"):
        return False
    text = text_of(last.message).replace("<summary>", "\n").replace("</summary>", "\n")
    lines = [line for line in map(str.strip, text.splitlines()) if len(line) >= _SHORTEST_QUOTE]
    return bool(lines) and any(lines[-1] in prompt for prompt in prompts)


def _names(tools: Sequence[ToolSchema]) -> list[Any]:
    return [tool[tool["type"]].get("name") for tool in tools]
