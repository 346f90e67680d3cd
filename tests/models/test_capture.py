"""Token capture, on replies shaped as the Chat servers of vLLM 0.35.0 and SGLang 1.0.1 build them."""

import json

import pytest
from aiohttp import web

from mimoagent.errors import ModelQueryError
from mimoagent.trajectory.tokens import TokenDiffer
from tests.models.support import BASH, HELLO, IMAGE, make_model

PROMPT = [151644, 872, 198, 9707]
SAMPLED = [88190, 151657, 4913, 92, 151645]
LOGPROBS = [-0.25, -1.1920928955078125e-07, -3.5, 0.0, -0.03125]
USAGE = {"prompt_tokens": 4, "total_tokens": 9, "completion_tokens": 5}
CACHED = {**USAGE, "prompt_tokens_details": {"cached_tokens": 3}}
CALL = {"id": "call_1", "type": "function", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}
HEAD = {"id": "chatcmpl-1", "created": 1, "model": "scripted"}


def entries(start=0, end=None):
    chosen = LOGPROBS[start:end]
    return {"content": [{"token": "x", "logprob": p, "bytes": [120], "top_logprobs": []} for p in chosen]}


def chunk(delta, finish_reason=None, logprobs=None, **fields):
    choice = {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": finish_reason, **fields}
    return {**HEAD, "object": "chat.completion.chunk", "choices": [choice]}


def vllm(asked):
    assert (asked["return_token_ids"], asked["logprobs"], asked["top_logprobs"]) == (True, True, 0)
    if not asked.get("stream"):
        message = {"role": "assistant", "content": None, "reasoning": "Hm.", "tool_calls": [CALL]}
        choice = {"index": 0, "message": message, "logprobs": entries(), "finish_reason": "tool_calls"}
        choice |= {"stop_reason": None, "token_ids": list(SAMPLED)}
        return {**HEAD, "choices": [choice], "usage": dict(CACHED), "prompt_token_ids": list(PROMPT)}
    assert asked["stream_options"]["include_usage"]
    return [
        {**chunk({"role": "assistant", "content": ""}), "prompt_token_ids": PROMPT, "prompt_text": None},
        chunk({"reasoning": "Hm."}, None, entries(0, 1), token_ids=SAMPLED[:1]),
        chunk({}, None, entries(1, 2), token_ids=SAMPLED[1:2]),  # the parser holds a control token back
        chunk({"tool_calls": [{"index": 0, **CALL}]}, None, entries(2, 4), token_ids=SAMPLED[2:4]),
        chunk({}, "tool_calls", entries(4), stop_reason=None, token_ids=SAMPLED[4:]),
        {**HEAD, "choices": [], "usage": CACHED},
    ]


def sglang(asked):
    assert asked["logprobs"]
    if not asked.get("stream"):
        assert asked["return_token_ids"]
        message = {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": [CALL]}
        choice = {"index": 0, "message": message, "logprobs": entries(), "finish_reason": "tool_calls"}
        choice |= {"matched_stop": None, "prompt_token_ids": PROMPT, "response_token_ids": SAMPLED}
        return {**HEAD, "choices": [choice], "usage": USAGE, "metadata": {"weight_version": "default"}}
    assert "return_token_ids" not in asked  # it refuses that in a stream
    assert asked["return_input_ids_in_sglext"] and asked["return_output_ids_in_sglext"]
    assert asked["stream_options"]["include_usage"]
    blank = {"reasoning_content": None}
    return [
        chunk({**blank, "role": "assistant", "content": ""}),
        chunk({"reasoning_content": "Hm."}, None, entries(0, 1)),
        chunk({"tool_calls": [{"index": 0, **CALL}]}),
        chunk(blank, None, entries(1, 4)),  # a call's logprobs follow it
        chunk(blank, None, entries(4)),
        chunk(blank, "tool_calls", matched_stop=SAMPLED[-1]),
        {**HEAD, "choices": [], "usage": None, "sglext": {"input_ids": PROMPT, "output_ids": [SAMPLED]}},
        {**HEAD, "choices": [], "usage": USAGE, "sglext": None},
    ]


ENGINES = {"vllm": vllm, "sglang": sglang}


@pytest.fixture
def engine(serve_raw):
    """A model that captures from `name`, whose replies `spoil` may change."""

    async def engine(name, spoil=lambda reply: None, **model_kwargs):
        async def handler(request):
            reply = ENGINES[name](await request.json())
            spoil(reply)
            if isinstance(reply, dict):
                return reply
            frames = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, reply), "[DONE]"])
            return web.Response(text=frames, content_type="text/event-stream")

        return await serve_raw(handler, token_capture=name, model_kwargs=model_kwargs, max_tries=1)

    return engine


