"""Serves one stand-in until its input ends. First prints its control URL and the SDK's variables."""

import asyncio
import importlib
import inspect
import json
import sys

from aiohttp import web

from tests.environments.services.base import serve


async def main(name):
    service = importlib.import_module(f"tests.environments.services.{name}").Service()

    async def control(request):
        method, arguments = await request.json()
        result = getattr(service, method)(*arguments)
        return web.json_response(await result if inspect.isawaitable(result) else result)

    app = web.Application()
    app.router.add_post("/", control)
    print(json.dumps([f"http://127.0.0.1:{await serve(app)}/", await service.listen()]), flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await service.close()


asyncio.run(main(sys.argv[1]))
