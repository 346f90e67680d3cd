"""What every protocol does, streaming or not."""

import asyncio
import copy
import json

import msgspec
import pytest

from mimoagent.testing import Call, ScriptedModel, Turn
from mimoagent.trajectory.messages import Usage
from tests.models.support import BASH, HELLO, IMAGE, PATCH, PROTOCOLS, answered, make_model


async def test_parallel_calls_and_reasoning_are_stored_and_replayed(serve, protocol, stream):
    calls = [Call("bash", {"command": "echo 'é 😀\u2028'"}), Call("bash", {"command": "pwd"})]
    turn = Turn("Looking.", calls, reasoning="First, look.", usage=Usage(11, 7, 500, 30))
    server, model = serve([turn], protocol, stream)
    messages = [{"role": "system", "content": "Be brief."}, *HELLO]

    reply = await model.query(messages, [BASH])

    assert (reply.finish_reason, reply.usage, reply.waited) == ("tool_calls", Usage(11, 7, 500, 30), 0)
    assert (reply.message["content"], reply.message["reasoning_content"]) == ("Looking.", "First, look.")
    stored = [json.loads(call["function"]["arguments"]) for call in reply.message["tool_calls"]]
    assert stored == [call.arguments for call in calls]

    messages += answered(reply)
    before = copy.deepcopy(messages)
    last = await model.query(messages, [BASH])

    assert (last.message["content"], last.finish_reason) == ("Done.", "stop")
    assert "tool_calls" not in last.message
    assert messages == before
    seen = server.requests[1]
    assert [(message["role"], message["content"]) for message in seen.messages] == [
        (message["role"], message["content"]) for message in messages
    ]
    assert seen.messages[2]["reasoning_content"] == "First, look."
    assert seen.tools == [BASH]
    assert seen.body["stream"] is stream


async def test_a_request_can_be_rebuilt_from_saved_messages(serve, protocol):
    server, model = serve([Turn("A.", [Call("bash")], reasoning="Hm.")], protocol)
    messages = HELLO + answered(await model.query(HELLO, [BASH]))
    await model.query(messages, [BASH], {"top_p": 0.5})

    saved = json.loads(json.dumps(messages))
    rebuilt = make_model(model.config.model_dump()).request_body(saved, [BASH], {"top_p": 0.5})

    assert json.loads(rebuilt) == server.requests[1].body
    assert len(rebuilt) == int(server.requests[1].headers["content-length"])


@pytest.mark.parametrize("second", PROTOCOLS)
async def test_a_conversation_can_go_on_in_another_protocol(serve, protocol, second):
    turn = Turn("Both.", [Call("bash", {"command": "ls"}), Call("apply_patch", "raw")])
    _, model = serve([turn], protocol)
    server, other = serve([], second)

    await other.query(HELLO + answered(await model.query(HELLO, [BASH, PATCH])), [BASH, PATCH])

    said = server.requests[0].messages[1]
    assert said["content"] == "Both."
    assert [call["function"]["name"] for call in said["tool_calls"]] == ["bash", "apply_patch"]


async def test_images_reach_the_model_from_users_and_tools(serve, protocol, stream):
    server, model = serve([Turn(calls=[Call("bash"), Call("bash")])], protocol, stream)
    messages = [{"role": "user", "content": [{"type": "text", "text": "See."}, IMAGE]}]
    messages += answered(await model.query(messages), [{"type": "text", "text": "A plot."}, IMAGE])

    await model.query(messages)

    seen = server.requests[1].messages
    assert seen[0]["content"] == messages[0]["content"]
    later = [
        part for message in seen[2:] if isinstance(message["content"], list) for part in message["content"]
    ]
    assert later.count(IMAGE) == 2
    assert all("A plot." in str(message["content"]) for message in seen[2:4])


