"""The official SDKs as clients, in each protocol, against a model of each protocol."""

import asyncio

import pytest

from mimoagent.errors import ModelQueryError
from mimoagent.gateway import server
from mimoagent.testing import Call, Fault, Turn
from mimoagent.trajectory.messages import Usage, text_of
from tests.gateway.support import PAIRS, PIXEL, REAL_KEY, SCHEMA, SDKS, bench

pytestmark = [
    pytest.mark.parametrize(("client", "model"), PAIRS),
    pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"]),
]
CALLS = [Call("bash", '{"command":  "ls"}'), Call("bash", {"command": "echo 'é😀\n'"})]


async def test_a_conversation_with_reasoning_parallel_calls_and_an_image(client, model, stream):
    script = [Turn("Looking.", CALLS, "First look.", usage=Usage(100, 20, 30, 4)), Turn("Done.", (), "Fine.")]
    image = f"data:image/png;base64,{PIXEL}"
    async with bench(script, model) as b:
        cli = b.cli(client, stream=stream).say("Fix it.", image)
        said = await cli.ask()
        assert (said.text, said.reasoning, said.ending) == ("Looking.", "First look.", "tool_calls")
        assert [call[1:] for call in said.calls] == [
            ("bash", {"command": "ls"}),
            ("bash", CALLS[1].arguments),
        ]
        assert said.usage == (134, 30, 20)
        cli.answer([(said.calls[0][0], "a.py"), (said.calls[1][0], "é")])
        said = await cli.ask()
        assert (said.text, said.ending, said.calls) == ("Done.", "stop", [])
        assert (b.gateway.calls, b.gateway.last_text, b.gateway.busy) == (2, "Done.", False)

    last = b.upstream.requests[-1]
    assert [(message["role"], text_of(message)) for message in last.messages] == [
        ("system", "Be brief."),
        ("user", "Fix it."),
        ("assistant", "Looking."),
        ("tool", "a.py"),
        ("tool", "é"),
    ]
    assert last.messages[1]["content"][1]["image_url"]["url"] == image
    assert last.messages[2]["reasoning_content"] == "First look."
    assert last.tools == [
        {"type": "function", "function": {"name": "bash", "description": "Runs.", "parameters": SCHEMA}}
    ]
    if model != "anthropic":  # there arguments are an object
        assert last.messages[2]["tool_calls"][0]["function"]["arguments"] == '{"command":  "ls"}'
    assert b.gateway.token not in str(last.headers)
    assert list(b.segments) == ["main"]
    assert len(b.segments["main"].messages) == 6
    assert b.flags == set()


async def test_stop_reasons(client, model, stream):
    endings = ["length", "stop", "content_filter"]  # A filter ends the rollout, so it comes last.
    async with bench([Turn(f"Up to {ending}", finish_reason=ending) for ending in endings], model) as b:
        cli = b.cli(client, stream=stream)
        assert [(await cli.say("Go on.").ask()).ending for _ in endings] == endings
    assert list(b.segments) == ["main"]


async def test_errors(client, model, stream):
    sdk, faults = SDKS[client], [Fault.status(500), Fault.overflow(), "Short.", Fault.status(401, REAL_KEY)]
    async with bench(lambda request: faults.pop(0), model) as b:
        with pytest.raises(sdk.AuthenticationError):
            await b.cli(client, stream=stream, key=REAL_KEY).say("Hello.").ask()

        with pytest.raises(sdk.APIError) as caught:
            await b.cli(client, stream=stream).say("Long.").ask()
        if client == "anthropic":
            assert caught.value.body["error"]["message"].startswith("prompt is too long")
        else:
            assert caught.value.code == "context_length_exceeded"
        assert isinstance(caught.value, sdk.BadRequestError) or (client == "responses" and stream)
        assert (b.gateway.overflowed, b.gateway.error) == (True, None)

        cli = b.cli(client, stream=stream)
        assert (await cli.say("Less.").ask()).text == "Short."
        assert not b.gateway.overflowed

        with pytest.raises(sdk.BadRequestError, match="rollout has ended") as caught:
            await cli.say("More.").ask()
        assert REAL_KEY not in str(caught.value)
        with pytest.raises(ModelQueryError, match="refused the request"):
            await b.gateway.failure()


async def test_slow_replies_and_slow_errors(client, model, stream, monkeypatch):
    monkeypatch.setattr(server, "HEARTBEAT", 0.01)

    async def script(request):
        await asyncio.sleep(0.1)
        return Fault.overflow() if request.turn else Turn("Late.", reasoning="Hm.", usage=Usage(7, 3))

    async with bench(script, model) as b:
        cli = b.cli(client, stream=stream)
        said = await cli.say("Hello.").ask()
        assert (said.text, said.reasoning, said.usage) == ("Late.", "Hm.", (7, 0, 3))
        with pytest.raises(SDKS[client].APIError, match=r"prompt is too long|exceeds the context window"):
            await cli.say("More.").ask()
