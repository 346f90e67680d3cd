import asyncio
import email.utils
import json
import logging
import random
import socket
import time
import traceback

import pytest
from aiohttp import web

from mimoagent.errors import ContextOverflowError, ModelQueryError
from mimoagent.models import failures
from mimoagent.models.failures import Kind
from mimoagent.testing import Fault, ScriptedModel, Turn
from tests.models.support import HELLO, in_turn

KEY = "sk-test-0123456789abcdefghij"
OK = {"choices": [{"message": {"content": "Fine."}, "finish_reason": "stop"}]}


async def failure_of(model, messages=HELLO):
    with pytest.raises(ModelQueryError) as caught:
        await model.query(messages)
    return caught.value


async def test_passing_faults_are_retried(serve, protocol, stream, caplog):
    faults = [Fault.status(code) for code in (408, 429, 500, 503, 529)]
    faults += [Fault.cut(), Fault.malformed(), Fault.status(500, mid_stream=True)]
    server, model = serve(in_turn(*faults, "Whole."), protocol, stream)

    reply = await model.query(HELLO)

    assert reply.message["content"] == "Whole."
    assert reply.waited > 0
    assert [request.body for request in server.requests] == [server.requests[0].body] * 9
    assert sum(record.name.startswith("mimoagent.models") for record in caplog.records) == 8


async def test_a_stall_is_retried(serve, protocol, stream, caplog):
    limit = {"stall_timeout" if stream else "timeout": 0.5}
    _, model = serve(in_turn(Fault.stall(), "Whole."), protocol, stream, **limit)

    reply = await model.query(HELLO)

    assert reply.message["content"] == "Whole."
    assert reply.waited >= 0.5
    assert "stalled" in caplog.text


@pytest.mark.parametrize(
    "body",
    [
        "[]",
        "null",
        "",
        "{}",
        '{"choices": []}',
        '{"choices": [{"message": {"content": 5}}]}',
        '{"choices": [{"message": {"content": "Half"}, "finish_reason": "abort"}]}',
        '{"error": "the upstream is away"}',
    ],
)
async def test_a_reply_of_the_wrong_shape_is_retried(serve_raw, body):
    replies = iter([web.Response(text=body, content_type="application/json"), OK])

    async def handler(request):
        return next(replies)

    assert (await (await serve_raw(handler)).query(HELLO)).message["content"] == "Fine."


async def test_a_connection_that_the_server_had_closed_costs_no_try(serve_raw, caplog):
    seen = []

    async def handler(request):
        seen.append(request)
        if len(seen) == 2:
            request.transport.close()
        return OK

    model = await serve_raw(handler, max_tries=1)
    assert [(await model.query(HELLO)).waited for _ in range(2)] == [0, 0]
    assert len(seen) == 3


async def test_retry_after_is_obeyed(serve):
    _, model = serve(in_turn(Fault.status(429, retry_after=0.4), "Now."))
    assert (await model.query(HELLO)).waited >= 0.4


