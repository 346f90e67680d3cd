"""CLIs that rewrite history, on providers that are strict about it, and replies that are no plain end."""

import pytest

from mimoagent.testing import Call, Turn
from tests.gateway.support import PROTOCOLS, SDKS, bench

STEP = Turn("Next.", [Call("bash", {"command": "ls"})], "A reason.")
each_client = pytest.mark.parametrize("client", PROTOCOLS)


async def step(cli, **keys):
    said = await cli.ask(**keys)
    cli.answer([(call[0], "ok") for call in said.calls])
    return said


def thoughts(request):
    return [
        message.get("reasoning_content") for message in request.messages if message["role"] == "assistant"
    ]


def compact(cli):
    """Keeps the later turns, after a summary."""
    cli.history[0] = {"role": "user", "content": "A summary."}


def change_the_system_prompt(cli):
    cli.system = "Be thorough."


def add_a_tool(cli):
    cli.tools.append(cli.tool("read"))


@each_client
@pytest.mark.parametrize("change", [compact, change_the_system_prompt, add_a_tool])
async def test_signed_thinking_goes_back_only_after_its_own_history(client, change):
    async with bench(lambda request: STEP, "anthropic", strict="anthropic") as b:
        cli = b.cli(client).say("Fix it.")
        for _ in range(2):
            await step(cli)
        change(cli)
        for _ in range(2):
            await step(cli)
        # This branches off with its whole history unchanged.
        await cli.say("Your task is to create a detailed summary of it.").ask()
    assert [thoughts(request) for request in b.upstream.requests[1:]] == [
        ["A reason."],
        [None, None],
        [None, None, "A reason."],
        [None, None, "A reason.", "A reason."],
    ]


@each_client
@pytest.mark.parametrize("provider", ["openrouter", "deepseek", "mistral"])
async def test_what_a_provider_added_outlasts_a_compaction(client, provider):
    script = [Turn(calls=STEP.calls), STEP, STEP]
    settings = {"model_kwargs": {"max_tokens": 99, "stream": True, "stream_options": None}}
    async with bench(script, strict=provider, **settings) as b:
        cli = b.cli(client, stream=True).say("Fix it.")
        for _ in range(2):
            await step(cli)
        compact(cli)
        await step(cli)
    assert [thought or None for thought in thoughts(b.upstream.requests[-1])] == [None, "A reason."]


@pytest.mark.parametrize("provider", ["openrouter", "deepseek", "mistral"])
async def test_what_a_provider_added_outlasts_the_pruning_of_its_reply(provider):
    async with bench(lambda request: STEP, strict=provider) as b:
        cli = b.cli("chat").say("Fix it.")
        for _ in range(2):
            await step(cli)
        cli.history[1]["content"] = "[pruned]"
        cli.history[1]["tool_calls"][0]["function"]["arguments"] = "{}"
        await step(cli)
    pruned = b.upstream.requests[-1].messages[2]
    assert (pruned["content"], pruned["tool_calls"][0]["function"]["arguments"]) == ("[pruned]", "{}")
    assert pruned["reasoning_content"] == "A reason."


async def test_a_cli_s_output_limit_reaches_mistral():
    async with bench(["Hi."], strict="mistral") as b:
        await b.cli("anthropic").say("Hello.").ask()
        assert b.upstream.rejections.pop() == "Extra inputs are not permitted: max_completion_tokens"
    assert (b.sent["max_tokens"], b.flags) == (999, {"model_refused_field"})


async def test_a_cli_s_temperature_reaches_anthropic():
    async with bench(["Hi."], "anthropic", strict="anthropic") as b:
        await b.cli("chat").say("Hello.").ask(temperature=0.5)
    assert b.sent["temperature"] == 0.5


@each_client
async def test_a_refusal_runs_no_call_and_is_never_sampled_again(client):
    async with bench([Turn("No.", STEP.calls, finish_reason="content_filter")], "anthropic") as b:
        said = await b.cli(client).say("Fix it.").ask()
        assert (said.text, said.calls, said.ending) == ("No.", [], "content_filter")
        with pytest.raises(SDKS[client].BadRequestError):
            await b.cli(client).say("Fix it.").ask()
    assert (len(b.upstream.requests), b.gateway.error.stop_reason) == (1, "content_filter")
    assert b.segments["main"].messages[-1]["tool_calls"]


@each_client
@pytest.mark.parametrize(
    ("ending", "seen_as", "calls"),
    [("unknown", "tool_calls", 1), ("paused", "length", 1)],
)
async def test_a_rare_ending_reaches_a_cli_as_one_that_it_knows(client, ending, seen_as, calls):
    async with bench([Turn("So.", STEP.calls, finish_reason=ending)]) as b:
        said = await b.cli(client).say("Fix it.").ask()
    assert (said.ending, len(said.calls)) == (seen_as, calls)
    assert b.segments["main"].notes[-1]["finish_reason"] == ending
    assert ("unknown_finish_reason" in b.flags) == (ending == "unknown")
