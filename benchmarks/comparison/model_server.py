"""The scripted model that every contender talks to. It prints its port.

The path says what to play: `/STEPS/DELAY/ENDING/v1/chat/completions`. Requests are searched, not parsed, so
that the server takes little of the CPU that it shares with the contender. `/report` says what each rollout
did, and forgets it; `/called` answers once there has been a call.
"""

import asyncio
import json
import re
import socket
import time
from collections import defaultdict

from aiohttp import web

COMMAND = "seq 539"
OUTPUT = json.dumps("\n".join(map(str, range(1, 540))))[1:-1].encode()
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"  # mini-swe-agent ends in no other way

calls: defaultdict[str, list[dict[str, float]]] = defaultdict(list)


def reply(step: int, command: str | None) -> dict[str, object]:
    message: dict[str, object] = {"role": "assistant", "content": "Next." if command else "Done."}
    if command:
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        message["tool_calls"] = [{"id": f"call_{step}", "type": "function", "function": function}]
    return {
        "id": f"reply_{step}",
        "object": "chat.completion",
        "created": 0,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if command else "stop"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }


async def complete(request: web.Request) -> web.Response:
    began = time.time()
    body = await request.read()
    named = re.search(rb"rollout-\d+", body)
    assert named, "the request does not hold the task"
    history = calls[named[0].decode()]
    step, steps = len(history), int(request.match_info["steps"])
    history.append(call := {"began": began, "received": time.time()})
    if step == steps:
        call["outputs"] = body.count(OUTPUT)
    await asyncio.sleep(float(request.match_info["delay"]))
    last = SUBMIT if request.match_info["ending"] == "submit" else None
    call["answered"] = time.time()
    return web.json_response(reply(step, COMMAND if step < steps else last))


async def called(_: web.Request) -> web.Response:
    while not calls:
        await asyncio.sleep(0.05)
    return web.Response()


async def report(_: web.Request) -> web.Response:
    response = web.json_response(calls)
    calls.clear()
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=1 << 30)
    app.router.add_post("/{steps}/{delay}/{ending}/v1/chat/completions", complete)
    app.router.add_get("/called", called)
    app.router.add_get("/report", report)
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, backlog=4096, print=None, access_log=None)