def test_every_form_of_retry_after_is_read():
    def wait(**headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return failures.from_status(429, b"", headers).retry_after

    assert wait(retry_after="3", retry_after_ms="2500") == 2.5
    assert 900 < wait(retry_after=email.utils.formatdate(time.time() + 1000, usegmt=True)) <= 1000
    assert [wait(retry_after=value) for value in ("soon", "-1", "inf", "nan", "")] == [0] * 5


@pytest.mark.parametrize("mid_stream", [False, True])
async def test_an_overflow_is_never_resent(serve, protocol, mid_stream):
    server, model = serve([Fault.overflow(mid_stream=mid_stream)], protocol, stream=True)
    with pytest.raises(ContextOverflowError):
        await model.query(HELLO)
    assert len(server.requests) == 1


@pytest.mark.parametrize("status", [400, 413, 500])
@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum context length is 4096 tokens. However, you requested 5000 tokens",
        "Your input exceeds the context window of this model.",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000",
        "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
        "max_tokens must be at least 1, got -12.",
        "The input (5000 tokens) is longer than the model's context length (4096 tokens).",
        "Input length (5000 tokens) exceeds the maximum allowed length (4090 tokens).",
        "Requested token count exceeds the model's maximum context length of 4096 tokens.",
        "request (8010 tokens) exceeds the available context size (4096 tokens), try increasing it",
    ],
)
def test_each_engine_s_words_for_an_overflow_are_known(words, status):
    for body in ({"error": {"message": words}}, {"object": "error", "message": words}, {"detail": words}):
        assert failures.from_status(status, json.dumps(body).encode(), {}).kind is Kind.OVERFLOW


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (429, {"error": {"message": "Request too large on tokens per min (TPM): Limit 30000"}}, Kind.BUSY),
        (429, {"error": {"message": "Pay up.", "code": "insufficient_quota"}}, Kind.NO_CREDIT),
        (400, {"error": {"message": "Your credit balance is too low"}}, Kind.NO_CREDIT),
        (400, {"error": {"message": "max_tokens: 99999 > 64000, the maximum allowed"}}, Kind.BAD_REQUEST),
        (400, {"error": {"message": "Bad.", "param": "messages[3].content"}}, Kind.BAD_CONVERSATION),
        (
            422,
            {"detail": [{"msg": "Bad.", "input": "what is the maximum context length?"}]},
            Kind.BAD_REQUEST,
        ),
        # llama.cpp, when the other slots have filled the cache that they share
        (500, {"error": {"message": "Context size has been exceeded."}}, Kind.SERVER_ERROR),
    ],
)
def test_errors_that_are_no_overflow(status, body, kind):
    assert failures.from_status(status, json.dumps(body).encode(), {}).kind is kind


async def test_a_wrong_key_is_fatal_and_shown_nowhere(connect, protocol, caplog):
    caplog.set_level(logging.DEBUG)
    with ScriptedModel(api_key="the-right-key") as server:
        error = await failure_of(connect(server.config(protocol, api_key=KEY)))

    assert (error.fatal, error.cause, len(server.rejections)) == (True, "model_key_refused", 1)
    assert ("$ANTHROPIC_API_KEY" if protocol == "anthropic" else "$OPENAI_API_KEY") in str(error)
    assert KEY in server.rejections[0]
    assert KEY not in "".join(traceback.format_exception(error)) + caplog.text


async def test_a_key_echoed_in_a_retried_error_is_not_logged(serve, caplog):
    _, model = serve(
        [Fault.status(500, f"{'.' * 990}{KEY}"), Fault.status(500, KEY)], api_key=KEY, max_tries=2
    )
    error = await failure_of(model)
    assert "HTTP 500" in caplog.text
    assert KEY[:4] not in caplog.text + str(error)


async def test_a_wrong_model_name_or_path_is_fatal(connect, protocol):
    with ScriptedModel(model_name="right") as server:
        by_name = await failure_of(connect(server.config(protocol, model_name="wrong")))
        by_path = await failure_of(connect(server.config(protocol, base_url=f"{server.base_url}/x")))

    assert by_name.fatal
    assert "model.model_name ('wrong')" in str(by_name)
    assert by_path.fatal
    assert "model.base_url" in str(by_path)


async def test_a_dead_address_is_fatal_within_seconds_at_the_default_waits(connect, protocol):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        model = connect({"protocol": protocol, "base_url": url})
        await model.start()
        errors = await asyncio.wait_for(asyncio.gather(*(failure_of(model) for _ in range(8))), 30)

    assert {(error.fatal, error.cause) for error in errors} == {(True, "model_unreachable")}
    assert "model.base_url" in str(errors[0])


async def test_a_web_page_is_a_wrong_url(serve_raw):
    async def handler(request):
        return web.Response(text="<html>Welcome</html>", content_type="text/html")

    error = await failure_of(await serve_raw(handler))
    assert error.fatal
    assert "web page" in str(error)


