"""What real CLIs send beyond the plain case, and the settings that reach the model."""

import json

import openai
import pytest

from mimoagent.testing import Call, Turn
from mimoagent.trajectory.messages import text_of
from tests.gateway.support import PAIRS, PIXEL, PROTOCOLS, SCHEMA, bench

GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": 'start: "*** Begin"'}
PATCH_TOOL = {"type": "custom", "name": "apply_patch", "description": "Edits.", "format": GRAMMAR}
PATCH = '*** Begin\n+"quoted" \\ é\n'
SPAWN = {"type": "function", "name": "spawn", "description": "Starts one.", "parameters": SCHEMA}
AGENTS = {"type": "namespace", "name": "agents", "description": "Helpers.", "tools": [SPAWN]}
MARK = {"cache_control": {"type": "ephemeral"}}


def names(request):
    return [tool[tool["type"]]["name"] for tool in request.tools]


def patch_call(model):
    return Call("apply_patch", PATCH if model == "responses" else {"input": PATCH})


@pytest.mark.parametrize("model", PROTOCOLS)
async def test_freeform_tools_from_a_cli_and_from_a_native_agent_are_sent_alike(model):
    async with bench([patch_call(model)], model) as b:
        client, items = b.client("responses"), [{"role": "user", "content": "Edit."}]
        (call,) = (await client.responses.create(model="x", input=items, tools=[PATCH_TOOL])).output
        assert (call.type, call.name, call.input) == ("custom_tool_call", "apply_patch", PATCH)
        items += [
            call.to_dict(),
            {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "ok"},
        ]
        await client.responses.create(model="x", input=items, tools=[PATCH_TOOL])
        through_gateway = b.sent

        tool = {"type": "custom", "custom": {key: PATCH_TOOL[key] for key in PATCH_TOOL if key != "type"}}
        messages = [{"role": "user", "content": "Edit."}]
        (native,) = (await b.context.model.query(messages, [tool])).message["tool_calls"]
        assert (native["type"], native["function"]["arguments"]) == ("custom", PATCH)
        assert b.sent["tools"] == through_gateway["tools"]
        assert "*** Begin" in json.dumps(b.sent["tools"])
    echoed = b.upstream.requests[1].messages[1]["tool_calls"][0]["function"]["arguments"]
    assert (echoed if model == "responses" else json.loads(echoed)["input"]) == PATCH


@pytest.mark.parametrize("model", ["chat", "anthropic"])
async def test_namespaces_added_tools_and_tool_search_become_plain_tools(model):
    search = {"type": "tool_search", "execution": "client", "description": "Finds.", "parameters": SCHEMA}
    found = {"type": "namespace", "name": "mcp__db__", "tools": [{**SPAWN, "name": "q" * 70}]}
    items = [
        {"type": "additional_tools", "role": "developer", "tools": [AGENTS, search]},
        {"role": "developer", "content": "Rules."},
        {"role": "user", "content": "Go."},
    ]

    def script(request):
        calls = [Call("agents__spawn", {"command": "a"}), Call("tool_search", {"command": "db"})]
        if not request.tools:
            return "A summary."
        return Call(names(request)[-1]) if request.turn else Turn(calls=calls)

    async with bench(script, model) as b:
        create = b.client("responses").responses.create
        spawn, look = (await create(model="x", instructions="Base.", input=items)).output
        assert (spawn.type, spawn.namespace, spawn.name) == ("function_call", "agents", "spawn")
        assert (look.type, look.execution, look.arguments) == (
            "tool_search_call",
            "client",
            {"command": "db"},
        )
        items += [
            spawn.to_dict(),
            look.to_dict(),
            {"type": "function_call_output", "call_id": spawn.call_id, "output": "started"},
            {"type": "tool_search_output", "call_id": look.call_id, "tools": [found]},
        ]
        (query,) = (await create(model="x", instructions="Base.", input=items)).output
        await create(
            model="x", instructions="Base.", input=[*items[1:], {"role": "user", "content": "Sum up."}]
        )
    assert (query.namespace, query.name) == ("mcp__db__", "q" * 70)
    _, last, summary = b.upstream.requests
    assert (summary.tools, b.segments["main.summary"].parent["reason"]) == ([], "summary")
    assert [len(name) for name in names(last)] == [13, 11, 64]
    assert last.tools[0]["function"]["description"] == "Helpers.\n\nStarts one."
    assert [message["role"] for message in last.messages] == ["system", "user", "assistant", "tool", "tool"]
    assert text_of(last.messages[0]) == "Base.\nRules."
    assert b.segments["main#2"].parent["reason"] == "tools_changed"
    assert b.flags == set()


