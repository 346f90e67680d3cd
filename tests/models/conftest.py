from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from mimoagent.testing import ScriptedModel
from tests.models.support import PROTOCOLS, make_model


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "stream"])
def stream(request):
    return request.param


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def connect(stack):
    """Makes a model from a `model:` block, and closes it after the test."""

    def connect(block):
        model = make_model(block)
        stack.push_async_callback(model.close)
        return model

    return connect


@pytest.fixture
def serve(stack, connect):
    """Starts a scripted model, and gives it and a rollout's view of a model that talks to it."""

    def serve(script, protocol="chat", stream=False, model_kwargs=None, **keys):
        server = stack.enter_context(ScriptedModel(script))
        block = server.config(protocol, model_kwargs={"stream": stream, **(model_kwargs or {})}, **keys)
        return server, connect(block).for_rollout()

    return serve


@pytest.fixture
def serve_raw(stack, connect):
    """For replies that the scripted model never gives: a model whose server runs `handler`."""

    async def serve_raw(handler, protocol="chat", **keys):
        async def handle(request):
            await request.read()
            reply = await handler(request)
            return web.json_response(reply) if isinstance(reply, dict) else reply

        server = await stack.enter_async_context(RawTestServer(handle))
        return connect(ScriptedModel(port=server.port).config(protocol, **keys))

    return serve_raw
