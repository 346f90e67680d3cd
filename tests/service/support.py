"""A service on loopback, in the test's own process."""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp

from mimoagent.testing import ScriptedModel
from mimoagent.trainers.service.client import RemotePool
from mimoagent.trainers.service.server import Limits, Service
from mimoagent.trainers.service.sessions import SharedPool
from tests.runner.test_pool_for_training import by_name

TOKEN = "a-token-for-the-tests"


def questions_config(model, **blocks):
    return {
        "agent": {"tools": [], "system_template": "", "instance_template": "{{ task }}"},
        "environment": {"environment_class": "none"},
        "model": model.config(token_capture="vllm"),
        "rewards": ["exact_match"],
        **blocks,
    }


@asynccontextmanager
async def serving(script=None, *, config=questions_config, limits=(), **options):
    limits = Limits(**{"request_bytes": 1 << 22, "queue": 100, "lease": 120, **dict(limits)})
    with ScriptedModel(script or by_name()) as model:
        pool = SharedPool(config(model), **{"workers": 4} | options)
        service = Service(pool, TOKEN, limits)
        async with (
            service.listening("127.0.0.1", 0) as url,
            aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {TOKEN}"}) as http,
        ):
            yield SimpleNamespace(
                url=url,
                http=http,
                model=model,
                pool=pool,
                app=service.app,
                client=lambda: RemotePool(url, token=TOKEN),
            )


@asynccontextmanager
async def session_of(served):
    """As a client in another language has it."""
    async with served.http.post("/v1/sessions") as stream:

        async def event():
            return json.loads(await stream.content.readline())

        async def submit(row, request=0, **fields):
            async with served.http.post(
                f"{path}/requests", json={"request": request, "row": row, **fields}
            ) as answer:
                return answer.status, await answer.text()

        opened = await event()
        path = f"/v1/sessions/{opened['session']}"
        yield SimpleNamespace(path=path, opened=opened, event=event, submit=submit, stream=stream)
