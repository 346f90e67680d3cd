"""Seeded properties of the stream parsers."""

import itertools
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mimoagent.models import failures, wire
from mimoagent.models.anthropic import reply as anthropic_reply
from mimoagent.models.calls import CallReader
from mimoagent.models.chat import reply as chat_reply
from mimoagent.models.responses import reply as responses_reply
from mimoagent.models.transport import MALFORMED
from mimoagent.testing import Call, Request, Turn, anthropic, chat, responses
from mimoagent.testing.dialect import answer_for
from mimoagent.trajectory.messages import Usage
from tests.models.support import HELLO, PROTOCOLS, answered, make_model

SIDES = {
    "chat": (chat, chat_reply),
    "responses": (responses, responses_reply),
    "anthropic": (anthropic, anthropic_reply),
}
BODY = {"model": "m", "stream_options": {"include_usage": True}, "include": ["reasoning.encrypted_content"]}
REQUEST = Request("any", {}, BODY, [], [], 0)
each_protocol = pytest.mark.parametrize("name", PROTOCOLS)

text = st.text(max_size=20)
counts = st.integers(1, 10**6)
turns = st.builds(
    Turn,
    text=text,
    calls=st.lists(st.builds(Call, st.just("f"), st.dictionaries(text, text, max_size=2)), max_size=3),
    reasoning=st.none() | text,
    usage=st.builds(Usage, counts, counts, counts, counts),
)
junk = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from(["", "x", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "x"]), inner),
    max_leaves=3,
)


def split(data, whole):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=12)))
    return [whole[start:end] for start, end in itertools.pairwise([0, *cuts, len(whole)])]


def events_of(name, turn):
    return [event for event in SIDES[name][0].events(answer_for(turn, 1, 0), REQUEST) if event != "[DONE]"]


def assemble(name, events):
    assembler = SIDES[name][1].StreamAssembler()
    for event in events:
        failures.raise_if_error(event)
        assembler.add(event)
    return assembler.body()


def parse(name, body):
    return SIDES[name][1].parse(body, CallReader([], []))


@given(
    st.lists(
        st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), min_size=1), min_size=1)
    ),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.data(),
)
def test_events_survive_any_chunking_and_line_ending(events, end, data):
    frames = [[": ping", "", "event: x", *(f"data: {line}" for line in lines), ""] for lines in events]
    whole = "".join(line + end for frame in frames for line in frame) + f"data: unfinished{end}"
    splitter = wire.EventSplitter()

    got = [event for chunk in split(data, whole.encode()) for event in splitter.feed(chunk)]

    assert got == ["\n".join(lines).encode() for lines in events]


@each_protocol
@given(turn=turns)
def test_a_stream_gives_the_same_reply_as_a_whole_body(name, turn):
    reply = parse(name, assemble(name, events_of(name, turn)))

    assert reply == parse(name, SIDES[name][0].reply(answer_for(turn, 1, 0), REQUEST))
    assert (reply.message["content"], reply.usage) == (turn.text, turn.usage)
    arguments = [json.loads(call["function"]["arguments"]) for call in reply.message.get("tool_calls", [])]
    assert arguments == [call.arguments for call in turn.calls]


@each_protocol
@given(turn=turns)
def test_no_stream_that_ends_early_is_taken_for_a_reply(name, turn):
    events = events_of(name, turn)
    needed = len(events) - 1 if name == "chat" else len(events)  # Chat's usage comes after its end
    assert all(assemble(name, events[:count]) is None for count in range(needed))


@given(st.lists(st.text(min_size=1), min_size=1, max_size=4), st.data())
def test_chat_calls_may_interleave_and_split_surrogate_pairs(values, data):
    def utf16_units(text):
        raw = text.encode("utf-16-le")
        return "".join(chr(int.from_bytes(raw[at : at + 2], "little")) for at in range(0, len(raw), 2))

    arguments = [json.dumps({"x": value}, ensure_ascii=False) for value in values]
    events = [
        {
            "choices": [
                {"delta": {"tool_calls": [{"index": index, "id": f"c{index}", "function": {"name": "f"}}]}}
            ]
        }
        for index in range(len(values))
    ]
    left = [split(data, utf16_units(whole)) for whole in arguments]
    for index in data.draw(st.permutations([index for index, pieces in enumerate(left) for _ in pieces])):
        call = {"index": index, "function": {"arguments": left[index].pop(0)}}
        events.append({"choices": [{"delta": {"tool_calls": [call]}}]})
    events.append({"choices": [{"finish_reason": "tool_calls"}]})

    reply = parse("chat", assemble("chat", [wire.decode(json.dumps(event).encode()) for event in events]))

    assert [call["function"]["arguments"] for call in reply.message["tool_calls"]] == arguments


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@each_protocol
@given(replacement=junk)
@settings(max_examples=15)
def test_a_stream_with_any_one_wrong_field_is_refused_or_can_be_saved_and_replayed(name, replacement):
    model = make_model({"protocol": name})
    events = json.loads(json.dumps(events_of(name, Turn("Text.", [Call("f", {"x": 1})], "Hm."))))
    for holder, key in list(places(events)):
        right, holder[key] = holder[key], replacement
        try:
            reply = parse(name, assemble(name, events))
        except (failures.Failure, *MALFORMED):
            pass
        else:
            saved = msgspec.json.decode(msgspec.json.encode(reply.message))
            assert isinstance(saved["content"], str)
            assert json.loads(
                model.request_body(HELLO + (answered(reply) if "tool_calls" in saved else [saved]))
            )
        holder[key] = right
