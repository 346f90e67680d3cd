import http.client
import json

import pytest

from mimoagent.testing import Call, Fault, ScriptedModel, Turn

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}
USER = {"role": "user", "content": "Hello."}
MARKED = {"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def post(server, protocol, body):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    try:
        connection.request("POST", PATHS[protocol], json.dumps(body), {"anthropic-version": "2023-06-01"})
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    finally:
        connection.close()


def second_request(server, protocol):
    """A valid request that replays the first turn, and its list of messages."""
    if protocol == "responses":
        body = {"model": "m", "input": [USER], "include": ["reasoning.encrypted_content"]}
        output = post(server, protocol, body)[1]["output"]
        body["input"] += [
            *output,
            {"type": "function_call_output", "call_id": output[1]["call_id"], "output": ""},
        ]
        return body, body["input"]
    body = {"model": "m", "messages": [USER], "max_tokens": 9}
    reply = post(server, protocol, body)[1]
    if protocol == "chat":
        said = reply["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": ""}
    else:
        said = {"role": "assistant", "content": reply["content"]}
        result = {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": reply["content"][1]["id"]}],
        }
    body["messages"] += [said, result]
    return body, body["messages"]


@pytest.fixture(scope="module")
def server():
    with ScriptedModel([Turn(calls=[Call("bash")], reasoning="Hm.")]) as server:
        yield server


@pytest.mark.parametrize(
    ("protocol", "spoil", "why"),
    [
        *((protocol, lambda body, said: said.pop(), "no result") for protocol in PATHS),
        *((protocol, lambda body, said: said.insert(-1, USER), "no result") for protocol in PATHS),
        *((protocol, lambda body, said: said.append(said[-1]), "no open call") for protocol in PATHS),
        *((protocol, lambda body, said: said.extend(said[1:]), "unique") for protocol in PATHS),
        *((protocol, lambda body, said: said.clear(), "at least one") for protocol in PATHS),
        *((protocol, lambda body, said: body.pop("model"), "malformed") for protocol in PATHS),
        ("chat", lambda body, said: said[2].update(tool_call_id="other"), "no open call"),
        ("chat", lambda body, said: said[1].pop("reasoning_signature"), "signature"),
        ("chat", lambda body, said: said[1].pop("reasoning_content"), "without their reasoning"),
        ("chat", lambda body, said: said[2].update(content=[IMAGE]), "only a user message"),
        ("chat", lambda body, said: body.update(tools=[]), "empty array"),
        ("chat", lambda body, said: body.update(tool_choice="auto"), "tool_choice"),
        ("responses", lambda body, said: said.pop(1), "without their reasoning"),
        ("responses", lambda body, said: said[1].update(encrypted_content="x"), "encrypted"),
        ("responses", lambda body, said: said.append(said[1]), "item that followed"),
        ("responses", lambda body, said: said[3].update(type="custom_tool_call_output"), "wrong type"),
        ("responses", lambda body, said: said[3].update(output=[IMAGE]), "not valid here"),
        ("responses", lambda body, said: body.update(max_tokens=9), "Unknown parameter"),
        ("anthropic", lambda body, said: body.pop("max_tokens"), "max_tokens"),
        ("anthropic", lambda body, said: said[1]["content"].pop(0), "without their reasoning"),
        ("anthropic", lambda body, said: said[1]["content"][0].update(thinking="Other."), "signature"),
        ("anthropic", lambda body, said: said[1]["content"][1].update(input="{"), "object"),
        (
            "anthropic",
            lambda body, said: said[2]["content"].append({"type": "text", "text": " "}),
            "whitespace",
        ),
        ("anthropic", lambda body, said: said[2]["content"].insert(0, MARKED), "must come first"),
        ("anthropic", lambda body, said: said[2]["content"].extend([MARKED] * 5), "maximum of 4"),
        ("anthropic", lambda body, said: said.append({"role": "system", "content": "a"}), "role"),
    ],
)
def test_it_refuses_what_the_real_apis_refuse(server, protocol, spoil, why):
    body, said = second_request(server, protocol)
    assert post(server, protocol, body)[0] == 200
    assert server.requests[-1].turn == 1

    spoil(body, said)
    status, reply = post(server, protocol, body)

    assert status == 400
    assert why in reply["error"]["message"]
    assert server.rejections[-1] == reply["error"]["message"]


def test_a_script_s_error_reaches_the_test():
    with pytest.raises(ZeroDivisionError), ScriptedModel(lambda request: 1 / 0) as server:
        status, _ = post(server, "chat", {"model": "m", "messages": [USER]})
    assert status == 400


def test_requests_need_not_be_kept():
    with ScriptedModel(["One."], keep_requests=False) as server:
        _, reply = post(server, "chat", {"model": "m", "messages": [USER]})
    assert (reply["choices"][0]["message"]["content"], server.requests) == ("One.", [])


def test_leaving_the_block_ends_a_stalled_reply():
    with ScriptedModel([Fault.stall()]) as server:
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
        connection.request("POST", PATHS["chat"], json.dumps({"model": "m", "messages": [USER]}))
        response = connection.getresponse()
    with pytest.raises(http.client.IncompleteRead):
        response.read()
    connection.close()
