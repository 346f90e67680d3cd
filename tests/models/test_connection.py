import contextlib
import json
import ssl
import tracemalloc

import anthropic
import openai
import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from mimoagent.errors import ModelQueryError
from tests.models.support import HELLO

REPLY = {"choices": [{"message": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}]}
_OWN_HEADERS = ("user-agent", "x-stainless", "content-length", "accept-encoding", "connection")


@pytest.fixture
def listen(stack, monkeypatch):
    """Starts a server that answers as Chat, and gives its port and the requests that it gets."""
    for name in ("no_proxy", "all_proxy", "http_proxy", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)

    async def listen(reply=lambda _: web.json_response(REPLY), tls=None):
        requests = []

        async def handle(request):
            await request.read()
            requests.append(request)
            return reply(request)

        server = RawTestServer(handle)
        await server.start_server(ssl=tls)
        stack.push_async_callback(server.close)
        return server.port, requests

    return listen


async def test_a_request_goes_where_the_official_sdk_s_does_with_its_headers(
    listen, connect, protocol, monkeypatch
):
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Team: rl\nX-Note: a: b")
    monkeypatch.setenv("OPENAI_ORG_ID", "org")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project")
    port, requests = await listen(lambda _: web.json_response({}, status=400))
    url, query = f"http://127.0.0.1:{port}/base", {"api-version": "a b&c", "beta": True}
    sdk = anthropic if protocol == "anthropic" else openai
    client = (anthropic.AsyncAnthropic if sdk is anthropic else openai.AsyncOpenAI)(api_key="k", base_url=url)
    calls = {
        "chat": lambda: client.chat.completions.create(model="m", messages=HELLO, extra_query=query),
        "responses": lambda: client.responses.create(model="m", input=HELLO, extra_query=query),
        "anthropic": lambda: client.messages.create(
            model="m", messages=HELLO, max_tokens=1, extra_query=query, extra_headers={"X-Api-Key": "k"}
        ),
    }
    async with client:
        with pytest.raises(sdk.BadRequestError):
            await calls[protocol]()
    block = {"protocol": protocol, "api_key": "k", "base_url": url, "model_kwargs": {"extra_query": query}}
    with pytest.raises(ModelQueryError):
        await connect(block).query(HELLO)

    theirs, ours = (
        (
            request.path,
            dict(request.query),
            {k.lower(): v for k, v in request.headers.items() if not k.lower().startswith(_OWN_HEADERS)},
        )
        for request in requests[:2]
    )
    assert ours == theirs


async def test_a_header_of_the_config_replaces_ours_in_any_case(listen, connect):
    port, requests = await listen()
    kwargs = {"extra_headers": {"authorization": "Token t"}}
    await connect({"base_url": f"http://127.0.0.1:{port}/v1", "model_kwargs": kwargs}).query(HELLO)
    assert requests[0].headers.getall("Authorization") == ["Token t"]


async def test_a_query_in_the_base_url_stays_behind_the_path(listen, connect):
    port, requests = await listen()
    await connect({"base_url": f"http://127.0.0.1:{port}/v1?api-version=1"}).query(HELLO)
    assert requests[0].path_qs == "/v1/chat/completions?api-version=1"


@pytest.mark.parametrize("variable", ["http_proxy", "ALL_PROXY"])
async def test_a_proxy_is_asked_unless_no_proxy_names_the_host(listen, connect, monkeypatch, variable):
    port, requests = await listen()
    monkeypatch.setenv(variable, f"me:word@127.0.0.1:{port}")
    block = {"base_url": f"http://127.0.0.2:{port}/v1", "max_tries": 1}  # nothing listens there
    await connect(block).query(HELLO)
    assert (requests[0].url.host, requests[0].headers["Proxy-Authorization"]) == (
        "127.0.0.2",
        "Basic bWU6d29yZA==",
    )
    monkeypatch.setenv("no_proxy", "127.0.0.2")
    with contextlib.suppress(ModelQueryError):
        await connect(block).query(HELLO)
    assert len(requests) == 1


async def test_a_redirect_is_followed(listen, connect):
    def reply(request):
        moved = web.Response(status=307, headers={"Location": "/moved"})
        return web.json_response(REPLY) if request.path == "/moved" else moved

    port, _ = await listen(reply)
    assert (await connect({"base_url": f"http://127.0.0.1:{port}"}).query(HELLO)).message["content"] == "Hi."


async def test_a_long_history_arrives_whole_also_after_a_redirect(stack, connect):
    bodies = []

    async def handle(request):
        bodies.append(await request.read())
        moved = web.Response(status=307, headers={"Location": "/moved"})
        return web.json_response(REPLY) if request.path == "/moved" else moved

    server = await stack.enter_async_context(RawTestServer(handle))
    history = [{"role": "user", "content": f"{number} é " * 100} for number in range(700)]
    model = connect({"base_url": f"http://127.0.0.1:{server.port}"})
    await model.query(history)
    assert bodies == [model.request_body(history)] * 2
    assert json.loads(bodies[1])["messages"] == history


async def test_a_waiting_call_holds_only_one_encoded_copy_of_the_history(stack, connect):
    held = []

    async def handle(request):
        async for _ in request.content.iter_any():
            pass
        held.append(tracemalloc.get_traced_memory()[0])
        return web.json_response(REPLY)

    server = await stack.enter_async_context(RawTestServer(handle))
    model = connect({"base_url": f"http://127.0.0.1:{server.port}"}).for_rollout()
    await model.query(HELLO)
    history = [{"role": "user", "content": "x" * 5000} for _ in range(2000)]
    tracemalloc.start()
    try:
        await model.query(history)
    finally:
        tracemalloc.stop()
    assert held[1] < 1.3 * 5000 * 2000


async def test_a_certificate_must_be_trusted(listen, connect, monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    port, requests = await listen(tls=tls)
    block = {"base_url": f"https://127.0.0.1:{port}/v1", "max_tries": 1}
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(ModelQueryError, match="certificate verify failed"):
        await connect(block).query(HELLO)
    assert not requests

    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    assert (await connect(block).query(HELLO)).message["content"] == "Hi."
