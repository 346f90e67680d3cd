"""The strict modes refuse what their providers refuse. Plain HTTP is the client here."""

import aiohttp
import pytest

from mimoagent.testing import Call, ScriptedModel, Turn

HELLO = {"role": "user", "content": "Hello."}
SCRIPT = [Turn("So.", [Call("f")], "Hm.")]


async def post(server, path, **body):
    async with (
        aiohttp.ClientSession(headers={"anthropic-version": "2026-10-21"}) as session,
        session.post(server.base_url + path, json={"model": "m", **body}) as response,
    ):
        return response.status, await response.json()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"system": "Another."}, "bound to a different conversation"),
        ({"tools": [{"name": "g", "input_schema": {"type": "object"}}]}, "bound to a different conversation"),
        ({"first": "Another."}, "bound to a different conversation"),
        ({"temperature": 1}, "temperature: Extra inputs are not permitted"),
    ],
)
async def test_anthropic(change, words):
    with ScriptedModel(SCRIPT, strict="anthropic") as server:
        _, reply = await post(server, "/messages", max_tokens=9, messages=[HELLO])
        result = {"type": "tool_result", "tool_use_id": reply["content"][-1]["id"]}
        rest = [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [result]}]

        async def status(first="Hello.", **body):
            messages = [{"role": "user", "content": first}, *rest]
            return (await post(server, "/messages", max_tokens=9, messages=messages, **body))[0]

        assert (await status(), await status(**change)) == (200, 400)
    assert words in server.rejections[0]


@pytest.mark.parametrize(
    ("provider", "in_message", "in_body", "status", "words"),
    [
        ("openrouter", {"reasoning_details": None}, {}, 400, "reasoning details to be preserved"),
        ("deepseek", {"reasoning_content": None}, {}, 400, "must be passed back"),
        ("mistral", {"reasoning_content": "Hm."}, {}, 422, "extra_forbidden"),
        ("mistral", {}, {"max_completion_tokens": 9}, 422, "extra_forbidden"),
        ("mistral", {"tool_calls": [{"id": "call_1"}]}, {}, 400, "with a length of 9"),
        ("openai", {}, {"max_tokens": 9}, 400, "Use 'max_completion_tokens'"),
        ("openai", {}, {"top_k": 9}, 400, "Unknown parameter"),
        ("openai", {}, {"model": "gpt-5.6", "tools": [{}]}, 400, "use /v1/responses"),
    ],
)
async def test_chat(provider, in_message, in_body, status, words):
    with ScriptedModel(SCRIPT, strict=provider) as server:
        message = (await post(server, "/chat/completions", messages=[HELLO]))[1]["choices"][0]["message"]
        del message["refusal"]
        result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "ok"}
        sound = await post(server, "/chat/completions", messages=[HELLO, message, result])
        changed = await post(
            server, "/chat/completions", messages=[HELLO, message | in_message, result], **in_body
        )
    assert (sound[0], changed[0]) == (200, status)
    assert words in str(changed[1])


def test_an_unknown_provider_is_refused():
    with pytest.raises(ValueError, match="anthropic, openrouter"):
        ScriptedModel(strict="claude")
