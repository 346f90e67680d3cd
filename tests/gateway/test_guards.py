"""A CLI reaches the configured model and nothing else, and no request of its own can void its grade."""

import copy
import json
import random

import aiohttp
import anthropic
import openai
import pytest

from mimoagent.agents.budget import Budget
from mimoagent.errors import LimitExceededError, ModelQueryError
from mimoagent.gateway import server
from mimoagent.testing import Call, Fault
from mimoagent.trajectory.recorder import Recorder, read_record
from mimoagent.trajectory.storage import Folder
from tests.gateway.support import PAIRS, PATHS, PIXEL, PROTOCOLS, SDKS, bench
from tests.gateway.test_translation import AGENTS, PATCH_TOOL, SETTINGS, claude_code_request

ELSEWHERE = "https://example.invalid/a.png"


def session_for(b):
    return aiohttp.ClientSession(b.gateway.url, headers={"Authorization": f"Bearer {b.gateway.token}"})


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_unknown_settings_do_not_reach_the_model(protocol):
    unknown = {
        "extra_body": {"model": "other"},
        "extra_headers": {"X-Route": "other"},
        "extra_query": {"deployment": "other"},
        "models": ["other"],
        "web_search_options": {"search_context_size": "other"},
        "mcp_servers": [{"name": "other"}],
    }
    async with bench([], protocol) as b:
        await b.cli(protocol).say("Go.").ask(extra_body={**unknown, "model": "other"})
    (request,) = b.upstream.requests
    assert "other" not in f"{request.body} {request.headers}"
    assert b.flags == {"gateway_dropped_option"}


@pytest.mark.parametrize(
    ("protocol", "tool", "offline"),
    [
        ("responses", {"type": "web_search"}, True),
        ("responses", {"type": "file_search", "vector_store_ids": ["v"]}, False),
        ("anthropic", {"type": "web_fetch_20250910", "name": "web_fetch"}, True),
        ("anthropic", {"type": "advisor_20260301", "name": "advisor", "model": "other"}, False),
        ("chat", {"type": "web_search", "web_search": {}}, False),
    ],
)
async def test_tools_that_the_provider_runs_are_taken_out(protocol, tool, offline):
    async with bench([], protocol, offline=offline) as b:
        cli = b.cli(protocol).say("Go.")
        cli.tools.append(tool)
        await cli.ask()
        assert len(b.sent["tools"]) == 1
        assert b.flags == {"gateway_dropped_tool"}
        cli.tools = [tool]
        with pytest.raises(SDKS[protocol].BadRequestError, match="None of the request's tools"):
            await cli.say("Search.").ask()


@pytest.mark.parametrize("client", PROTOCOLS)
@pytest.mark.parametrize(("url", "offline"), [(ELSEWHERE, True), ("file:///a.png", False)])
async def test_the_provider_fetches_nothing_that_the_sandbox_cannot(client, url, offline):
    async with bench([], client, offline=offline) as b:
        with pytest.raises(SDKS[client].BadRequestError, match="may not fetch"):
            await b.cli(client).say("Look.", url).ask()
        assert b.upstream.requests == []
        await b.cli(client).say("Look.", f"data:image/png;base64,{PIXEL}" if offline else ELSEWHERE).ask()


@pytest.mark.parametrize(
    "body",
    [
        {"previous_response_id": "resp_1"},
        {"input": [{"type": "item_reference", "id": "rs_1"}]},
        {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "file_1"}]}]},
        {"input": []},
        {"n": 2},
    ],
)
async def test_state_at_the_provider_is_refused(body):
    async with bench([], "responses") as b:
        with pytest.raises(openai.BadRequestError):
            await b.cli("responses").say("Go.").ask(extra_body=body)
    assert (b.upstream.requests, b.flags) == ([], {"gateway_refused_request"})


async def test_other_paths(monkeypatch):
    monkeypatch.setattr(server, "MAX_BODY", 1 << 20)
    async with bench([]) as b, session_for(b) as session:
        assert [model.id async for model in b.client("chat").models.list()] == ["the-model"]
        counted = await b.client("anthropic").messages.count_tokens(
            model="x", messages=[{"role": "user", "content": "word" * 1000}]
        )
        assert 1000 < counted.input_tokens < 1100
        upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
        for method, path, keys, status in [
            ("HEAD", "/api/hello", {}, 404),
            ("POST", "/v1/embeddings", {"json": {}}, 404),
            ("GET", "/v1/responses", {"headers": upgrade}, 426),
            ("POST", "/v1/messages", {"headers": {"Authorization": "Bearer é"}}, 401),
            ("POST", "/v1/responses", {"data": b"[" * 40_000}, 400),
            ("POST", "/v1/responses", {"data": b"{}", "headers": {"Content-Encoding": "gzip"}}, 400),
            ("POST", "/v1/responses", {"data": " " * ((1 << 20) + 1)}, 413),
            ("POST", "/v1/responses", {"data": "[" + "{}," * 300_000 + "0]"}, 413),
        ]:
            async with session.request(method, path, **keys) as response:
                assert response.status == status, path
        assert (b.upstream.requests, b.gateway.error) == ([], None)

        half = '{"messages": [{"role": "user", "content": "cut \\ud83d"}]}'
        async with session.post("/chat/completions", data=half, compress=True, chunked=None) as response:
            assert response.status == 200
        assert b.sent["messages"][0]["content"] == "cut \ufffd"


