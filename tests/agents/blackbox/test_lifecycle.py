"""How a CLI's rollout ends, and what its commands see."""

import dataclasses
import sys

import pytest

from mimoagent.environments.docker import facts
from mimoagent.errors import InfraError
from mimoagent.testing import Call, Fault, ScriptedModel, Turn
from tests.agents.blackbox.stand_in import StandIn, make_payload
from tests.agents.blackbox.support import KEY, roll_out
from tests.support import engines

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="payloads run on Linux")

LOCAL = {"environment_class": "local"}
# The verifier passes only if the child has gone, though it left its parent's session.
CHILD = "bash('setsid sleep 600 >/dev/null 2>&1 & echo $! > child')\n"
CHILD_IS_GONE = {"test_command": "test -s child && ! grep -qs sleep /proc/$(cat child)/cmdline"}


@pytest.fixture
def attempt(tmp_path):
    async def attempt(program, script=(), row=None, environment=LOCAL, model=None, manifest=None, **keys):
        python = sys.executable if environment.get("environment_class") == "local" else "/usr/bin/python3"
        payload = make_payload(tmp_path / "pay,load", python, **(manifest or {}))
        agent = {"type": StandIn, "program": program, "payload_path": str(payload), **keys}
        with ScriptedModel(script, api_key=KEY) as server:
            return await roll_out(tmp_path / "run", agent, server.config(**(model or {})), row, environment)

    return attempt


def ending(rollout):
    return rollout.result.exit_status, rollout.result.stop_reason, rollout.result.reward


async def test_the_log_is_kept_masked_and_nothing_of_ours_is_in_the_patch(attempt):
    rollout = await attempt(
        f"ask(); bash('echo 1 > new'); print('said', {KEY[:9]!r} + {KEY[9:]!r})", ["Hello."]
    )
    assert ending(rollout) == ("Completed - Pass", "finished", 1)
    assert rollout.trajectory["info"]["submission"] == "Hello."
    assert rollout.log("stand-in").endswith("said ***\n")
    assert rollout.changed_files == ["new"]


@pytest.mark.parametrize("program", ["sys.exit('no such flag')", "print('no such flag')"])
async def test_a_failure_before_any_work_has_no_reward(attempt, program):
    rollout = await attempt(program)
    assert (rollout.result.exit_status, rollout.result.reward) == ("InfraError", None)
    assert "no such flag" in rollout.result.error


async def test_a_failure_after_work_has_begun_is_graded(attempt):
    rollout = await attempt("ask(); sys.exit('it broke')")
    assert ending(rollout) == ("StandInError - Pass", "cli_failed", 1)
    assert "status 1" in rollout.trajectory["info"]["submission"]
    assert "it broke" in rollout.trajectory["info"]["submission"]


async def test_exit_0_in_the_middle_of_the_work_is_not_success(attempt):
    assert ending(await attempt("ask()", [Call("bash")])) == ("StandInError - Pass", "cli_failed", 1)


async def test_an_empty_reply_is_a_limit(attempt):
    assert ending(await attempt("ask()", [Turn()])) == ("LimitsExceeded - Pass", "empty_reply", 1)


@pytest.mark.parametrize(
    ("finish_reason", "stop_reason"), [("length", "output_limit"), ("unknown", "unknown_ending")]
)
async def test_a_last_reply_that_did_not_end_properly_is_not_finished(attempt, finish_reason, stop_reason):
    rollout = await attempt("ask()", [Turn("So", finish_reason=finish_reason)])
    assert ending(rollout) == ("Completed - Pass", stop_reason, 1)


async def test_a_cli_cannot_ask_again_after_a_refusal(attempt):
    rollout = await attempt("while True: ask()", ["One.", Turn("No", finish_reason="content_filter")])
    assert (*ending(rollout), rollout.result.steps) == ("LimitsExceeded - Pass", "content_filter", 1, 2)


async def test_a_cli_that_exits_over_the_endpoint_gets_no_reward(attempt):
    rollout = await attempt("ask(); ask()", ["One.", Fault.status(500)], model={"max_tries": 1})
    assert (rollout.result.exit_status, rollout.result.reward) == ("ModelQueryError", None)


async def test_a_cli_that_exits_over_a_full_context_is_graded(attempt):
    rollout = await attempt("ask(); ask()", ["One.", Fault.overflow()])
    assert ending(rollout) == ("LimitsExceeded - Pass", "context_overflow", 1)


async def test_the_step_limit_stops_the_cli_and_keeps_its_log(attempt):
    rollout = await attempt(f"{CHILD}print('began')\nwhile True: ask()", row=CHILD_IS_GONE, step_limit=2)
    assert ending(rollout) == ("LimitsExceeded - Pass", "step_limit", 1)
    assert rollout.result.steps == 2
    assert "began" in rollout.log("stand-in")


@pytest.mark.parametrize("key", ["run_timeout", "stall_timeout"])
async def test_a_timeout_stops_the_whole_tree(attempt, key):
    rollout = await attempt(f"{CHILD}ask(); time.sleep(600)", row=CHILD_IS_GONE, **{key: 8})
    assert ending(rollout) == ("StandInError - Pass", key, 1)


