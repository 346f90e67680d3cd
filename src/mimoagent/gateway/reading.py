"""Reads requests into the stored form. Of one that goes on from a recent one, only the end is read."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from mimoagent.gateway.dialects.anthropic import request as anthropic
from mimoagent.gateway.dialects.base import Request
from mimoagent.gateway.dialects.chat import request as chat
from mimoagent.gateway.dialects.responses import request as responses
from mimoagent.gateway.fitting import fit
from mimoagent.gateway.rules import ProtocolName, Refusal, Rules
from mimoagent.models import wire
from mimoagent.models.wire import Json, without


def _is_assistant(message: Json) -> bool:
    return bool(message["role"] == "assistant")


class _Form(NamedTuple):
    read: Callable[[Json, Rules], Request]
    head_keys: tuple[str, ...]
    history_key: str
    is_from_model: Callable[[Json], bool] = _is_assistant


_FORMS: dict[ProtocolName, _Form] = {
    "chat": _Form(chat.read, ("tools",), "messages"),
    "responses": _Form(responses.read, ("instructions", "tools"), "input", responses.is_from_model),
    "anthropic": _Form(anthropic.read, ("system", "tools"), "messages"),
}
_CONVERSATIONS = 4
_UNSETTLED_TURNS = 2
"""CLIs move their cache marks among the last turns, so those are always read again."""


@dataclass(frozen=True, slots=True, eq=False)
class _Beginning:
    """A request up to the start of one of the model's turns: as it came, and as it was read."""

    head: list[object]
    items: list[Json]
    request: Request


class Reader:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._form = _FORMS[rules.source]
        self._recent: deque[_Beginning] = deque(maxlen=_CONVERSATIONS)

    def read(self, body: Json) -> Request:
        """Reads a request's body into the stored form. Raises `Refusal`, or one of `MALFORMED`."""
        form = self._form
        head, items = [body.get(key) for key in form.head_keys], body.get(form.history_key)
        if not isinstance(items, list):
            return _checked(self._read_all(body), body)
        known = next((known for known in self._recent if self._goes_on_from(known, head, items)), None)
        if known:
            self._recent.remove(known)
            end = self._read_all(
                {**without(body, *form.head_keys), form.history_key: items[len(known.items) :]}
            )
            messages = known.request.messages + end.messages
            request = replace(known.request, messages=messages, settings=end.settings)
        else:
            request = self._read_all(body)
        self._remember(head, items, _checked(request, body))
        return request

    def _read_all(self, body: Json) -> Request:
        request = self._form.read(body, self._rules)
        request.messages = fit(request.messages, self._rules)
        return request

    def _remember(self, head: list[object], items: list[Json], request: Request) -> None:
        cut = _start_of_last_turns(items, self._form.is_from_model)
        stored_cut = _start_of_last_turns(request.messages, _is_assistant)
        if cut and stored_cut and not _declare_tools(items[cut - 1 :]):
            beginning = replace(request, messages=request.messages[:stored_cut])
            self._recent.appendleft(_Beginning(head, items[:cut], beginning))

    def _goes_on_from(self, known: _Beginning, head: list[object], items: list[Json]) -> bool:
        cut = len(known.items)
        return (
            cut < len(items)
            and self._form.is_from_model(items[cut])
            and items[:cut] == known.items
            and head == known.head
            and not _declare_tools(items[cut:])
        )


def _declare_tools(items: list[Json]) -> bool:
    """Such items of Responses add to the request's tools, and may give no message."""
    return any("tools" in item for item in items)


def _start_of_last_turns(items: list[Json], is_from_model: Callable[[Json], bool]) -> int:
    """Where the last few turns begin, or 0 if there are too few."""
    turns = 0
    for index in range(len(items) - 1, 0, -1):
        turns += is_from_model(items[index]) and not is_from_model(items[index - 1])
        if turns == _UNSETTLED_TURNS:
            return index
    return 0


def _checked(request: Request, body: Json) -> Request:
    if not isinstance(body.get("stream_options") or {}, dict):
        raise Refusal("`stream_options` must be an object.")
    if all(message["role"] == "system" for message in request.messages):
        raise Refusal("The request has no messages.")
    # Asked to search with no tool to do it, the model would make its findings up.
    if body.get("tools") and not request.tools:
        raise Refusal("None of the request's tools is available to this sandbox.")
    for tool in request.tools:
        if tool["type"] in ("function", "custom") and not wire.string(tool[tool["type"]].get("name")):
            raise Refusal("Every tool needs a name.")
    return request
