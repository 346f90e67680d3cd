"""The official SDKs, checking every field against their types, read what the scripted model says."""

import json

import anthropic
import openai
import pytest

from mimoagent.testing import Call, Fault, ScriptedModel, Turn
from mimoagent.trajectory.messages import Usage

TURN = Turn(
    "Looking around.",
    [Call("bash", {"command": "ls"}), Call("bash", {"command": "pwd"})],
    reasoning="First, look.",
    usage=Usage(10, 5, 100, 0),
)
ARGUMENTS = [call.arguments for call in TURN.calls]
HELLO = [{"role": "user", "content": "Hello."}]
STRICT = {"api_key": "key", "max_retries": 0, "_strict_response_validation": True}
streaming = pytest.mark.parametrize("stream", [False, True])


def openai_client(server):
    return openai.OpenAI(base_url=server.base_url, **STRICT)


def anthropic_client(server):
    return anthropic.Anthropic(base_url=server.base_url.removesuffix("/v1"), **STRICT)


@streaming
def test_chat(stream):
    with ScriptedModel([TURN], api_key="key") as server, openai_client(server) as client:
        if stream:
            usage = {"include_usage": True}
            with client.chat.completions.stream(model="m", messages=HELLO, stream_options=usage) as events:
                reply = events.get_final_completion()
        else:
            reply = client.chat.completions.create(model="m", messages=HELLO)
        message = reply.choices[0].message
        results = [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in message.tool_calls]
        last = client.chat.completions.create(model="m", messages=[*HELLO, message, *results])

    assert (message.content, message.reasoning_content) == (TURN.text, TURN.reasoning)
    assert [json.loads(call.function.arguments) for call in message.tool_calls] == ARGUMENTS
    assert (reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens) == (110, 100)
    assert last.choices[0].message.content == "Done."


@streaming
def test_responses(stream):
    turn = Turn(TURN.text, [TURN.calls[0], Call("patch", "raw text")], TURN.reasoning, usage=TURN.usage)
    keys = {
        "model": "m",
        "include": ["reasoning.encrypted_content"],
        "tools": [{"type": "custom", "name": "patch"}],
    }
    with ScriptedModel([turn], api_key="key") as server, openai_client(server) as client:
        if stream:
            with client.responses.stream(input=HELLO, **keys) as events:
                deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
                reply = events.get_final_response()
            assert "".join(deltas) == TURN.text
        else:
            reply = client.responses.create(input=HELLO, **keys)
        reasoning, _, function, custom = reply.output
        results = [
            {"type": f"{call.type}_output", "call_id": call.call_id, "output": "ok"}
            for call in (function, custom)
        ]
        last = client.responses.create(input=[*HELLO, *reply.output, *results], **keys)

    assert (reply.output_text, reasoning.summary[0].text) == (TURN.text, TURN.reasoning)
    assert (json.loads(function.arguments), custom.input) == (ARGUMENTS[0], "raw text")
    assert (reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens) == (110, 100)
    assert last.output_text == "Done."


@streaming
def test_anthropic(stream):
    keys = {"model": "m", "max_tokens": 100}
    with ScriptedModel([TURN], api_key="key") as server, anthropic_client(server) as client:
        if stream:
            with client.messages.stream(messages=HELLO, **keys) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(messages=HELLO, **keys)
        thinking, text, *calls = reply.content
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "ok"} for call in calls]
        turns = [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
        last = client.messages.create(messages=HELLO + turns, **keys)

    assert (thinking.thinking, text.text, reply.stop_reason) == (TURN.reasoning, TURN.text, "tool_use")
    assert [call.input for call in calls] == ARGUMENTS
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (10, 5)
    assert last.content[0].text == "Done."


def test_errors():
    with ScriptedModel([Fault.overflow(mid_stream=True)]) as server:
        with openai_client(server) as client:
            with pytest.raises(openai.BadRequestError) as caught:
                client.responses.create(model="m", input="Hello.")
            with pytest.raises(openai.APIError, match="maximum context length"):
                list(client.chat.completions.create(model="m", messages=HELLO, stream=True))
        with (
            anthropic_client(server) as client,
            pytest.raises(anthropic.APIError, match="prompt is too long"),
        ):
            list(client.messages.create(model="m", max_tokens=9, messages=HELLO, stream=True))
    assert caught.value.code == "context_length_exceeded"
