"""What is particular to one protocol, or to some of its servers."""

import json

import pytest

from mimoagent.models import failures
from mimoagent.models.anthropic import reply as anthropic_reply
from mimoagent.models.calls import CallReader
from mimoagent.models.chat import reply as chat_reply
from mimoagent.models.failures import Failure, Kind
from mimoagent.models.responses import reply as responses_reply
from mimoagent.testing import Call
from mimoagent.trajectory.messages import Usage
from tests.models.support import BASH, HELLO, answered, make_model


def body(messages, tools=(), **block):
    return json.loads(make_model(block).request_body(messages, tools))


def assembled(module, events):
    assembler = module.StreamAssembler()
    for event in events:
        assembler.add(event)
    return module.parse(assembler.body(), CallReader([], []))


def chat_stream(*deltas):
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    return assembled(chat_reply, [*events, {"choices": [{"finish_reason": "stop"}]}])


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_chat_replays_reasoning_under_the_name_that_it_came_with(field):
    message = chat_stream({field: "Let me "}, {field: "see."}, {"content": "Yes."}).message
    assert message["reasoning_content"] == "Let me see."
    assert body([message])["messages"] == [{"role": "assistant", "content": "Yes.", field: "Let me see."}]


def piece(index, call_id, name, arguments):
    return {
        "tool_calls": [{"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}]
    }


@pytest.mark.parametrize(
    "pieces",
    [
        [(0, "a", "f", '{"x"'), (0, "a", "f", ":1}"), (1, "b", "f", "{}")],
        [(0, "a", "f", '{"x":1}'), (0, "b", "f", "{}")],
        [(None, None, "f", '{"x"'), (None, None, None, ":1}"), (None, None, "f", "")],
        [(0, "a", "f", '{"x"'), (0, "other", "", ":1}"), (1, "b", "f", None)],
        [(0, "a", "f", {"x": 1}), (1, "b", "f", {})],
    ],
    ids=["repeated-heads", "one-index", "no-index", "changing-id", "objects"],
)
def test_chat_reads_calls_however_a_server_streams_them(pieces):
    reply = chat_stream(*(piece(*fields) for fields in pieces))
    assert [call["function"] for call in reply.message["tool_calls"]] == [
        {"name": "f", "arguments": '{"x":1}'},
        {"name": "f", "arguments": "{}"},
    ]
    assert reply.finish_reason == "tool_calls"


def test_chat_replays_a_signature_on_a_call():
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    call["extra_content"] = {"google": {"thought_signature": "abc"}}
    assert body([chat_stream({"tool_calls": [call]}).message])["messages"][0]["tool_calls"] == [call]


def test_chat_sends_no_field_of_ours():
    message = {
        "role": "assistant",
        "content": "A.",
        "responses_items": [{}],
        "anthropic_blocks": [{}],
        "x": 1,
    }
    assert body([message]) == {"model": "some-model", "messages": [{"role": "assistant", "content": "A."}]}


def test_responses_stores_nothing_and_asks_for_encrypted_reasoning():
    messages = [{"role": "system", "content": "Be brief."}, *HELLO]
    sent = body(messages, [BASH], protocol="responses", model_kwargs={"include": ["other"]})

    assert (sent["instructions"], sent["store"], len(sent["input"])) == ("Be brief.", False, 1)
    assert sent["include"] == ["other", "reasoning.encrypted_content"]
    assert sent["tools"] == [{"type": "function", "strict": False, **BASH["function"]}]
    assert "include" not in body(HELLO, protocol="responses", model_kwargs={"include": None})
    assert body(HELLO, protocol="responses")["instructions"] == ""


def test_responses_takes_the_items_from_the_stream_when_the_last_event_has_none():
    items = [
        {"type": "reasoning", "summary": [{"text": "Short."}], "content": [{"text": "Whole."}]},
        {"type": "message", "role": "assistant", "phase": "final_answer", "content": [{"text": "Hi."}]},
    ]
    events = [{"type": "response.output_item.done", "item": item} for item in items]

    message = assembled(responses_reply, [*events, {"type": "response.completed", "response": {}}]).message

    assert (message["content"], message["reasoning_content"]) == ("Hi.", "Whole.")
    assert body([message], protocol="responses")["input"] == items


def test_responses_reads_an_overflow_in_a_failed_response():
    assembler = responses_reply.StreamAssembler()
    error = {"code": "context_length_exceeded", "message": "Too much."}
    assembler.add({"type": "response.failed", "response": {"error": error}})
    with pytest.raises(Failure) as caught:
        failures.raise_if_error(assembler.body())
    assert caught.value.kind is Kind.OVERFLOW


async def test_anthropic_marks_the_last_two_user_turns_and_merges_neighbours(serve):
    server, model = serve([Call("bash")] * 3, "anthropic")
    messages = list(HELLO)
    for _ in range(3):
        messages += answered(await model.query(messages))
    await model.query([*messages, *HELLO])

    turns = server.requests[-1].body["messages"]
    marks = [["cache_control" in block for block in turn["content"]] for turn in turns]
    assert marks == [[False], [False], [False], [False], [True], [False], [False, True]]


def test_anthropic_max_tokens():
    blocks = [{}, {"default_max_tokens": 7}, {"default_max_tokens": 7, "model_kwargs": {"max_tokens": 9}}]
    assert [body(HELLO, protocol="anthropic", **block)["max_tokens"] for block in blocks] == [32_000, 7, 9]


def test_anthropic_user_id_is_fixed_for_a_rollout():
    model = make_model({"protocol": "anthropic", "set_user_id": True})
    one, two = model.for_rollout(), model.for_rollout()
    ids = [json.loads(view.request_body(HELLO))["metadata"]["user_id"] for view in (one, one, two)]
    assert ids[0] == ids[1] != ids[2]
    assert "metadata" not in body(HELLO, protocol="anthropic")


def test_anthropic_replays_thinking_blocks_when_there_are_no_raw_ones():
    thinking = [{"type": "redacted_thinking", "data": "abc"}]
    message = {"role": "assistant", "content": "A.", "thinking_blocks": thinking}
    sent = body([*HELLO, message], protocol="anthropic")["messages"][1]["content"]
    assert sent == [*thinking, {"type": "text", "text": "A."}]


def test_anthropic_keeps_counts_that_the_last_event_blanks():
    events = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 5, "cache_read_input_tokens": 9}}},
        {"type": "message_delta", "delta": {}, "usage": {"input_tokens": 0, "output_tokens": 3}},
        {"type": "message_stop"},
    ]
    assert assembled(anthropic_reply, events).usage == Usage(5, 3, 9, 0)
