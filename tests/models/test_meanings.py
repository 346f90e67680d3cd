"""What each ending and each error leads to."""

import json
import re

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from mimoagent.errors import ContextOverflowError, ModelQueryError
from mimoagent.models import failures
from mimoagent.testing import Turn
from tests.models import error_bodies as bodies
from tests.models.support import HELLO, in_turn

LATER = [*HELLO, {"role": "assistant", "content": "Hi."}, *HELLO]
ENDINGS = {
    "tool_calls": {
        "chat": "stop STOP tool_calls function_call eos eos_token COMPLETE TOOL_CALL",
        "anthropic": "end_turn stop_sequence tool_use",
        "responses": "completed",
    },
    "paused": {"anthropic": "pause_turn compaction"},
    "length": {
        "chat": "length repetition",
        "anthropic": "max_tokens",
        "responses": "max_output_tokens max_messages reasoning_deadline_exceeded incomplete",
    },
    "content_filter": {
        "chat": "content_filter sensitive SAFETY RECITATION PROHIBITED_CONTENT guardrail_intervened"
        " BLOCKLIST SPII ERROR_TOXIC",
        "anthropic": "refusal content_filtered",
        "responses": "content_filter",
    },
    "malformed": {
        "chat": "MALFORMED_FUNCTION_CALL UNEXPECTED_TOOL_CALL malformed_tool_use",
        "anthropic": "schema_enforcement_failed",
    },
    "unknown": {"chat": "novel null", "anthropic": "novel null", "responses": "steered"},
    "overflow": {"chat": "model_length", "anthropic": "model_context_window_exceeded"},
    "retried": {
        "chat": "abort error insufficient_system_resource server_interrupted network_error",
        "anthropic": "server_timeout",
        "responses": "failed cancelled in_progress queued",
    },
}


def endings(*meanings):
    return [
        (protocol, reason, meaning)
        for meaning in meanings
        for protocol, reasons in ENDINGS[meaning].items()
        for reason in reasons.split()
    ]


def ending_in(protocol, reason):
    """A reply with one call."""
    reason = None if reason == "null" else reason
    call = {"name": "bash", "arguments": '{"command":"ls"}'}
    if protocol == "chat":
        message = {"content": None, "tool_calls": [{"id": "a", "function": call}]}
        return {"choices": [{"message": message, "finish_reason": reason}]}
    if protocol == "anthropic":
        block = {"type": "tool_use", "id": "a", "name": "bash", "input": {"command": "ls"}}
        return {"content": [block], "stop_reason": reason}
    body = {"status": reason, "output": [{"type": "function_call", "call_id": "a", **call}]}
    if reason in ("completed", "incomplete", *ENDINGS["retried"]["responses"].split()):
        return body
    return {**body, "status": "incomplete", "incomplete_details": {"reason": reason}}


FINE = (200, ending_in("chat", "stop"))


@pytest.fixture
def answering(serve_raw):
    """A model that gets these statuses and bodies in turn, and the list of those that are left."""

    async def answering(*replies, protocol="chat", headers=None):
        left = list(replies)

        async def handler(request):
            status, body = left.pop(0)
            return web.json_response(body, status=status, headers=headers)

        return await serve_raw(handler, protocol), left

    return answering


def each(table):
    return pytest.mark.parametrize("error", table.values(), ids=table)


@pytest.mark.parametrize(
    ("protocol", "reason", "meaning"),
    endings("tool_calls", "paused", "length", "content_filter", "malformed", "unknown"),
)
async def test_an_ending_is_named(answering, protocol, reason, meaning):
    model, _ = await answering((200, ending_in(protocol, reason)), protocol=protocol)
    reply = await model.query(HELLO)
    assert reply.finish_reason == meaning
    if meaning == "unknown":
        assert reply.flags == {"unknown_finish_reason"}
    if meaning == "malformed":
        assert reply.message == {"role": "assistant", "content": 'bash({"command":"ls"})'}


