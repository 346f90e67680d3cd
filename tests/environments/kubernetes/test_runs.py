"""Whole runs on the real node."""

import asyncio
import signal

import pytest

from mimoagent import run_rollouts_async
from mimoagent.testing import Call, ScriptedModel
from mimoagent.trajectory.messages import text_of
from tests.agents.blackbox.support import need_cli, shell_call
from tests.environments.backends import eventually
from tests.support import cluster, runs


def bash(command):
    return Call("bash", {"command": command})


@pytest.mark.timeout(900)
async def test_30_rollouts_10_at_a_time_are_graded_rightly_and_leave_no_pod(space):
    def script(request):
        right = any("Solve right" in text_of(message) for message in request.messages)
        return "Done." if request.turn else bash(f"echo {42 if right else 41} >answer")

    rows = [runs.task(f"{'wrong' if n % 3 else 'right'}-{n}") for n in range(30)]
    with ScriptedModel(script) as model:
        config = runs.config(model, space.block())
        results = await run_rollouts_async(config, rows, workers=10, retries=0)
    assert {result.instance_id: result.reward for result in results} == {
        row["instance_id"]: float(row["instance_id"].startswith("right")) for row in rows
    }
    assert await space.pods() == []


async def test_deleting_a_pod_gives_a_rerun_and_not_a_0(space):
    loop, deleted = asyncio.get_running_loop(), []

    async def delete_the_pod():
        [pod] = await space.pods()
        deleted.append(await space.call("DELETE", f"pods/{pod['metadata']['name']}"))

    def script(request):
        if not deleted:
            asyncio.run_coroutine_threadsafe(delete_the_pod(), loop).result()
            return bash("sleep 25")
        return "Done." if request.turn else runs.SOLVE

    with ScriptedModel(script) as model:
        [result] = await run_rollouts_async(runs.config(model, space.block()), [runs.task()], retries=1)
    assert (result.reward, result.attempts) == (1.0, 2)


@pytest.mark.timeout(900)
async def test_a_real_cli_solves_a_task_through_the_tunnel_and_a_cut(space, relay, tmp_path):
    need_cli("codex")
    loop = asyncio.get_running_loop()

    def script(request):
        loop.call_soon_threadsafe(relay.cut)  # while the CLI waits for this reply
        return "Done." if request.turn else shell_call(request, "echo 42 >answer")

    with ScriptedModel(script) as model:
        config = runs.config(model, space.block(kubeconfig=relay.kubeconfig), type="codex")
        [result] = await run_rollouts_async(config, [runs.task()], output=tmp_path / "out", retries=0)
    assert (result.exit_status, result.steps, len(model.requests)) == ("Completed - Pass", 2, 2), result.error


async def test_routing_exec_user_and_the_exec_budget(space, tmp_path):
    keys = {"kubeconfig": str(tmp_path / "none"), "skip_precheck": True, "exec_user": "nobody"}
    row = runs.task(
        routing={"kubeconfig": cluster.kubeconfig(), "node_selector": None},
        test_command='[ "$(id -u) $(cat /tmp/who)" = "0 65534" ] && [ ! -e /tmp/late ]',
    )
    with ScriptedModel([bash("id -u >/tmp/who; sleep 3"), bash("touch /tmp/late"), "Done."]) as model:
        config = runs.config(model, space.block(**keys, max_exec_budget=3))
        [result] = await run_rollouts_async(config, [row], retries=0)
    assert (result.exit_status, result.stop_reason) == ("LimitsExceeded - Pass", "exec_budget"), result.error


async def test_an_exec_user_that_the_image_lacks_is_not_the_agents_0(space, monkeypatch):
    monkeypatch.setattr("mimoagent.environments.kubernetes.pod.STATUS_LAG", 0)
    with ScriptedModel([runs.SOLVE]) as model:
        config = runs.config(model, space.block(exec_user="absent"))
        [result] = await run_rollouts_async(config, [runs.task()], retries=0)
    assert (result.reward, result.error_cause, model.requests) == (None, "setup_failed", [])
    assert "there is no user absent" in result.error


async def test_doctor_and_gc_after_a_killed_run(space, tmp_path):
    async def cli(*words):
        return (await asyncio.to_thread(runs.cli, *words, "-c", tmp_path / "config.yaml")).stdout

    async def none_is_left():
        return not await space.pods()

    with ScriptedModel(
        lambda request: bash("sleep 600") if len(request.tools) > 1 else Call("ping")
    ) as model:
        run = runs.start_cli(
            "run", *runs.arguments(tmp_path, runs.config(model, space.block()), [runs.task()])
        )
        try:
            await eventually(lambda: model.requests, 200)
            assert "kubernetes started a sandbox and ran a command" in await cli("doctor")
            assert "removed: 0" in await cli("gc")
        finally:
            run.send_signal(signal.SIGKILL)
            run.communicate()
    assert "removed: 1" in await cli("gc")
    await eventually(none_is_left)