@pytest.mark.parametrize(
    "part",
    [
        {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
        {"type": "video_url", "video_url": {"url": "data:video/mp4;base64,AAAA"}},
    ],
    ids=["audio", "video"],
)
async def test_audio_and_video_become_a_note_except_on_chat(serve, protocol, part):
    server, model = serve([], protocol)
    await model.query([{"role": "user", "content": [part]}])
    content = server.requests[0].messages[0]["content"]
    assert content == [part] if protocol == "chat" else content.startswith(("[audio left", "[video left"))


async def test_a_custom_tool_takes_raw_text(serve, protocol, stream):
    text = '*** Begin Patch\n+"quoted" \\ é\n'
    arguments = text if protocol == "responses" else {"input": text}
    server, model = serve([Call("apply_patch", arguments, id="c1")], protocol, stream)

    reply = await model.query(HELLO, [PATCH])
    await model.query(HELLO + answered(reply), [PATCH])

    stored = {"id": "c1", "type": "custom", "function": {"name": "apply_patch", "arguments": text}}
    assert reply.message["tool_calls"] == [stored]
    (tool,), (replayed,) = server.requests[1].tools, server.requests[1].messages[1]["tool_calls"]
    if protocol == "responses":
        assert (tool, replayed) == (PATCH, stored)
    else:
        assert "start: /.+/" in tool["function"]["parameters"]["properties"]["input"]["description"]
        assert json.loads(replayed["function"]["arguments"]) == {"input": text}


@pytest.mark.parametrize("arguments", ['{"command": "ls', "[1, 2]", "[" * 5000], ids=["cut", "list", "deep"])
async def test_malformed_arguments_are_kept_and_replayed_inside_an_object(serve, protocol, stream, arguments):
    server, model = serve([Call("bash", arguments)], protocol, stream)

    reply = await model.query(HELLO, [BASH])
    await model.query(HELLO + answered(reply), [BASH])

    assert reply.message["tool_calls"][0]["function"]["arguments"] == arguments
    replayed = server.requests[1].messages[1]["tool_calls"][0]["function"]["arguments"]
    assert json.loads(replayed) == {"malformed_arguments": arguments}


async def test_missing_and_repeated_call_ids_are_replaced(serve, protocol, stream):
    turn = Turn(calls=[Call("bash", id="same"), Call("bash", id="same"), Call("bash", id="")])
    _, model = serve([turn, turn], protocol, stream)
    messages = list(HELLO)
    for _ in range(2):
        messages += answered(await model.query(messages))

    ids = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    assert ids[0] == "same"
    assert len(set(filter(None, ids))) == 6
    assert (await model.query(messages)).message["content"] == "Done."


async def test_lone_surrogates_are_replaced(serve, protocol, stream):
    turn = Turn("a\ud83db", [Call("bash", {"command": "\udc00"}), Call("bash", "\udc00")], reasoning="\ud800")
    server, model = serve([turn], protocol, stream)

    reply = await model.query(HELLO)
    await model.query(HELLO + answered(reply, "out\udcff"))

    assert msgspec.json.decode(msgspec.json.encode(reply.message))["content"] == "a\ufffdb"
    assert server.requests[1].messages[-1]["content"] == "out\ufffd"


@pytest.mark.parametrize("ending", ["length", "content_filter"])
async def test_a_cut_reply_says_so(serve, protocol, stream, ending):
    _, model = serve([Turn("Half", [Call("bash", '{"comm')], finish_reason=ending)], protocol, stream)
    assert (await model.query(HELLO)).finish_reason == ending


async def test_a_conversation_goes_on_after_blank_messages(serve, protocol):
    script = iter([Turn(" ", [Call("bash")]), Turn(reasoning="On and on", finish_reason="length"), "End."])
    _, model = serve(lambda request: next(script), protocol)
    messages = [{"role": "system", "content": ""}, {"role": "user", "content": ""}]
    messages += answered(await model.query(messages), "")
    messages += [(await model.query(messages)).message, {"role": "system", "content": "Hurry."}, *HELLO]

    assert (await model.query(messages)).message["content"] == "End."


async def test_settings_are_sent_and_options_win(serve, protocol):
    kwargs = {
        "temperature": 1.0,
        "top_p": 0.9,
        "timeout": 50,
        "tool_choice": "auto",
        "extra_body": {"top_k": 20, "min_p": 0.1},
        "extra_headers": {"X-Team": "rl"},
        "extra_query": {"api-version": "1"},
    }
    server, model = serve([], protocol, model_kwargs=kwargs)

    await model.query(HELLO, options={"temperature": 0, "top_p": None, "top_k": 5})

    (seen,) = server.requests
    assert {key: seen.body[key] for key in ("temperature", "top_k", "min_p")} == {
        "temperature": 0,
        "top_k": 5,
        "min_p": 0.1,
    }
    assert not seen.body.keys() & {"top_p", "timeout", "tool_choice", "extra_body", "extra_headers"}
    assert seen.headers["x-team"] == "rl"


async def test_rollouts_take_the_pool_s_keys_in_turn(serve, connect, protocol):
    server, _ = serve([])
    model = connect(server.config(protocol, api_key="unused", api_key_pool=["one", "two"]))
    for view in [model.for_rollout() for _ in range(3)]:
        await view.query(HELLO)
        await view.query(HELLO)

    keys = [request.headers["authorization"].removeprefix("Bearer ") for request in server.requests]
    assert keys == ["one", "one", "two", "two", "one", "one"]


async def test_each_message_is_encoded_once_though_conversations_share_a_view(serve, protocol, monkeypatch):
    server, model = serve([Call("bash")] * 4, protocol)
    encoded, encode = [], model._encode_message
    monkeypatch.setattr(model, "_encode_message", lambda message: encoded.append(1) or encode(message))

    async def converse(name):
        messages = [{"role": "user", "content": name}]
        while (reply := await model.query(messages)).finish_reason == "tool_calls":
            messages += answered(reply, name)

    await asyncio.gather(converse("a"), converse("b"))

    assert len(encoded) == 2 * 9
    for request in server.requests:
        assert (
            len({message["content"] for message in request.messages if message["role"] != "assistant"}) == 1
        )


async def test_no_connection_limit_holds_calls_back(serve):
    everyone = asyncio.Barrier(150)  # aiohttp's own limit is 100

    async def script(request):
        await everyone.wait()
        return "All here."

    _, model = serve(script)
    replies = await asyncio.wait_for(asyncio.gather(*(model.query(HELLO) for _ in range(150))), 120)
    assert {reply.message["content"] for reply in replies} == {"All here."}


def test_a_closed_model_works_again_in_another_loop(protocol):
    with ScriptedModel() as server:
        model = make_model(server.config(protocol))

        async def ask():
            try:
                return (await model.query(HELLO)).message["content"]
            finally:
                await model.close()

        assert [asyncio.run(ask()), asyncio.run(ask())] == ["Done.", "Done."]
