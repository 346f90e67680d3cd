"""Each protocol against a real engine."""

import json

import pytest

from mimoagent.errors import ContextOverflowError
from tests.models.support import HELLO, answered

CITY = {"type": "string", "enum": ["Oslo", "Paris"]}
PARAMETERS = {"type": "object", "properties": {"city": CITY}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "", "parameters": PARAMETERS}}]


def example(arguments):
    """A turn for the small model to copy: left alone, it talks instead of calling."""
    call = {"id": "first", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return [
        {"role": "user", "content": "Weather in Oslo?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "first", "name": "weather", "content": "Snow."},
    ]


@pytest.fixture
def model(llama_url, connect, protocol, stream):
    kwargs = {"stream": stream, "temperature": 0}
    return connect({"protocol": protocol, "base_url": llama_url, "model_kwargs": kwargs}).for_rollout()


def at_most(tokens, protocol):
    return {"max_output_tokens" if protocol == "responses" else "max_tokens": tokens}


async def test_a_call_and_its_result_are_replayed(model, protocol):
    messages = [*example('{"city": "Oslo"}'), {"role": "user", "content": "Weather in Paris?"}]
    forced = {"tool_choice": {"type": "any"} if protocol == "anthropic" else "required"}

    first = await model.query(messages, TOOLS, {**forced, **at_most(30, protocol)})
    second = await model.query(messages + answered(first, "Sun."), TOOLS, at_most(1, protocol))

    function = first.message["tool_calls"][0]["function"]
    assert (function["name"], json.loads(function["arguments"])) == ("weather", {"city": "Paris"})
    assert (second.finish_reason, second.usage.output_tokens) == ("length", 1)
    assert second.usage.total_tokens > first.usage.total_tokens > 100


async def test_text_and_usage(model, protocol):
    reply = await model.query(
        [{"role": "system", "content": "Be brief."}, *HELLO], options=at_most(1, protocol)
    )
    assert reply.message["content"].strip()
    assert (reply.finish_reason, reply.usage.output_tokens, reply.usage.total_tokens) == ("length", 1, 20)


async def test_malformed_arguments_can_be_replayed(model, protocol):
    reply = await model.query(example('{"city": "Os'), TOOLS, at_most(1, protocol))
    assert reply.usage.output_tokens == 1


async def test_overflow(model):
    with pytest.raises(ContextOverflowError, match="context size"):
        await model.query([{"role": "user", "content": "a b " * 4000}])