@pytest.mark.parametrize("code", [400, 403, 422])
async def test_a_refusal_is_fatal_only_before_any_success(serve, code):
    refusal = Fault.status(code, "Unsupported parameter: 'top_k'.")
    server, model = serve(in_turn(refusal, "Fine.", refusal))

    assert (await failure_of(model)).fatal
    await model.query(HELLO)
    assert not (await failure_of(model)).fatal
    assert len(server.requests) == 3


async def test_one_bad_conversation_does_not_stop_a_new_run_but_twenty_do(serve):
    _, model = serve([Fault.status(400, "messages.0.content.1: could not process image")])
    assert [(await failure_of(model)).fatal for _ in range(20)] == [False] * 19 + [True]


async def test_a_conversation_that_always_breaks_the_server_ends_alone(serve):
    server, model = serve(in_turn("Fine.", Fault.status(500), Fault.cut(), Fault.cut(), "Fine."), max_tries=3)
    await model.query(HELLO)

    error = await failure_of(model)

    assert (error.fatal, error.cause, len(server.requests)) == (False, "model_reply_broken", 4)
    assert (await model.query(HELLO)).waited == 0


async def test_an_endpoint_that_fails_every_call_stops_the_run(serve):
    _, model = serve([Fault.status(500)], max_tries=2)
    assert [(await failure_of(model)).fatal for _ in range(4)] == [False, False, False, True]


async def test_a_restart_is_waited_for_beyond_the_tries(connect, protocol, caplog):
    server = ScriptedModel()
    with server:
        model = connect(server.config(protocol, max_tries=2, outage_timeout=120))
        await model.query(HELLO)
    waiting = asyncio.create_task(model.query(HELLO))
    while len(caplog.records) < 5 and not waiting.done():
        await asyncio.sleep(0.02)
    with server:
        reply = await waiting

    assert reply.message["content"] == "Done."
    assert reply.waited > 0.1


async def test_an_outage_that_lasts_is_fatal(serve):
    _, model = serve(in_turn("Fine.", Fault.status(503)), outage_timeout=0.3, max_tries=1)
    await model.query(HELLO)
    started = time.monotonic()

    error = await failure_of(model)

    assert time.monotonic() - started >= 0.3
    assert error.fatal
    assert "model.outage_timeout" in str(error)


async def test_new_calls_hold_back_while_every_call_fails(serve, caplog):
    server, model = serve([Fault.status(429, retry_after=100)], outage_timeout=600)
    tasks = [asyncio.create_task(model.query(HELLO)) for _ in range(4)]
    while len(caplog.records) < 4:
        await asyncio.sleep(0.02)
    tasks += [asyncio.create_task(model.query(HELLO)) for _ in range(10)]
    await asyncio.sleep(0.3)

    assert len(server.requests) == 4
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def test_one_call_s_retry_after_does_not_hold_the_others(serve, caplog):
    _, model = serve(in_turn(Fault.status(429, retry_after=500), "Fine."), outage_timeout=600)
    unlucky = asyncio.create_task(model.query(HELLO))
    while not caplog.records:
        await asyncio.sleep(0.02)

    assert (await asyncio.wait_for(model.query(HELLO), 60)).waited == 0
    unlucky.cancel()
    await asyncio.wait([unlucky])


async def test_a_fifth_of_calls_failing_costs_the_others_nothing(serve):
    dice = random.Random(1)
    faults = [Fault.status(429), Fault.status(500), Fault.status(503), Fault.cut(), Fault.malformed()]
    _, model = serve(lambda request: dice.choice(faults) if dice.random() < 0.2 else Turn("A.", delay=0.02))

    async def rollout():
        return [(await model.query(HELLO)).waited for _ in range(10)]

    waits = [wait for waits in await asyncio.gather(*(rollout() for _ in range(30))) for wait in waits]
    assert 0.65 < waits.count(0) / 300 < 0.9
