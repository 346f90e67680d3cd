"""Which segment a request lands in. Leaving `bench` checks that each request can be rebuilt from it."""

import asyncio
import copy
import json
import threading

import openai
import pytest

from mimoagent.testing import Call, Turn
from mimoagent.trajectory.recorder import Recorder, read_record
from mimoagent.trajectory.storage import Folder
from tests.environments.backends import eventually
from tests.gateway.support import PROTOCOLS, bench

SUMMARY = "<analysis>Thinking aloud.</analysis>\n<summary>\nThe files were listed.\n</summary>"


def in_order(*steps):
    left = list(steps)
    return lambda request: left.pop(0)


def outline(b):
    """Per segment: its role, where it came from, and a letter a message, in capitals if copied."""
    return {
        name: (
            segment.role,
            segment.parent and (segment.parent["segment"], segment.parent["reason"]),
            "".join(
                message["role"][0].upper() if note.get("copied") else message["role"][0]
                for message, note in zip(segment.messages, segment.notes, strict=True)
            ),
        )
        for name, segment in b.segments.items()
    }


async def step(cli, output="ok", **keys):
    said = await cli.ask(**keys)
    if said.calls:
        cli.answer([(call[0], output) for call in said.calls])
    return said


def reserialise(message):
    function = message["tool_calls"][0]["function"]
    function["arguments"] = json.dumps(
        json.loads(function["arguments"]), separators=(",", ":"), sort_keys=True
    )


def add_a_default(message):
    message["tool_calls"][0]["function"]["arguments"] = '{"z": 1.0, "command": "ls", "all": false}'


ALTERATIONS = {
    "arguments re-serialised": reserialise,
    "a default added": add_a_default,
    "reasoning dropped": lambda message: message.pop("reasoning_content"),
    "text trimmed": lambda message: message.update(content=message["content"].strip()),
    "text as parts": lambda message: message.update(content=[{"type": "text", "text": message["content"]}]),
    "underscores stripped": lambda m: m["tool_calls"][0].update(id=m["tool_calls"][0]["id"].replace("_", "")),
    "id replaced": lambda message: message["tool_calls"][0].update(id=f"mine{id(message)}"),
}


@pytest.mark.parametrize("alteration", ALTERATIONS)
async def test_the_model_gets_its_own_reply_back(alteration):
    turn = Turn("\nLook. ", [Call("bash", '{"z": 1.0,  "command": "ls"}')], "Why not.")
    async with bench([turn, turn, "Done."]) as b:
        cli = b.cli("chat").say("Go.")
        for _ in range(2):
            await cli.ask()
            ALTERATIONS[alteration](cli.history[-1])
            cli.answer([(cli.history[-1]["tool_calls"][0]["id"], "ok")])
        await cli.ask()
    assert outline(b) == {"main": ("policy", None, "suatata")}
    for number, (sent, result) in enumerate([b.sent["messages"][2:4], b.sent["messages"][4:6]], 1):
        assert (sent["content"], sent["reasoning_content"]) == (turn.text, turn.reasoning)
        assert sent["tool_calls"][0]["function"]["arguments"] == turn.calls[0].arguments
        assert sent["tool_calls"][0]["id"] == result["tool_call_id"] == f"call_{number}_0_reasoned"


async def test_old_calls_that_get_new_ids_on_resuming_are_still_the_originals():
    """As openclaw does on Responses. The two calls differ in nothing but their ids."""
    turn = Turn(calls=[Call("bash", {"command": "ls"})], reasoning="Why not.")
    async with bench([turn, turn, "Done.", "Again."]) as b:
        cli = b.cli("chat").say("Go.")
        for _ in range(3):
            await step(cli)
        before = b.sent["messages"]
        for at in (1, 3):
            cli.history[at]["tool_calls"][0]["id"] = cli.history[at + 1]["tool_call_id"] = f"new{at}"
            del cli.history[at]["reasoning_content"]
        await cli.say("More.").ask()
    assert b.sent["messages"][: len(before)] == before
    assert outline(b) == {"main": ("policy", None, "suatataua")}


async def test_pruning_is_respected_and_what_is_left_is_still_the_original():
    turns = [Call("bash", {"command": "x" * 500}), Turn(calls=[Call("bash")], reasoning="Hm."), "Done."]
    async with bench(turns) as b:
        cli = b.cli("chat").say("Go.")
        await step(cli)
        await step(cli)
        cli.history[1]["tool_calls"][0]["function"]["arguments"] = '{"command": "[pruned]"}'
        del cli.history[3]["reasoning_content"]
        await cli.ask()
    assert "xxx" not in json.dumps(b.sent)
    assert b.sent["messages"][4]["reasoning_content"] == "Hm."
    assert outline(b)["main#2"] == ("policy", ("main", "history_rewritten"), "SUatAta")