async def test_a_token_serves_one_rollout_and_its_port_closes():
    async with bench([]) as first, bench([]) as second:
        with pytest.raises(anthropic.AuthenticationError):
            await second.cli("anthropic", key=first.gateway.token).say("Go.").ask()
    async with session_for(first) as session:
        with pytest.raises(aiohttp.ClientConnectionError):
            await session.get("/v1/models")


async def test_the_budget_ends_the_rollout_but_not_over_a_marked_side_call():
    is_side = lambda headers, body: "x-side" in headers  # noqa: E731
    async with bench(["One."], budget=Budget(steps=1), is_side_call=is_side) as b:
        cli = b.cli("chat").say("Go.")
        await cli.ask()
        with pytest.raises(openai.BadRequestError):
            await b.cli("chat").say("Sum up.").ask(extra_headers={"X-Side": "1"})
        assert b.gateway.error is None
        with pytest.raises(openai.BadRequestError, match="limit of 1 steps"):
            await cli.say("More.").ask()
        with pytest.raises(LimitExceededError) as caught:
            await b.gateway.failure()
    assert (caught.value.stop_reason, len(b.upstream.requests)) == ("step_limit", 1)


async def test_a_refusal_by_the_model_ends_the_rollout_only_in_the_main_conversation():
    steps = [Call("bash"), Fault.status(400), Fault.status(400)]
    async with bench(lambda request: steps.pop(0)) as b:
        cli = b.cli("chat").say("Go.")
        cli.answer([((await cli.ask()).calls[0][0], "ok")])
        with pytest.raises(openai.BadRequestError):
            await b.cli("chat", system="From the agent's shell.").say("Anything.").ask()
        assert (b.gateway.error, b.flags) == (None, {"gateway_refused_request"})
        with pytest.raises(openai.BadRequestError):
            await cli.ask()
        assert isinstance(b.gateway.error, ModelQueryError)


def sound_request(protocol):
    if protocol == "anthropic":
        return {**claude_code_request(), **SETTINGS[protocol]}
    image = f"data:image/png;base64,{PIXEL}"
    if protocol == "chat":
        call = {"id": "c", "type": "function", "function": {"name": "a", "arguments": "{}"}}
        messages = [
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": image}}]},
            {"role": "assistant", "content": "Hm.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": "ok"}]},
        ]
        tools = [{"type": "function", "function": {"name": "a"}}, {"type": "custom", "custom": PATCH_TOOL}]
        return {"messages": messages, "tools": tools, "stream_options": {}, **SETTINGS[protocol]}
    items = [
        {"role": "user", "content": [{"type": "input_image", "image_url": image}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "function_call", "call_id": "c", "namespace": "agents", "name": "spawn", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "ok"},
    ]
    return {"input": items, "tools": [AGENTS, PATCH_TOOL], "include": ["a"], **SETTINGS[protocol]}


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize(("client", "model"), PAIRS)
async def test_no_malformed_request_ends_the_rollout_or_tears_its_record(client, model, tmp_path):
    chance, statuses = random.Random(f"{client} {model}"), set()
    async with (
        bench([Call("bash")], model, recorder=Recorder(Folder(tmp_path))) as b,
        session_for(b) as session,
    ):
        await b.cli(client).say("Go.").ask()
        for number in range(60):
            body = copy.deepcopy({**sound_request(client), "stream": number % 2 == 0})
            holder, key = chance.choice(list(places(body)))
            holder[key] = chance.choice([None, 5, "x", "", [], {}, [5], {"type": "x"}, True])
            async with session.post(PATHS[client], data=json.dumps(body)) as response:
                await response.read()
                assert (response.status in (200, 400), b.gateway.error) == (True, None), body
                statuses.add(response.status)
        b.upstream.rejections.clear()
    assert statuses == {200, 400}
    _, stored = read_record(tmp_path / "record.jsonl")
    assert {name: s.messages for name, s in stored.items()} == {n: s.messages for n, s in b.segments.items()}
