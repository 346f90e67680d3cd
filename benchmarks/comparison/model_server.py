"""The scripted model that every contender talks to. It prints its port, and also listens on the
Unix socket that its argument names.

The path says what to play: `/STEPS/DELAY/STYLE/v1/chat/completions`. A style is `plain`; `stream`; `submit`,
which ends with one more command; `background`, whose first command leaves a process running; `edit`, whose
first command changes a file; or `held-N`, which answers no last call until N rollouts have made theirs.

Requests are searched, not parsed, so that the server takes little of the CPU that it shares with the
contender. `/report` says what each rollout did, and forgets it; `/called` answers once there has been a call.
"""

import asyncio
import functools
import json
import re
import socket
import sys
import time
from collections import defaultdict

from aiohttp import web
from script import BACKGROUND, COMMAND, OUTPUT

ENCODED_OUTPUT = json.dumps(OUTPUT)[1:-1].encode()
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"  # mini-swe-agent ends in no other way

calls: defaultdict[str, list[dict[str, float]]] = defaultdict(list)
barrier = functools.cache(asyncio.Barrier)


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


def as_stream(body: dict[str, object]) -> web.Response:
    """The whole reply in one event, which is the cheapest stream to read."""
    (choice,) = body["choices"]
    choice["delta"] = choice.pop("message")
    for call in choice["delta"].get("tool_calls", ()):
        call["index"] = 0
    event = json.dumps(body | {"object": "chat.completion.chunk"})
    return web.Response(text=f"data: {event}\n\ndata: [DONE]\n\n", content_type="text/event-stream")


def command_of(step: int, steps: int, style: str) -> str | None:
    if step >= steps:
        return SUBMIT if style == "submit" else None
    first = {"background": f"{BACKGROUND} >/dev/null 2>&1 & ", "edit": "echo $RANDOM >>a.txt; "}
    return first.get(style, "") + COMMAND if step == 0 else COMMAND


async def complete(request: web.Request) -> web.Response:
    began = time.time()
    body = await request.read()
    named = re.search(rb"rollout-\d+", body)
    assert named, "the request does not hold the task"
    history = calls[named[0].decode()]
    step, steps = len(history), int(request.match_info["steps"])
    history.append(call := {"began": began, "received": time.time()})
    style = request.match_info["style"]
    if step == steps:
        call["outputs"] = body.count(ENCODED_OUTPUT)
        if style.startswith("held-"):
            await barrier(int(style.removeprefix("held-"))).wait()
    await asyncio.sleep(float(request.match_info["delay"]))
    call["answered"] = time.time()
    answer = reply(step, command_of(step, steps, style))
    return as_stream(answer) if style == "stream" else web.json_response(answer)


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
    app.router.add_post("/{steps}/{delay}/{style}/v1/chat/completions", complete)
    app.router.add_get("/called", called)
    app.router.add_get("/report", report)
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, path=sys.argv[1], backlog=4096, print=None, access_log=None)