async def test_moving_cache_marks_do_not_split_a_conversation():
    async with bench(["One.", "Two."], "anthropic") as b:
        cli = b.cli("anthropic").say(
            [{"type": "text", "text": "Go.", "cache_control": {"type": "ephemeral"}}]
        )
        await cli.ask()
        cli.history[0]["content"] = "Go."
        await cli.say("More.").ask()
    assert outline(b) == {"main": ("policy", None, "suaua")}


@pytest.mark.parametrize("client", PROTOCOLS)
async def test_a_title_call_first_then_a_subagent_then_a_compaction(client, tmp_path):
    spawn = Call("task", {"description": "Look", "prompt": "Find the bug in a.py."})
    calls = Turn(calls=[Call("bash", {"command": "ls"}), spawn], reasoning="Split it.")
    script = in_order("A title", calls, Call("bash"), "Line 3.", SUMMARY, "All done.", "Another title")
    async with bench(script, recorder=Recorder(Folder(tmp_path))) as b:
        await b.cli(client, tools=(), system="Name this.").say("Go.").ask()
        main = b.cli(client, tools=("bash", "task")).say("Go.")
        said = await step(main)
        helper = b.cli(client, tools=("bash", "task")).say("Find the bug in a.py.")
        await step(helper)
        await step(helper)
        assert b.gateway.last_text == ""
        summariser = b.cli(client, tools=())
        summariser.history = copy.deepcopy(main.history)
        await summariser.say("Sum up.").ask()
        main.history[0] = {"role": "user", "content": "So far:\nThe files were listed.\nGo on."}
        await main.ask()
        await b.cli(client, tools=(), system="Name this.").say("All done.").ask()
        assert b.gateway.last_text == "All done."
    assert outline(b) == {
        "main": ("policy", None, "sua"),
        "side": ("side", None, "sua"),
        "subagent_1": ("policy", ("main", "subagent"), "Suata"),
        "main.summary": ("side", ("main", "summary"), "SUAttua"),
        "main#2": ("policy", ("main", "compaction"), "SuAtta"),
        "side#2": ("side", ("main#2", "side_call"), "Sua"),
    }
    assert b.segments["subagent_1"].parent["call_id"] == said.calls[1][0]
    _, stored = read_record(tmp_path / "record.jsonl")
    assert {name: (s.messages, s.notes) for name, s in stored.items()} == {
        name: (s.messages, s.notes) for name, s in b.segments.items()
    }
    assert not any("usage" in note and "copied" in note for s in stored.values() for note in s.notes)


async def test_a_title_call_that_is_still_in_flight_when_the_work_begins():
    release = threading.Event()

    async def script(request):
        if not request.tools:
            await eventually(release.is_set)
        return "Work." if request.tools else "A title"

    async with bench(script) as b:
        title = asyncio.create_task(b.cli("chat", tools=(), system="Name this.").say("Go.").ask())
        await eventually(lambda: b.upstream.requests)
        await b.cli("chat").say("Go.").ask()
        assert b.gateway.busy
        release.set()
        await title
    assert outline(b) == {"main": ("policy", None, "sua"), "side": ("side", None, "sua")}
    assert b.gateway.last_text == "Work."


@pytest.mark.parametrize("turns", [1, 2])
async def test_a_cli_without_tools_still_has_a_main_conversation(turns):
    async with bench(in_order("Title", "One.", "Two.")) as b:
        await b.cli("chat", tools=(), system="Name it.").say("Go.").ask()
        cli = b.cli("chat", tools=(), system="You work by writing commands in code blocks.")
        for _ in range(turns):
            last = (await cli.say("Go.").ask()).text
        assert b.gateway.last_text == last
    assert outline(b) == {"main": ("policy", None, "s" + "ua" * turns), "side": ("side", None, "sua")}


async def test_a_forced_tool_and_a_marked_turn_summary_are_side_calls():
    def is_side_call(headers, body):
        return headers.get("x-grok-req-id", "").startswith("xai-turn-summary-")

    async with bench(in_order(Call("title"), "One.", "Summary.", "Two."), is_side_call=is_side_call) as b:
        forced = {"type": "function", "function": {"name": "title"}}
        await b.cli("chat", tools=["title"], system="Name it.").say("Go.").ask(tool_choice=forced)
        cli = b.cli("chat").say("Go.")
        await cli.ask()
        await cli.say("Sum up.").ask(extra_headers={"X-Grok-Req-Id": "xai-turn-summary-1"})
        assert b.gateway.last_text == "One."
        del cli.history[-2:]
        await cli.say("More.").ask()
    assert outline(b) == {
        "side": ("side", None, "sua"),
        "main": ("policy", None, "suaua"),
        "side#2": ("side", ("main", "side_call"), "SUAua"),
    }