async def test_responses_passes_through():
    parts = [{"type": "input_text", "text": "One."}, {"type": "input_text", "text": "Two."}]
    body = {
        "instructions": "Base.",
        "input": [{"type": "message", "role": role, "content": parts} for role in ("developer", "user")],
        "tools": [{**SPAWN, "strict": True}, AGENTS, PATCH_TOOL, {"type": "web_search"}],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning": {"effort": "xhigh", "summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "k",
        "store": False,
    }
    async with bench(["Hi."], "responses") as b:
        await b.client("responses").responses.create(model="x", **body)
    assert b.sent == {**body, "model": "the-model"}
    assert b.flags == set()


async def test_chat_passes_through():
    body = {
        "messages": [
            {"role": "developer", "content": "Rules."},
            {"role": "user", "content": "One.", "name": "ann"},
            {"role": "system", "content": "Reminder."},
            {
                "role": "user",
                "content": [{"type": "input_audio", "input_audio": {"data": "AA", "format": "wav"}}],
            },
        ],
        "tools": [{"type": "function", "function": {"name": "a", "parameters": SCHEMA, "strict": True}}],
        "max_completion_tokens": 50,
        "seed": 1,
    }
    async with bench(["Hi."]) as b:
        await b.client("chat").chat.completions.create(model="x", **body, reasoning_effort=None)
    assert b.sent == {**body, "model": "the-model"}
    assert b.flags == set()


def claude_code_request():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
    output = [{"type": "text", "text": "Exit code 1"}, image]
    return {
        "max_tokens": 4000,
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cch=1a2b3"},
            {"type": "text", "text": "One.", **MARK},
            {"type": "text", "text": "Two.", **MARK},
        ],
        "tools": [{"type": "custom", "name": "bash", "input_schema": SCHEMA, "defer_loading": True, **MARK}],
        "messages": [
            {"role": "user", "content": "Go."},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "bash", "input": {}}]},
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "t1", "content": output, "is_error": True}
                ],
            },
            {"role": "system", "content": [{"type": "text", "text": "Reminder.", **MARK}]},
        ],
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "extra_headers": {"anthropic-beta": "one, two"},
    }


async def test_messages_passes_through_but_for_cache_marks_and_system_entries():
    request, kwargs = claude_code_request(), {"extra_headers": {"Anthropic-Beta": "zero,one"}}
    async with bench([], "anthropic", model_kwargs=kwargs) as b:
        await b.client("anthropic").messages.create(model="x", **request)
    assert b.sent["system"] == [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]
    assert b.sent["tools"] == [{"name": "bash", "input_schema": SCHEMA, "defer_loading": True}]
    assert b.sent["messages"][1] == request["messages"][1]
    assert (
        b.sent["messages"][2]["content"]
        == request["messages"][2]["content"] + request["messages"][3]["content"]
    )
    assert all(b.sent[key] == request[key] for key in ("thinking", "output_config", "max_tokens"))
    assert b.upstream.requests[0].headers["anthropic-beta"] == "zero,one,two"
    assert b.flags == {"gateway_system_as_user"}


@pytest.mark.parametrize(("model", "role"), [("chat", "user"), ("responses", "system")])
async def test_a_failed_result_with_an_image_and_a_system_entry(model, role):
    async with bench([], model) as b:
        await b.client("anthropic").messages.create(model="x", **claude_code_request())
    (request,) = b.upstream.requests
    assert text_of(request.messages[0]) == "One.\nTwo."
    assert text_of(request.messages[3]).startswith("[error]\nExit code 1")
    assert PIXEL in json.dumps(request.messages[3:])
    assert request.messages[-1] == {"role": role, "content": "Reminder."}
    assert "high" in (request.body.get("reasoning_effort"), request.body.get("reasoning", {}).get("effort"))
    assert "anthropic-beta" not in request.headers
    assert b.flags == {"gateway_dropped_option"} | ({"gateway_system_as_user"} if role == "user" else set())