async def test_output_and_a_slow_model_are_not_a_stall(attempt):
    program = "ask()\nfor _ in range(35): print('.'); time.sleep(0.2)"
    rollout = await attempt(program, [Turn("Late.", delay=7)], stall_timeout=6)
    assert ending(rollout) == ("Completed - Pass", "finished", 1)


async def test_a_failing_endpoint_does_not_use_up_run_timeout(attempt):
    replies = iter([Fault.status(429, retry_after=9), "At last."])
    rollout = await attempt(
        "ask(); time.sleep(1)", lambda _: next(replies), model={"outage_timeout": 60}, run_timeout=8
    )
    assert ending(rollout) == ("Completed - Pass", "finished", 1)
    assert rollout.result.seconds["agent"] > 8


async def test_commands_see_the_tasks_variables_and_the_cli_no_foreign_settings(attempt, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_USE_BEDROCK", "1")
    env = {
        "PATH": "/task/bin:/usr/bin:/bin",
        "XDG_CACHE_HOME": "/task cache",
        "http_proxy": "x",
        "no_proxy": "a",
    }
    program = """ask()
print("cli", os.getenv("CLAUDE_CODE_USE_BEDROCK"), os.environ["no_proxy"], os.environ["EXTRA"])
bash('echo "command ${PATH%%:*} $XDG_CACHE_HOME ${TOKEN-unset} $no_proxy $EXTRA"')
bash('PATH=/mine:$PATH bash -c "echo nested \\\\${PATH%%:*}"')"""
    log = (await attempt(program, environment={**LOCAL, "env": env}, extra_env={"EXTRA": "x"})).log(
        "stand-in"
    )
    assert "cli None a,127.0.0.1 x\n" in log
    assert "command /task/bin /task cache unset a x\n" in log
    assert "nested /mine\n" in log


async def test_a_task_longer_than_an_argument_can_be_arrives_whole(attempt):
    task = "-x $(false) é\r\n" * 20_000
    rollout = await attempt("ask()", row={"problem_statement": task})
    assert rollout.trajectory["trajs"]["main"]["messages"][0]["content"] == task


async def test_a_task_with_an_image_is_refused_not_cut_down(attempt):
    content = [{"type": "text", "text": "Look."}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    rollout = await attempt("ask()", row={"user_message": {"role": "user", "content": content}})
    assert (rollout.result.error_cause, rollout.result.reward) == ("task_not_text", None)


async def test_a_failed_install_stops_the_run(attempt):
    with pytest.raises(InfraError, match=r"holds stand-in 1\.0, but .* ask for stand-in 2\.0") as raised:
        await attempt("ask()", version="2.0")
    assert raised.value.fatal


async def test_another_architecture_is_named(attempt):
    rollout = await attempt("ask()", manifest={"arch": "riscv64"})
    assert rollout.result.error_cause == "image_unfit"
    assert "it is built for riscv64" in rollout.result.error


async def test_skip_install_says_what_the_image_lacks(attempt):
    rollout = await attempt("ask()", environment={}, skip_install=True)
    assert "skip_install is set, but /opt/mimo-stand-in has no payload.json" in rollout.result.error


async def test_skip_install_uses_the_images_own_payload(attempt, tmp_path):
    payload = make_payload(tmp_path / "in-image", "/usr/bin/python3")
    environment = {"run_args": [*engines.RUN_ARGS, f"--volume={payload}:/opt/mimo-stand-in:ro"]}
    rollout = await attempt("ask()", environment=environment, skip_install=True, payload_path="/nowhere")
    assert ending(rollout) == ("Completed - Pass", "finished", 1)


async def test_docker_mounts_the_payload_read_only(attempt):
    rollout = await attempt("ask(); bash('touch /opt/mimo-stand-in/x')", environment={})
    assert "Read-only file system" in rollout.log("stand-in")


async def test_a_backend_that_cannot_mount_uploads_it_for_any_user(attempt, monkeypatch):
    async def on_another_machine(engine, ask=facts.of):
        return dataclasses.replace(await ask(engine), is_local=False)

    monkeypatch.setattr(facts, "of", on_another_machine)
    monkeypatch.setattr("mimoagent.environments.mounts._PIECE", 100)
    environment = {"run_args": [*engines.RUN_ARGS, "--user=1234"]}
    rollout = await attempt(
        "ask(); bash('id -u; grep -c /opt/ /proc/mounts; ls /opt')", environment=environment
    )
    assert ending(rollout) == ("Completed - Pass", "finished", 1)
    assert rollout.log("stand-in") == "1234\n0\nmimo-stand-in\n"


async def test_a_cli_that_kills_every_process_is_graded(attempt):
    rollout = await attempt("ask(); bash('kill -9 -1')", environment={})
    assert ending(rollout) == ("StandInError - Pass", "cli_failed", 1)