async def test_a_summary_that_is_asked_for_with_the_usual_tools_is_not_part_of_the_work():
    async with bench([Turn("Working.", [Call("bash")]), SUMMARY]) as b:
        cli = b.cli("anthropic").say("Your task is to create a detailed summary of this repository.")
        await step(cli)
        await cli.say("Your task is to create a detailed summary of the conversation so far.").ask()
    assert outline(b) == {
        "main": ("policy", None, "sua"),
        "main.summary": ("side", ("main", "summary"), "SUAtua"),
    }
    assert b.gateway.last_text == "Working."


async def test_a_cli_that_starts_over_is_still_the_main_agent():
    async with bench([Call("bash", {"command": "submit"})]) as b:
        await b.cli("chat").say("The first turn.").ask()
        await b.cli("chat").say("The second turn.").ask()
        await b.cli("chat", system="You help.").say("Reworded by the CLI.").ask()
    assert list(b.segments) == ["main", "main#2", "subagent_1"]
    assert b.segments["subagent_1"].parent["call_id"] == "call_2_0"


async def test_parallel_subagents_each_keep_their_segment():
    tasks = [f"Look at part {number}." for number in range(4)]

    def script(request):
        if request.messages[1]["content"] == "Go.":
            return "Done." if request.turn else Turn(calls=[Call("bash", {"prompt": task}) for task in tasks])
        return Call("bash", id=f"same_{request.turn}") if request.turn < 2 else "Nothing."

    async def work(cli):
        while (await step(cli)).calls:
            pass

    async with bench(script) as b:
        main = b.cli("anthropic").say("Go.")
        said = await step(main)
        await asyncio.gather(*(work(b.cli("anthropic").say(task)) for task in tasks))
        await main.ask()
    helpers = [segment for name, segment in b.segments.items() if name != "main"]
    assert {s.messages[1]["content"]: (s.parent["call_id"], len(s.messages)) for s in helpers} == {
        arguments["prompt"]: (call_id, 7) for call_id, _, arguments in said.calls
    }
    assert (len(helpers), outline(b)["main"][2]) == (4, "suatttta")


async def test_a_resent_request_is_answered_from_the_first():
    release = threading.Event()

    async def script(request):
        await eventually(release.is_set)
        return Call("bash")

    async with bench(script) as b:
        impatient = asyncio.create_task(b.cli("anthropic", stream=True).say("Go.").ask())
        await eventually(lambda: b.upstream.requests)
        impatient.cancel()
        asked_at = b.gateway.last_activity
        again = asyncio.create_task(b.cli("anthropic").say("Go.").ask(max_tokens=10))
        await eventually(lambda: b.gateway.last_activity > asked_at)
        release.set()
        first = await again
        for _ in range(3):
            assert await b.cli("anthropic").say("Go.").ask() == first
        assert (len(b.upstream.requests), list(b.segments)) == (1, ["main"])
        # A CLI that never takes the reply must meet the budget in the end.
        assert (await b.cli("anthropic").say("Go.").ask()).calls != first.calls
    assert outline(b)["main#2"] == ("policy", ("main", "retry"), "SUa")


async def test_a_cut_reply_is_asked_for_again_with_a_higher_limit():
    async with bench(in_order(Turn("Cu", finish_reason="length"), "Whole.")) as b:
        await b.cli("anthropic").say("Go.").ask(max_tokens=1)
        assert (await b.cli("anthropic").say("Go.").ask(max_tokens=9)).text == "Whole."
        assert b.gateway.last_text == "Whole."


async def test_leaving_cancels_the_call_in_flight():
    async with bench([Turn("Never.", delay=600)]) as b:
        client = openai.AsyncOpenAI(base_url=f"{b.gateway.url}/v1", api_key=b.gateway.token, max_retries=0)
        messages = [{"role": "user", "content": "Go."}]
        asking = asyncio.create_task(client.chat.completions.create(model="x", messages=messages))
        await eventually(lambda: b.upstream.requests)
    with pytest.raises(openai.APIError):
        await asking
    await client.close()
    assert (outline(b), b.gateway.busy) == ({"main": ("policy", None, "u")}, False)
