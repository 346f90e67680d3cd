"""Every message of a rollout's requests, once, in a tree whose paths are those requests.

A CLI echoes a reply in its own form: arguments re-serialised, text trimmed, reasoning dropped, ids changed.
The tree holds the model's original, and knows it again by meaning.
"""

import itertools
import operator
import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

import msgspec
import xxhash

from mimoagent.gateway.unreadable import without_stand_in
from mimoagent.models import wire
from mimoagent.models.calls import arguments_object, parts_of
from mimoagent.models.reasoning import without_bound_reasoning
from mimoagent.models.wire import Json
from mimoagent.trajectory.messages import Message, text_of

_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_SHORTEST_CUT_ID = 9  # Some CLIs cut call ids to this length, which Mistral demands.


@dataclass(eq=False, slots=True)
class Node:
    message: Message
    """As the model is sent it, unless it holds thinking that was signed after another history."""
    origin: "Node | None" = None
    """For a reply, or a copy of one: the node at which the model gave it."""
    echoed: bool = False
    children: dict[Hashable, "Node"] = field(default_factory=dict)
    replies: list["Node"] = field(default_factory=list)


class History:
    def __init__(self) -> None:
        self._root = Node({})
        self._replies: defaultdict[Hashable, list[Node]] = defaultdict(list)
        self._last: tuple[list[Message], list[Node]] = [], []

    def path(self, messages: list[Message]) -> list[Node]:
        """A node for each message of a request. What is new is added."""
        path = self._known_beginning(messages)
        node = path[-1] if path else self._root
        echo: Message = {}
        original: Message = {}
        for message in map(without_stand_in, messages[len(path) :]):
            if message["role"] == "assistant":
                node = self._echoed(node, _key(message), message, path)
                echo, original = message, node.message
            else:
                message = _with_original_id(message, echo, original)
                if (key := _key(message)) not in node.children:
                    node.children[key] = Node(message)
                node = node.children[key]
            path.append(node)
        self._last = messages, path
        return path

    def add_reply(self, parent: Node, message: Message) -> Node:
        node = Node(message)
        node.origin = node
        parent.replies.append(node)
        self._replies[_meaning(message)].append(node)
        return node

    def _known_beginning(self, messages: list[Message]) -> list[Node]:
        """The nodes of the leading turns whose messages are the same objects as in the last request."""
        before, path = self._last
        same = len(list(itertools.takewhile(bool, map(operator.is_, messages[:-1], before))))
        while same and messages[same]["role"] != "assistant":
            same -= 1
        return path[:same]

    def _echoed(self, parent: Node, key: Hashable, echo: Message, path: list[Node]) -> Node:
        # A reply's first echo shows the CLI's form of it. A later change, such as pruning, is meant.
        for reply in reversed(parent.replies):
            if reply.echoed:
                break
            if _resembles(echo, reply.message):
                reply.echoed = True
                parent.children[key] = reply
                if reply not in (same := self._replies[_meaning(echo)]):
                    same.append(reply)
                break
        if key not in parent.children:
            parent.children[key] = self._moved(parent, echo, path)
        return parent.children[key]

    def _moved(self, parent: Node, echo: Message, path: list[Node]) -> Node:
        """For an echo in a new form or a new place, as after a compaction, or for the CLI's own words."""
        meaning = _meaning(echo)
        candidates = self._replies.get(meaning, []) if any(meaning) else []
        # Look among the replies that no request has echoed yet, wherever they were made.
        if not candidates and echo.get("tool_calls"):
            fresh = (reply for same in self._replies.values() for reply in same if not reply.echoed)
            candidates = [r for r in fresh if _same_ids(echo, r.message) and _resembles(echo, r.message)][-1:]
        # A CLI that resumes may give the calls new ids, so compare the replies at this place by content.
        if not candidates and echo.get("tool_calls"):
            candidates = [reply for reply in parent.replies if _gist(reply.message) == _gist(echo)][-1:]
        used = {node.origin for node in path} if len(candidates) > 1 or not meaning[1] else set()
        origin = next((reply for reply in candidates if reply not in used), None)
        if origin is None:
            return Node(self._with_its_additions(echo))
        known = (child for child in parent.children.values() if child.origin is origin)
        return next(known, None) or Node(origin.message, origin)

    def _with_its_additions(self, echo: Message) -> Message:
        """A reply that the CLI has edited still needs what a Chat provider added to it."""
        replies = (reply.message for same in self._replies.values() for reply in same)
        same_calls = (reply for reply in replies if echo.get("tool_calls") and _same_ids(echo, reply))
        original = next(same_calls, None)
        if original is None or original.keys() & {"anthropic_blocks", "responses_items"}:
            return echo
        original = without_bound_reasoning(original)
        calls = [
            {**theirs, **mine, "id": theirs["id"]}
            for mine, theirs in zip(echo["tool_calls"], original["tool_calls"], strict=True)
        ]
        edited = {**original, "content": echo["content"], "tool_calls": calls}
        if parts := original.get("chat_fields", {}).get("content"):
            parts = [part for part in parts if part["type"] != "text"] + parts_of(echo)
            edited["chat_fields"] = {**original["chat_fields"], "content": parts}
        return edited


def _key(message: Message) -> Hashable:
    """A cheap key for a message. It ignores only what CLIs add and drop between requests."""
    content = message["content"]
    if message["role"] == "assistant":
        calls = message.get("tool_calls") or ()
        return (content, *((call["id"], *call["function"].values()) for call in calls))
    if not isinstance(content, str) or "responses_items" in message:
        content = xxhash.xxh3_128_digest(wire.encode([content, message.get("responses_items")]))
    label = message["tool_call_id"] if "tool_call_id" in message else message.get("name")
    return message["role"], content, label, message.get("is_error")


def _meaning(message: Message) -> tuple[str, tuple[Hashable, ...]]:
    calls = message.get("tool_calls") or ()
    return _words(message), tuple((_bare(call["id"]), _action(call)) for call in calls)


def _gist(message: Message) -> Hashable:
    return _words(message), *map(_action, message.get("tool_calls") or ())


def _words(message: Message) -> str:
    return "".join(text_of(message).split())


def _bare(call_id: str) -> str:
    return _NOT_ALPHANUMERIC.sub("", call_id)


def _action(call: Json) -> tuple[str, bytes]:
    return call["function"]["name"], xxhash.xxh3_128_digest(_encode_sorted(arguments_object(call)))


def _same_ids(echo: Message, reply: Message) -> bool:
    echoed, given = ([_bare(call["id"]) for call in m.get("tool_calls") or ()] for m in (echo, reply))
    return len(echoed) == len(given) and all(
        mine == theirs or (len(mine) >= _SHORTEST_CUT_ID and theirs.startswith(mine))
        for mine, theirs in zip(echoed, given, strict=True)
    )


def _resembles(echo: Message, reply: Message) -> bool:
    """Whether `echo`, which stands where `reply` was given, is that reply."""
    echoed, given = echo.get("tool_calls") or (), reply.get("tool_calls") or ()
    if echoed or given:
        return _same_ids(echo, reply) or list(map(_action, echoed)) == list(map(_action, given))
    # Some CLIs cut reasoning out of the text, and others put it in.
    mine, theirs = _words(echo), _words(reply)
    return mine in theirs or theirs in mine


def _with_original_id(message: Message, echo: Message, original: Message) -> Message:
    if "tool_call_id" in message:
        for mine, theirs in zip(echo.get("tool_calls") or (), original.get("tool_calls") or (), strict=True):
            if mine["id"] == message["tool_call_id"]:
                return {**message, "tool_call_id": theirs["id"]}
    return message