FORMAT = {"name": "output", "schema": SCHEMA}
SETTINGS = {
    "chat": {
        "max_completion_tokens": 77,
        "temperature": 0.5,
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "reasoning_effort": "low",
        "response_format": {"type": "json_schema", "json_schema": FORMAT},
    },
    "responses": {
        "max_output_tokens": 77,
        "temperature": 0.5,
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "reasoning": {"effort": "low"},
        "text": {"format": {"type": "json_schema", **FORMAT}},
    },
    "anthropic": {
        "max_tokens": 77,
        "temperature": 0.5,
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
    },
}


@pytest.mark.parametrize(("client", "model"), PAIRS)
async def test_settings_are_translated(client, model):
    async with bench([], model) as b:
        await b.cli(client).say("Go.").ask(extra_body=SETTINGS[client])
    assert {key: b.sent.get(key) for key in SETTINGS[model]} == SETTINGS[model]
    assert b.flags == set()


@pytest.mark.parametrize(("client", "model"), PAIRS)
async def test_the_configs_settings_win(client, model):
    limit = "max_output_tokens" if model == "responses" else "max_tokens"
    async with bench([], model, model_kwargs={limit: 5, "extra_body": {"top_k": 3}}) as b:
        await b.cli(client).say("Go.").ask(extra_body=SETTINGS[client])
    sampling = {
        key: value for key, value in b.sent.items() if key.startswith(("max_", "top_", "temp", "model"))
    }
    assert sampling == {"model": "the-model", limit: 5, "top_k": 3}


async def test_the_configs_effort_leaves_the_clis_format():
    async with bench([], "anthropic", model_kwargs={"output_config": {"effort": "max"}}) as b:
        await b.cli("chat").say("Go.").ask(extra_body=SETTINGS["chat"])
    assert b.sent["output_config"] == {**SETTINGS["anthropic"]["output_config"], "effort": "max"}


@pytest.mark.parametrize(
    ("config", "asked", "sent"),
    [
        ({"max_tokens": 4096}, {"thinking": {"type": "enabled", "budget_tokens": 9000}}, (4096, 2048, None)),
        ({"thinking": {"type": "enabled", "budget_tokens": 2000}}, {"temperature": 0}, (2999, 2000, None)),
    ],
)
async def test_thinking_from_one_side_fits_the_limit_from_the_other(config, asked, sent):
    async with bench([], "anthropic", model_kwargs=config) as b:
        await b.cli("anthropic").say("Go.").ask(extra_body=asked)
    assert (b.sent["max_tokens"], b.sent["thinking"]["budget_tokens"], b.sent.get("temperature")) == sent


async def test_what_has_no_form_is_flagged_or_refused():
    async with bench([], "anthropic") as b:
        await b.cli("chat").say("Look.", f"data:image/bmp;base64,{PIXEL}").ask()
        assert "image left out" in text_of(b.upstream.requests[0].messages[1])
        assert b.segments["main"].messages[1] == b.upstream.requests[0].messages[1]
        assert b.flags == {"gateway_dropped_content"}
        with pytest.raises(openai.BadRequestError, match="compaction_trigger"):
            await b.client("responses").responses.create(model="x", input=[{"type": "compaction_trigger"}])
    assert b.flags == {"gateway_dropped_content", "gateway_refused_request"}


async def test_malformed_arguments_reach_the_cli_and_stay_as_written_in_the_record():
    async with bench([Call("bash", '{"command": "l')]) as b:
        cli = b.cli("anthropic", stream=True).say("Go.")
        ((call_id, _, arguments),) = (await cli.ask()).calls
        assert arguments == {"malformed_arguments": '{"command": "l'}
        cli.answer([(call_id, "No command.")])
        await cli.ask()
    assert list(b.segments) == ["main"]
    assert b.segments["main"].messages[2]["tool_calls"][0]["function"]["arguments"] == '{"command": "l'
