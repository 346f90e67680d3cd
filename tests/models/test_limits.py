"""Replies that are too large, streams that only ping, and a process that stands still."""

import asyncio
import contextlib
import time
import tracemalloc
import zlib

import pytest
from aiohttp import web

from mimoagent.errors import ModelQueryError
from mimoagent.testing import Turn
from tests.models.support import HELLO

MIB = 1 << 20
STREAM = "text/event-stream"
WORD = b'data: {"choices": [{"delta": {"content": "%s"}}]}\n\n'
END = b'data: {"choices": [{"finish_reason": "stop"}]}\n\n'
FINE = {"choices": [{"message": {"content": "Fine."}, "finish_reason": "stop"}]}


async def respond(request, chunks, content_type, *, status=200, pause=0, **headers):
    response = web.StreamResponse(status=status, headers={"Content-Type": content_type, **headers})
    await response.prepare(request)
    with contextlib.suppress(ConnectionError):
        for chunk in chunks:
            await response.write(chunk)
            await asyncio.sleep(pause)
    return response


def gzipped(piece, times):
    """A stream that inflates to `piece` many times, made by compressing it only twice."""
    packer = zlib.compressobj(wbits=31)
    first, again = (packer.compress(piece) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return [first + again * (times - 1)]


@pytest.mark.parametrize("compressed", [False, True], ids=["plain", "gzip"])
@pytest.mark.parametrize(
    ("status", "content_type", "piece", "cause"),
    [
        (200, "application/json", b" " * MIB, "model_reply_too_large"),
        (200, STREAM, WORD % (b"a" * MIB), "model_reply_too_large"),
        (200, STREAM, b"a" * MIB, "model_reply_too_large"),
        (400, "text/plain", b"a" * MIB, "model_request_refused"),
    ],
    ids=["whole", "events", "one-line", "error"],
)
async def test_a_huge_body_fails_its_rollout_alone(serve_raw, status, content_type, piece, cause, compressed):
    chunks, seen = gzipped(piece, 1024) if compressed else [piece] * 1024, []
    headers = {"Content-Encoding": "gzip"} if compressed else {}

    async def handler(request):
        seen.append(request)
        return (
            await respond(request, chunks, content_type, status=status, **headers) if len(seen) == 2 else FINE
        )

    model = await serve_raw(handler, max_reply_bytes=4 * MIB)
    await model.query(HELLO)
    tracemalloc.start()
    try:
        with pytest.raises(ModelQueryError) as caught:
            await model.query(HELLO)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert (caught.value.cause, caught.value.fatal, len(seen)) == (cause, False, 2)
    assert peak < 24 * MIB
    assert (await model.query(HELLO)).message["content"] == "Fine."


@pytest.mark.parametrize("value", [b"{},", b"[[]],", b'"ab",'])
@pytest.mark.parametrize(("content_type", "start"), [("application/json", b""), (STREAM, b"data: ")])
async def test_a_small_body_of_tiny_values_is_not_decoded(serve_raw, content_type, start, value):
    async def handler(request):
        chunks = [start + b'{"a": [', value * (MIB // len(value) - 9), b"0]}\n\n"]
        return await respond(request, chunks, content_type)

    with pytest.raises(ModelQueryError, match="too many JSON values") as caught:
        await (await serve_raw(handler, max_reply_bytes=MIB)).query(HELLO)
    assert (caught.value.cause, caught.value.fatal) == ("model_reply_too_large", False)


@pytest.mark.parametrize(
    ("protocol", "ping"),
    [
        ("anthropic", b'event: ping\ndata: {"type": "ping"}\n\n'),
        ("responses", b'data: {"type": "keepalive"}\n\n'),
        ("responses", b'data: {"type": "response.in_progress", "response": {}}\n\n'),
        ("chat", b": OPENROUTER PROCESSING\n\n"),
        (
            "chat",
            b'data: {"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]}\n\n',
        ),
        ("chat", b"\n"),
    ],
)
async def test_a_stream_of_pings_is_a_stall(serve_raw, protocol, ping):
    async def handler(request):
        return await respond(request, [ping] * 500, STREAM, pause=0.02)

    model = await serve_raw(handler, protocol, stall_timeout=0.3, max_tries=1, model_kwargs={"stream": True})
    with pytest.raises(ModelQueryError, match="stalled"):
        await model.query(HELLO)


async def test_a_slow_stream_is_no_stall(serve_raw):
    async def handler(request):
        return await respond(request, [*[WORD % b"a"] * 30, END], STREAM, pause=0.05)

    model = await serve_raw(handler, timeout=1, max_tries=1, model_kwargs={"stream": True})
    assert (await model.query(HELLO)).message["content"] == "a" * 30


async def test_a_stream_that_keeps_making_progress_still_has_an_end(serve_raw, monkeypatch):
    async def handler(request):
        return await respond(request, [*[WORD % b"a"] * 200, END], STREAM, pause=0.05)

    monkeypatch.setattr("mimoagent.models.transport._LEAST_TIME_FOR_A_STREAM", 0.8)
    model = await serve_raw(handler, timeout=0.4, max_tries=1, model_kwargs={"stream": True})
    started = time.monotonic()
    with pytest.raises(ModelQueryError, match="stalled"):
        await model.query(HELLO)
    assert time.monotonic() - started >= 0.8


async def test_a_reply_that_came_while_the_process_stood_still_counts(serve, stream):
    server, model = serve([Turn("In time.", delay=0.3)], stream=stream, timeout=1.5, max_tries=1)
    asking = asyncio.create_task(model.query(HELLO))
    while not server.requests:
        await asyncio.sleep(0.01)
    time.sleep(2)
    assert (await asking).message["content"] == "In time."