@pytest.mark.parametrize(("protocol", "reason", "meaning"), endings("overflow"))
async def test_a_full_window_is_an_overflow(answering, protocol, reason, meaning):
    model, _ = await answering((200, ending_in(protocol, reason)), protocol=protocol)
    with pytest.raises(ContextOverflowError) as caught:
        await model.query(LATER)
    assert caught.value.reply.message["tool_calls"]


@pytest.mark.parametrize(
    ("ending", "meaning"),
    [
        ({"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}, "malformed"),
        ({"finish_reason": "error", "native_finish_reason": "STOP"}, "retried"),
        ({"finish_reason": "error", "error": {"code": 400, "message": "prompt is too long"}}, "overflow"),
        ({"finish_reason": "stop", "native_finish_reason": "end_turn"}, "stop"),
        ({"finish_reason": "stop", "native_finish_reason": None}, "stop"),
        ({"finish_reason": "length", "native_finish_reason": "novel"}, "length"),
        *(
            ({"finish_reason": "stop", "provider_specific_fields": {"native_finish_reason": reason}}, meaning)
            for reason, meaning in [
                ("network_error", "retried"),
                ("MALFORMED_FUNCTION_CALL", "malformed"),
                ("model_context_window_exceeded", "overflow"),
                ("novel", "unknown"),
            ]
        ),
    ],
)
async def test_a_proxy_does_not_hide_how_a_reply_ended(serve_raw, stream, ending, meaning):
    replies = [{"choices": [{"delta" if stream else "message": {"content": "So"}, **ending}]}]

    async def handler(request):
        if stream and replies:
            return web.Response(
                text=f"data: {json.dumps(replies.pop())}\n\n", content_type="text/event-stream"
            )
        return replies.pop() if replies else FINE[1]

    try:
        reply = await (await serve_raw(handler)).query(HELLO)
    except ContextOverflowError:
        assert meaning == "overflow"
    else:
        assert (reply.finish_reason if reply.message["content"] == "So" else "retried") == meaning


@pytest.mark.parametrize(("protocol", "reason", "meaning"), endings("retried"))
async def test_a_reply_that_the_server_broke_off_is_asked_for_again(answering, protocol, reason, meaning):
    whole = ending_in(protocol, ENDINGS["tool_calls"][protocol].split()[0])
    model, left = await answering((200, ending_in(protocol, reason)), (200, whole), protocol=protocol)
    assert ((await model.query(HELLO)).finish_reason, left) == ("tool_calls", [])


@pytest.mark.parametrize(
    "turn",
    [Turn(), Turn(" \n", reasoning="Hm."), Turn(finish_reason="content_filter")],
    ids=["empty", "only-reasoning", "refusal"],
)
async def test_the_policy_s_own_failure_stands(serve, protocol, stream, turn):
    server, model = serve(in_turn(turn, "Better."), protocol, stream)
    reply = await model.query(HELLO)
    assert (reply.message["content"], reply.message.get("reasoning_content")) == (turn.text, turn.reasoning)
    assert len(server.requests) == 1


async def test_resampling_is_asked_for_counted_and_flagged(serve, protocol):
    script = in_turn("", Turn(reasoning="Hm."), "At last.", Turn(finish_reason="content_filter"), "")
    server, model = serve(script, protocol, resample_empty_replies=2)

    reply, refusal, empty = [await model.query(HELLO) for _ in range(3)]

    assert (reply.message["content"], reply.flags) == ("At last.", {"reply_resampled"})
    assert [each.message.get("reasoning_content") for each in reply.discarded] == [None, "Hm."]
    assert (refusal.finish_reason, refusal.flags) == ("content_filter", set())
    assert (empty.message["content"], len(empty.discarded), len(server.requests)) == ("", 2, 7)


@each(bodies.MALFORMED_CALLS)
async def test_a_call_that_the_server_cannot_parse_is_the_policy_s_turn(answering, error):
    model, left = await answering(error, FINE)
    reply = await model.query(HELLO)
    assert (reply.finish_reason, reply.message["content"], left) == ("malformed", bodies.BROKEN_CALL, [FINE])


async def test_so_is_one_that_the_server_does_not_quote(answering):
    model, _ = await answering(bodies.UNQUOTED_CALL)
    assert (await model.query(HELLO)).finish_reason == "malformed"


@each(bodies.OVERFLOWS)
async def test_an_overflow_is_known(answering, error):
    model, _ = await answering(error)
    with pytest.raises(ContextOverflowError):
        await model.query(HELLO)


async def failure_after_a_success(answering, error, **keys):
    model, left = await answering(FINE, error, FINE, **keys)
    await model.query(HELLO)
    with pytest.raises(ModelQueryError) as caught:
        await model.query(HELLO)
    assert left == [FINE]
    return caught.value


@each(bodies.SPENT_BUDGETS)
async def test_a_spent_budget_stops_the_run(answering, error):
    failure = await failure_after_a_success(answering, error)
    assert (failure.cause, failure.fatal) == ("model_out_of_credit", True)


@each(bodies.ERRORS_OF_ONE_ROLLOUT)
async def test_a_permanent_error_ends_its_rollout_at_once(answering, error):
    failure = await failure_after_a_success(answering, error)
    assert not failure.fatal
    assert error[1]["error"]["message"][:15] in str(failure)


@pytest.mark.parametrize("status", [429, 500, 503])
async def test_a_server_that_says_not_to_retry_is_obeyed(answering, status):
    error = (status, bodies.plain("No."))
    assert not (await failure_after_a_success(answering, error, headers={"X-Should-Retry": "false"})).fatal


@each(bodies.PASSING_ERRORS)
async def test_a_passing_error_is_retried(answering, error):
    model, left = await answering(error, FINE)
    assert ((await model.query(HELLO)).finish_reason, left) == ("tool_calls", [])


async def test_a_relayed_error_shows_the_provider_s_words(answering):
    error = (400, bodies.relayed(bodies.plain("Tool names must be unique.")))
    assert "Tool names must be unique." in str(await failure_after_a_success(answering, error))


async def test_a_model_that_needs_responses_says_so(answering):
    model, _ = await answering((400, bodies.WRONG_PROTOCOL))
    with pytest.raises(ModelQueryError, match=r"Set `model\.protocol: responses`") as caught:
        await model.query(HELLO)
    assert caught.value.fatal


@pytest.mark.parametrize("code", ["bio_policy", "cyber_policy", "invalid_image", "empty_image_file"])
async def test_one_task_s_content_does_not_stop_a_new_run(answering, code):
    model, _ = await answering((200, bodies.failed(code)))
    with pytest.raises(ModelQueryError, match=code) as caught:
        await model.query(HELLO)
    assert not caught.value.fatal


KEYS = "error message msg detail details error_code metadata raw code type failed_generation"
any_body = st.recursive(
    st.sampled_from([None, 0, 429, "", "{", "[]", "tool_use_failed", "error parsing tool call: raw='"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner),
    max_leaves=8,
)


@given(any_body)
def test_an_error_of_any_shape_is_read(body):
    failure = failures.from_status(400, json.dumps(body).encode(), {})
    assert str(failure).startswith("HTTP 400: ")
    assert failure.kind.value in ("model_request_refused", "model_call_malformed")


def test_every_row_of_the_tables_has_a_case():
    from mimoagent.models import meanings

    assert meanings.ENDINGS.keys() <= {reason.lower() for _, reason, _ in endings(*ENDINGS)}
    tables = (bodies.MALFORMED_CALLS, bodies.OVERFLOWS, bodies.SPENT_BUDGETS, bodies.ERRORS_OF_ONE_ROLLOUT)
    errors = [(400, bodies.WRONG_PROTOCOL), bodies.UNQUOTED_CALL]
    errors += [error for table in tables for error in table.values()]
    texts = [str(failures.from_status(status, json.dumps(body).encode(), {})) for status, body in errors]
    deciding = {
        next((row for row in meanings.WORDINGS if re.search(row.pattern, t, re.I)), None) for t in texts
    }
    assert [row for row in meanings.WORDINGS if row not in deciding] == []