def error_in(reply):
    return TokenDiffer().note(reply.tokens, reply.usage).get("error")


@pytest.mark.parametrize("name", ENGINES)
async def test_ids_and_logprobs_are_read_whatever_the_settings_ask(engine, name, stream):
    model = await engine(name, stream=stream, logprobs=False, stream_options=None)
    reply = await model.query(HELLO, [BASH], {"top_logprobs": 5})
    tokens = reply.tokens
    assert (list(tokens.prompt), list(tokens.sampled), tokens.logprobs) == (PROMPT, SAMPLED, LOGPROBS)
    assert (reply.message["reasoning_content"], reply.message["tool_calls"]) == ("Hm.", [CALL])
    assert error_in(reply) is None


@pytest.mark.parametrize(
    ("name", "lost", "complaint"),
    [
        ("vllm", 2, "4 sampled ids, but the usage counts 5"),  # older builds, in a tool call
        ("vllm", 0, "0 prompt ids, but the usage counts 4"),
        ("vllm", -1, "4 prompt ids, but the usage counts 0"),
        ("sglang", 4, "4 logprobs, but the usage counts 5"),  # with no parser, a token that has no text
    ],
)
async def test_a_stream_that_lacks_a_chunk_is_not_guessed_at(engine, name, lost, complaint):
    model = await engine(name, lambda chunks: chunks.pop(lost), stream=True)
    reply = await model.query(HELLO, [BASH])
    assert reply.message["tool_calls"] == [CALL]
    assert complaint in error_in(reply)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"token_ids": [-1] * 5}, "malformed"),
        ({"token_ids": ["a"] * 5}, "malformed"),
        ({"logprobs": {"content": [{"logprob": None}] * 5}}, "malformed"),
        ({"logprobs": {"content": [{"logprob": -9999.0}] * 5}}, "no finite logprob"),
        ({"logprobs": None}, "0 logprobs"),
    ],
)
async def test_bad_numbers_cost_the_ids_and_not_the_reply(engine, change, complaint):
    model = await engine("vllm", lambda reply: reply["choices"][0].update(change))
    assert complaint in error_in(await model.query(HELLO, [BASH]))


async def test_ids_cannot_stand_for_an_image(engine):
    model = await engine("vllm")
    assert "an image" in error_in(await model.query([{"role": "user", "content": [IMAGE]}]))


async def test_a_server_without_ids_stops_the_run_unless_it_has_given_some(engine):
    gives = iter([False, True, False])
    model = await engine("vllm", lambda reply: next(gives) or reply["choices"][0].pop("token_ids"))
    with pytest.raises(ModelQueryError, match="token_capture is vllm") as raised:
        await model.for_rollout().query(HELLO)
    assert raised.value.fatal
    assert error_in(await model.for_rollout().query(HELLO)) is None
    assert error_in(await model.for_rollout().query(HELLO)) == "the reply has no token ids"


async def test_llamacpp_on_another_engine_names_the_route_that_is_missing(serve):
    _, model = serve(["Hi."], token_capture="llamacpp")
    with pytest.raises(ModelQueryError, match="/apply-template, for token_capture") as raised:
        await model.query(HELLO)
    assert raised.value.fatal


@pytest.mark.parametrize("protocol", ["responses", "anthropic"])
def test_capture_needs_chat(protocol):
    with pytest.raises(ValueError, match="needs `protocol: chat`"):
        make_model({"protocol": protocol, "token_capture": "vllm"})
