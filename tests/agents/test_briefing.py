"""What a row tells the agent beside its task, and agents that have no sandbox."""

import json

import pytest
from pydantic import BaseModel

from mimoagent import Agent, AgentResult, InputError, Tool, load_config, registry
from mimoagent.agents.base import Briefing
from mimoagent.agents.blackbox.clis import NAMES
from mimoagent.agents.user import SimulatedUser
from mimoagent.testing import Call, Fault, ScriptedModel
from mimoagent.trajectory.messages import text_of
from tests.support.agents import PROTOCOLS, in_order, play
from tests.support.runs import LOCAL, SOLVE, cli, task

NATIVE = ["default", "bashonly-agent", "cc-agent", "codex-agent", "mimocode-agent"]
PREFIX = [{"role": "user", "content": "Is {{ 1 + 1 }} two?"}, {"role": "assistant", "content": "Shown yes."}]


def said(request):
    return [(message["role"], text_of(message)) for message in request.messages]


def names(request):
    return [tool["function"]["name"] for tool in request.tools]


def check(agent, has_sandbox=True, **briefing):
    config = load_config({"agent": agent, "environment": LOCAL, "model": {"model_name": "m"}}).agent
    registry.resolve("agent", config.type).check_task(config, Briefing(**briefing), has_sandbox=has_sandbox)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_rows_prompt_prefix_and_tools_reach_the_model_as_they_are(tmp_path, protocol):
    row = task(system_prompt="Be {{ brief }}.", messages=PREFIX, tools=["read", "bash"])
    played = play(
        tmp_path, in_order(SOLVE, "Done."), row=row, protocol=protocol, instance_template="{{ task }}"
    )
    assert said(played.requests[0]) == [
        ("system", "Be {{ brief }}."),
        ("user", "Is {{ 1 + 1 }} two?"),
        ("assistant", "Shown yes."),
        ("user", "Solve t."),
    ]
    assert names(played.requests[0]) == ["bash", "read"]
    assert (played.result.passed, played.result.steps) == (True, 2)


def test_the_prefix_is_not_trained_on(tmp_path):
    play(tmp_path, in_order(SOLVE, "Done."), row=task(messages=PREFIX))
    cli("export", tmp_path / "run", "--format", "sft", "-o", tmp_path / "sft.jsonl")
    row = json.loads((tmp_path / "sft.jsonl").read_text())
    pairs = zip(row["messages"], row["sampled"], strict=True)
    assert [sampled for message, sampled in pairs if message["role"] == "assistant"] == [False, True, True]


@pytest.mark.parametrize("kind", ["default", "codex-agent"])
def test_the_prefix_outlasts_compactions_and_a_summary_that_overflows(tmp_path, kind):
    work, compact = Call("bash", {"command": "true"}), Call("Compact")
    script = in_order(
        work, compact, Fault.overflow(), "<summary>1</summary>", compact, "<summary>2</summary>", "Done."
    )
    row = task(system_prompt="Mine.", messages=PREFIX)
    agent = {"type": kind, "tools": ["bash", "cc/compact"]} | (
        {"ptc": False} if kind == "codex-agent" else {}
    )
    played = play(tmp_path, script, row=row, **agent)
    for request in played.requests:
        assert said(request)[:3] == [("system", "Mine."), *((m["role"], m["content"]) for m in PREFIX)]
        assert "Solve t." in str(said(request)[3:])
    assert "usage" not in played.segments["main#3"].notes[2]


def test_a_system_message_in_the_prefix_replaces_the_template(tmp_path):
    played = play(tmp_path, [], row=task(messages=[{"role": "system", "content": "Mine."}]))
    assert played.said("system") == ["Mine."]


def test_a_tool_that_the_row_leaves_out_cannot_be_called(tmp_path):
    played = play(tmp_path, [SOLVE], row=task(tools=["read"]))
    assert played.answers() == ["Error: unknown tool 'bash'. The tools are: read."]
    assert played.result.reward == 0


def test_a_subagent_and_the_simulated_user_see_the_row_but_are_not_briefed(tmp_path):
    row = task(system_prompt="Policy only.", messages=PREFIX, tools=["agent"], level="hard")
    script = in_order(Call("agent", {"subagent_type": "explore", "prompt": "Look."}), "Seen.", "Done.")
    with ScriptedModel([]) as user:
        played = play(
            tmp_path,
            script,
            row=row,
            tools=["bash", "agent"],
            subagents={"explore": {"system_template": "Helper, {{ row.level }}."}},
            blocks={"user_agent": {"model": user.config(), "system_template": "User, {{ row.level }}."}},
        )
    for request, system in [(played.requests[1], "Helper, hard."), (user.requests[0], "User, hard.")]:
        assert [role for role, _ in said(request)] == ["system", "user"]
        assert (said(request)[0][1], names(request)) == (system, ["bash", "read"])


