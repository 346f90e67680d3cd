"""What a provider adds to a reply goes back to it unchanged, unless it is refused or no longer valid."""

import json

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from mimoagent.errors import ModelQueryError
from mimoagent.models.anthropic import reply as anthropic_reply
from mimoagent.models.calls import CallReader
from mimoagent.models.chat import reply as chat_reply
from mimoagent.testing import Call, ScriptedModel, Turn
from tests.models.support import BASH, HELLO, answered
from tests.models.test_protocols import assembled, body, chat_stream

CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}


def thinking(text, signature=None):
    return {"type": "thinking", "thinking": text, **({"signature": signature} if signature else {})}


def detail(kind="text", form="anthropic-claude-v1", **fields):
    return {"type": f"reasoning.{kind}", "format": form, "index": 0, **fields}


def texts(*parts):
    return [{"type": "text", "text": text} for text in parts]


# Each is the fields of a whole message, and the same as the deltas of a stream.
ADDITIONS = {
    "openrouter": (
        {
            "reasoning": "ab",
            "reasoning_details": [detail(text="ab", signature="s"), detail("encrypted", data="d")],
        },
        [
            {"reasoning": "a", "reasoning_details": [detail(text="a", signature="")]},
            {"reasoning": "b", "reasoning_details": [detail(text="b")]},
            {"reasoning": None, "reasoning_details": [detail(signature="s")]},
            {"reasoning_details": [detail("encrypted", data="d")]},
            {"reasoning_details": []},
        ],
    ),
    "two-encrypted": (
        {"reasoning_details": [detail("encrypted", data="d"), detail("encrypted", data="e")]},
        [{"reasoning_details": [detail("encrypted", data=data)]} for data in "de"],
    ),
    "litellm": (
        {"reasoning_content": "aab", "thinking_blocks": [thinking("aa", "s"), thinking("b", "t")]},
        [
            {"reasoning_content": text, "thinking_blocks": [thinking(text, signature)]}
            for text, signature in [("a", None), ("a", None), ("", "s"), ("b", None), ("", "t")]
        ],
    ),
    "mistral": (
        {"content": [thinking(texts("ab"), "s"), *texts("cd")]},
        [
            {"content": ""},
            {"content": [thinking(texts("a"))]},
            {"content": [thinking(texts("b"), "s"), *texts("c")]},
            {"content": "d"},
        ],
    ),
    "deepseek": ({"reasoning_content": ""}, [{"reasoning_content": ""}, {"reasoning_content": None}]),
    "novel": (
        {"memo": "ab", "channel": "x", "state": {"key": "k", "n": 2}},
        [
            {"memo": "a", "channel": "x", "state": {"key": "k"}},
            {"memo": "b", "channel": "x", "state": {"n": 2}},
        ],
    ),
    "a-list-that-comes-whole": (
        {"notes": texts("a", "b")},
        [{"notes": texts("a", "b")}],
    ),
    "items-with-other-labels": (
        {"sources": [{"text": "a", "url": "x"}, {"text": "bc", "url": "y"}]},
        [{"sources": [{"text": text, "url": url}]} for text, url in ("ax", "by", "cy")],
    ),
    "a-text-s-name-for-no-text": (
        {"mode": {"thinking": True, "summary": 2}},
        [{"mode": {"thinking": True, "summary": 2}}] * 2,
    ),
    "on-a-text-part": (
        {"content": [{"type": "text", "text": "ab", "seal": "s"}]},
        [{"content": texts("a")}, {"content": [{"type": "text", "text": "b", "seal": "s"}]}],
    ),
    "on-a-call": (
        {"tool_calls": [{**CALL, "seal": "s", "function": {**CALL["function"], "mark": "m"}}]},
        [
            {"tool_calls": [{**CALL, "index": 0, "seal": "s"}]},
            {"tool_calls": [{"index": 0, "function": {"mark": "m"}}]},
        ],
    ),
}


def whole(fields):
    choice = {"message": {"role": "assistant", "content": "", **fields}, "finish_reason": "stop"}
    return chat_reply.parse({"choices": [choice]}, CallReader([], []))


def sent_back(message):
    return body([json.loads(json.dumps(message))])["messages"][0]


@pytest.mark.parametrize("name", ADDITIONS)
def test_chat_gives_back_what_it_got(name, stream):
    fields, deltas = ADDITIONS[name]
    reply = chat_stream(*deltas) if stream else whole(fields)
    assert sent_back(reply.message) == {"role": "assistant", "content": "", **fields}


def test_thinking_in_parts_is_readable():
    message = whole(ADDITIONS["mistral"][0]).message
    assert (message["content"], message["reasoning_content"]) == ("cd", "ab")


@given(st.lists(st.lists(st.text("ab", max_size=2), min_size=1), min_size=1))
def test_signed_blocks_survive_any_split(blocks):
    deltas = []
    for number, parts in enumerate(blocks):
        pieces = [*map(thinking, parts), thinking("", f"s{number}")]
        deltas += [{"thinking_blocks": [piece]} for piece in pieces]
    expected = [thinking("".join(parts), f"s{number}") for number, parts in enumerate(blocks)]
    assert sent_back(chat_stream(*deltas).message)["thinking_blocks"] == expected


