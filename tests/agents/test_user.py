"""The simulated user."""

import asyncio

import pytest

from mimoagent import InputError, load_config
from mimoagent.agents.budget import Budget
from mimoagent.errors import LimitExceededError
from mimoagent.testing import Call, Fault, ScriptedModel, Turn
from mimoagent.trajectory.messages import Usage
from tests.support.agents import play
from tests.support.engines import docker_block
from tests.support.runs import LOCAL, SOLVE, task


def bash(command):
    return Call("bash", {"command": command})


def converse(tmp_path, policy, user, keys=None, **options):
    with ScriptedModel(user) as model:
        block = {"model": model.config("anthropic"), "workspace_dir": str(tmp_path / "desk"), **(keys or {})}
        return play(tmp_path, policy, blocks={"user_agent": block}, show_tool_metadata=False, **options)


def test_notes_last_between_rounds_and_the_policy_never_sees_them(tmp_path):
    desk = "/tmp/.mimo-user-agent"
    snoop = bash(f"ls {desk}; grep -rl 'private[ ]note' /tmp /var/tmp /testbed /root")
    user = [
        bash(f"cd {desk}; cat query_0.md; grep First trajectory/main.log; echo private note > notes"),
        bash(f"printf 'Do {{{{ it }}}}.\\n' > {desk}/query_1.md"),
        "Sent.",
        bash(f"cd {desk}; cat notes query_1.md; grep Second trajectory/main.log; echo Thanks. > query_2.md"),
        Turn("Sent.", usage=Usage(10**6, 0)),
    ]
    played = converse(
        tmp_path,
        [Turn("First.", reasoning="First thoughts."), snoop, SOLVE, "Second.", snoop, "Third."],
        user,
        {"rounds": 2, "workspace_dir": desk, "show_tool_metadata": False},
        environment=docker_block(),
        row=task(docker_image="testbed/debian", cwd="/testbed", queries=["Solve t.", "Not fed in."]),
    )
    assert played.said("user")[1:] == ["Do {{ it }}.\n", "Thanks.\n"]
    unseen = f"ls: cannot access '{desk}': No such file or directory\n"
    assert played.answers() == [unseen, "", unseen]
    assert played.answers("user_agent") == ["Solve t.First.\n", "", "private note\nDo {{ it }}.\nSecond.\n"]
    first, second = played.said("user", "user_agent")
    assert "Solve t." in first and f"{desk}/trajectory/main.log" in first and "round 2 of 2" in second
    result = played.result
    assert (result.exit_status, result.steps, result.other_tokens["user"]["api_calls"]) == (
        "Idle - Pass",
        6,
        5,
    )
    assert result.tokens["total_tokens"] < 10**6 < result.other_tokens["user"]["total_tokens"]


def test_an_empty_query_ends_the_conversation(tmp_path):
    played = converse(tmp_path, [SOLVE, "Done."], ["Nothing to add."], {"rounds": 5})
    assert (played.result.exit_status, played.result.flags, len(played.said("user"))) == (
        "Idle - Pass",
        [],
        1,
    )
    assert not (tmp_path / "desk").exists()


def test_a_directory_that_is_in_the_way_is_neither_trusted_nor_removed(tmp_path):
    plant = bash(f"mkdir {tmp_path}/desk; echo Planted. > {tmp_path}/desk/query_1.md")
    played = converse(tmp_path, [plant, "Done."], ["Nothing to add."])
    assert len(played.said("user")) == 1
    assert [path.read_text() for path in tmp_path.glob("desk*/*")] == ["Planted.\n"]


def test_a_user_that_runs_out_of_steps_leaves_the_work_to_be_graded(tmp_path):
    result = converse(tmp_path, [SOLVE], lambda request: bash("true"), {"step_limit": 2}).result
    assert (result.exit_status, result.flags) == ("Idle - Pass", ["user_agent_failed"])
    assert not (tmp_path / "desk").exists()


def test_a_failure_of_the_users_endpoint_earns_no_reward(tmp_path):
    result = converse(tmp_path, [SOLVE], [bash("true"), Fault.status(400)]).result
    assert (result.exit_status, result.reward) == ("ModelQueryError", None)


def test_the_user_is_not_asked_after_a_limit(tmp_path):
    result = converse(tmp_path, [SOLVE], ["Unasked."], step_limit=1).result
    assert result.exit_status == "LimitsExceeded - Pass"
    assert result.other_tokens["user"]["api_calls"] == 0


async def test_the_users_time_is_not_the_policys():
    budget, resumed = Budget(seconds=1), False
    with pytest.raises(LimitExceededError):
        async with budget.enforced():
            with budget.paused():
                await asyncio.sleep(1.5)
            with budget.model_call():
                resumed = True
            await asyncio.sleep(60)
    assert resumed


def test_a_template_that_the_user_never_uses_gets_a_warning(caplog):
    user = {"model": {"model_name": "m"}, "instance_template": "Do {{ task }}"}
    load_config({"environment": LOCAL, "model": {"model_name": "m"}, "user_agent": user})
    assert "instance_template has no effect" in caplog.text


def test_a_user_needs_a_model_unless_disabled():
    config = {"environment": LOCAL, "model": {"model_name": "m"}}
    with pytest.raises(InputError, match="user_agent: `model` is required"):
        load_config(config | {"user_agent": {"rounds": 2}})
    assert not load_config(config | {"user_agent": {"enabled": False}}).user_agent.enabled