@pytest.mark.parametrize(("kind", "protocol"), list(zip(NATIVE, PROTOCOLS * 2, strict=False)))
def test_without_tools_it_is_a_plain_conversation(tmp_path, kind, protocol):
    [request] = play(tmp_path, ["4"], type=kind, tools=[], protocol=protocol).requests
    assert said(request) == [("user", "Solve t.")]
    assert not {"tools", "tool_choice", "parallel_tool_calls"} & request.body.keys()


class Add(Tool):
    name = "add"
    description = "Adds."

    class Arguments(BaseModel):
        terms: list[int]

    async def run(self, arguments):
        return str(sum(arguments.terms))


def test_a_tool_of_the_users_own_works_with_no_sandbox(tmp_path):
    row = {"instance_id": "sum", "problem_statement": "Add 2 and 3."}
    script, nowhere = [Call("add", {"terms": [2, 3]}), "5"], {"environment_class": "none"}
    played = play(tmp_path, script, row=row, environment=nowhere, tools=[Add])
    assert (played.answers(), played.result.stop_reason) == (["5"], "finished")
    assert not {"sandbox", "directory"} & set(str(said(played.requests[0])).replace(",", " ").split())


@pytest.mark.parametrize(
    ("agent", "briefing", "complaint"),
    [
        ({}, {"tools": ["bsah"]}, r"'bsah', which is not in agent.tools \(bash, read, write, edit\)"),
        ({}, {"system_prompt": "a", "messages": [{"role": "system", "content": "b"}]}, "both"),
        (
            {"system_template": "{{ task }}", "instance_template": "Go."},
            {"system_prompt": "a"},
            "shows the task",
        ),
        ({"type": "claude-code"}, {"system_prompt": " "}, "is empty"),
        ({"type": "opencode"}, {"system_prompt": "a"}, "opencode cannot take a row's `system_prompt`"),
        ({"type": "pi"}, {"tools": ["Bash"]}, "'Bash', which is not among those that pi can be given"),
        ({"type": "claude-code", "disallowed_tools": ["Edit"]}, {"tools": ["Edit"]}, "disallowed_tools"),
        ({"type": "codex"}, {"tools": []}, "codex cannot take a row's `tools`"),
        *(({"type": name}, {"messages": PREFIX}, f"{name} cannot take a row's `messages`") for name in NAMES),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(agent, briefing, complaint):
    with pytest.raises(InputError, match=complaint):
        check(agent, **briefing)


@pytest.mark.parametrize(
    "agent",
    [*({"type": name} for name in [*NATIVE, "pi"]), {"tools": [Add, "agent"]}, {"tools": ["cc/glob"]}],
)
def test_what_needs_a_sandbox_is_refused_with_the_remedy(agent):
    with pytest.raises(InputError, match=r"environment_class is none.*Choose a backend"):
        check(agent, has_sandbox=False)


def test_every_built_in_tool_says_whether_it_needs_a_sandbox():
    needless = {n for n in registry._BUILT_IN["tool"] if not registry.resolve("tool", n).needs_sandbox}
    assert {name.rpartition("/")[2] for name in needless} == {
        "agent",
        "actor",
        "compact",
        "task",
        "update_plan",
    }


def test_the_simulated_user_needs_a_sandbox():
    model = {"model_name": "m"}
    config = load_config({"environment": LOCAL, "model": model, "user_agent": {"model": model, "tools": []}})
    with pytest.raises(InputError, match="`queries`"):
        SimulatedUser.check_task(config.user_agent, Briefing(), has_sandbox=False)


class Unaware(Agent):
    async def run(self, task):
        return AgentResult()


def test_a_plug_in_that_does_not_say_what_it_honours_gets_one_warning(caplog):
    check({"type": Unaware})
    assert not caplog.records
    for _ in range(3):
        check({"type": Unaware}, has_sandbox=False, system_prompt="a")
    [record] = caplog.records
    assert "`system_prompt`, which Unaware may ignore" in record.message