def test_anthropic_keeps_deltas_that_it_does_not_know():
    delta = {"type": "compaction_delta", "content": "So far.", "encrypted_content": "e"}
    events = [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "compaction", "content": None}},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "message_stop"},
    ]
    message = assembled(anthropic_reply, events).message
    assert body([message], protocol="anthropic")["messages"][0]["content"] == [
        {**delta, "type": "compaction"}
    ]


def test_anthropic_adds_up_lists_and_keeps_false():
    deltas = [{"type": "novel_delta", "marks": [mark], "open": False} for mark in (1, 2)]
    events = [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "novel"}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "message_stop"},
    ]
    blocks = assembled(anthropic_reply, events).message["anthropic_blocks"]
    assert blocks == [{"type": "novel", "marks": [1, 2], "open": False}]


@pytest.mark.parametrize("name", ADDITIONS)
def test_only_claude_s_reasoning_is_bound_to_its_history(name):
    from mimoagent.models.reasoning import without_bound_reasoning

    message = whole(ADDITIONS[name][0]).message
    if name in ("openrouter", "two-encrypted", "litellm"):
        assert sent_back(without_bound_reasoning(message)) == {"role": "assistant", "content": ""}
    else:
        assert without_bound_reasoning(message) is message


async def test_an_addition_that_the_endpoint_refuses_is_left_out_and_flagged(serve_raw):
    async def handler(request):
        if b"channel" in await request.read():
            said = "'messages.1' : for 'role:assistant' property 'channel' is unsupported"
            return web.json_response({"error": {"message": said}}, status=400)
        message = {"content": "Hi.", "channel": "final", "memo": "m"}
        return {"choices": [{"message": message, "finish_reason": "stop"}]}

    model = (await serve_raw(handler)).for_rollout()
    first = await model.query(HELLO)
    messages = [*HELLO, first.message, *HELLO]

    assert (first.flags, (await model.query(messages)).flags) == (set(), {"model_refused_field"})
    assert json.loads(model.request_body(messages))["messages"][1].keys() == {"role", "content", "memo"}


@pytest.mark.parametrize(
    ("provider", "given_as", "sent_as"),
    [("mistral", "max_completion_tokens", "max_tokens"), ("openai", "max_tokens", "max_completion_tokens")],
)
async def test_the_output_limit_goes_under_the_name_that_is_taken(
    connect, provider, given_as, sent_as, stream
):
    with ScriptedModel(strict=provider) as server:
        model = connect(server.config("chat", model_kwargs={given_as: 77, "stream": stream}, max_tries=1))
        for _ in range(2):
            await model.for_rollout().query(HELLO)
    assert [request.body[sent_as] for request in server.requests] == [77, 77]
    assert len(server.rejections) == 1


async def test_a_setting_that_changes_the_reply_is_never_dropped(connect):
    with ScriptedModel(strict="mistral") as server, pytest.raises(ModelQueryError, match="min_p"):
        await connect(server.config(model_kwargs={"min_p": 0.1})).query(HELLO)


async def test_a_new_call_id_suits_mistral(connect):
    with ScriptedModel([Call("bash", id="")], strict="mistral") as server:
        model = connect(server.config())
        reply = await model.query(HELLO + answered(await model.query(HELLO, [BASH])), [BASH])
    assert (reply.message["content"], server.rejections) == ("Done.", [])


@pytest.mark.parametrize("setting", [{}, {"temperature": 0}, {"top_p": 0.9}, {"extra_body": {"top_k": 5}}])
async def test_anthropic_is_asked_in_a_version_that_takes_the_sampling(connect, setting):
    with ScriptedModel(strict="anthropic") as server:
        await connect(server.config(model_kwargs=setting)).query(HELLO)
        await connect(server.config()).query(HELLO, options=setting)
    versions = {request.headers["anthropic-version"] for request in server.requests}
    assert versions == {"2023-06-01" if setting else "2026-10-21"}


async def test_anthropic_streams_and_leaves_room_to_think(connect):
    with ScriptedModel([Turn("Yes.", reasoning="Hm.")]) as server:
        await connect(server.config("anthropic")).query(HELLO)
    assert (server.requests[0].body.get("stream"), server.requests[0].body["max_tokens"]) == (True, 32_000)


@pytest.mark.parametrize(
    ("content", "is_kept"),
    [("gAAAAB", True), (json.dumps([thinking("a", "s")]), False)],
    ids=["openai", "litellm"],
)
def test_on_responses_only_a_proxy_s_claude_reasoning_is_bound(content, is_kept):
    from mimoagent.models.reasoning import without_bound_reasoning

    items = [{"type": "reasoning", "encrypted_content": content}, {"type": "message", "content": []}]
    message = without_bound_reasoning({"role": "assistant", "content": "", "responses_items": items})
    assert body([message], protocol="responses")["input"] == (items if is_kept else items[1:])
