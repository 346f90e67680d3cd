"""The conversation that `doctor` holds with a model."""

import re

import pytest
import yaml

from mimoagent import load_config
from mimoagent.runner.doctor import examine
from mimoagent.testing import Call, Fault, ScriptedModel, Turn
from mimoagent.trajectory.messages import Usage
from tests.support.engines import ROOT
from tests.support.runs import LOCAL

PROVIDERS = ["anthropic", "openrouter", "deepseek", "mistral", "openai"]
PING = Call("ping", {"word": "hello"})
SOUND = [Turn(calls=[PING], reasoning="First."), Turn(calls=[PING], reasoning="Second."), "done"]


@pytest.fixture
def finding(tmp_path):
    async def finding(server, protocol=None, agent="default", **keys):
        config = load_config(
            {"agent": {"type": agent}, "environment": LOCAL, "model": server.config(protocol, **keys)}
        )
        return [found async for found in examine(config, tmp_path)][-1]

    return finding


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_two_turns_are_sent_back_with_their_reasoning(finding, provider):
    with ScriptedModel(SOUND, strict=provider) as server:
        found = await finding(server)
    assert (found.state, server.rejections) == ("ok", [])
    assert "in each of two turns" in found.detail and "took its reasoning back" in found.detail
    assert ("not streamed" in found.detail) != bool(server.requests[0].body.get("stream"))
    assert [m.get("reasoning_content") for m in server.requests[2].messages[2::2]] == ["First.", "Second."]


async def test_the_configured_settings_are_used(finding):
    with ScriptedModel(SOUND) as server:
        found = await finding(server, token_capture="vllm", model_kwargs={"stream": True, "max_tokens": 77})
    assert found.state == "ok" and "; streamed;" in found.detail and "gave token ids" in found.detail
    assert {(request.body["stream"], request.body["max_tokens"]) for request in server.requests} == {
        (True, 77)
    }


@pytest.mark.parametrize(
    ("script", "keys", "state", "advice"),
    [
        ([Fault.overflow()], {}, "failed", "lower the output limit in model.model_kwargs"),
        ([Turn(reasoning="Hm", finish_reason="length")], {}, "failed", "Raise the output limit"),
        (
            [PING, Fault.status(400, "Bad signature.")],
            {},
            "failed",
            "refused that reply when it was sent back",
        ),
        ([PING, Turn("done", finish_reason="unknown")], {}, "failed", "model.protocol"),
        ([Turn(calls=[PING], finish_reason="malformed")], {}, "failed", "--tool-call-parser"),
        ([Turn(finish_reason="content_filter")], {}, "failed", "model.model_name"),
        ([PING, Fault.status(500)], {"max_tries": 1000}, "failed", "failed 3 times"),
        ([PING], {"token_capture": "sglang"}, "failed", "model.token_capture"),
        ([PING, Turn("done", usage=Usage(1, 1))], {"token_capture": "vllm"}, "failed", "model.token_capture"),
        ([Turn(calls=[PING], usage=Usage())], {}, "warning", "counts no tokens"),
        ([PING, "Hm.</think>done"], {}, "warning", "reasoning parser"),
        ([PING, "<tool_call>ping</tool_call>"], {}, "warning", "--tool-call-parser"),
    ],
)
async def test_each_fault_is_named_with_its_remedy(finding, script, keys, state, advice):
    with ScriptedModel(script) as server:
        found = await finding(server, **keys)
    assert found.state == state and advice in found.detail, found


async def test_the_wrong_protocol_is_named(finding):
    with ScriptedModel(SOUND, strict="openai", model_name="gpt-5.6") as server:
        found = await finding(server, "chat")
    assert found.state == "failed" and "Set `model.protocol: responses`" in found.detail


async def test_an_agent_that_writes_commands_as_text_needs_no_tool_calls(finding):
    with ScriptedModel([Turn("hello", reasoning="Hm."), "done"], strict="anthropic") as server:
        found = await finding(server, agent="fenced-agent")
    assert found.state == "ok" and "took its reasoning back" in found.detail
    assert [request.tools for request in server.requests] == [[], []]


async def test_a_plain_conversation_needs_neither_tool_calls_nor_a_sandbox(tmp_path):
    with ScriptedModel(["hello", "done"]) as server:
        blocks = {"agent": {"tools": []}, "environment": {"environment_class": "none"}}
        findings = [
            found async for found in examine(load_config(blocks | {"model": server.config()}), tmp_path)
        ]
    assert [found.state for found in findings if found.subject != "disk"] == ["ok", "ok"]


def documented_configs():
    section = (ROOT / "docs/models.md").read_text().split("## Providers")[1].split("\n## ")[0]
    found = re.findall(r"^(?:A )?(\w+).*\n\n```yaml\n([^`]+)```", section, re.M)
    return {name.lower(): yaml.safe_load(text)["model"] for name, text in found}


@pytest.mark.parametrize("name", [*PROVIDERS, "vllm", "sglang", "ollama", "litellm"])
async def test_the_documented_configs_pass(finding, name):
    block = documented_configs()[name]
    with ScriptedModel(SOUND, strict=name if name in PROVIDERS else None) as server:
        found = await finding(server, **block | {"base_url": server.base_url, "api_key": "dummy"})
    assert (found.state, server.rejections) == ("ok", [])
