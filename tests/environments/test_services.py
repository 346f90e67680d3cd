"""What `modal` and `cube` both promise beyond the conformance suite."""

import asyncio
import sys
import threading

import pytest

from mimoagent import load_config, registry, run_rollouts_async
from mimoagent.environments.base import RUN_LABEL
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InfraError, InputError
from mimoagent.testing import Call, ScriptedModel
from tests.environments import services
from tests.environments.backends import eventually, wait_for_file
from tests.environments.engine import unique
from tests.gateway.support import bench
from tests.gateway.test_docker import ask
from tests.support.engines import ROOT
from tests.support.runs import SOLVE, arguments, cli, config, lines, task

pytestmark = [pytest.mark.parametrize("name", ["modal", "cube"]), services.NO_SDK_WARNINGS]

CREATE = {"modal": "SandboxCreateV2", "cube": "create"}
CHECK = {"modal": "AppGetOrCreate", "cube": "list"}
BUSY = {"modal": "RESOURCE_EXHAUSTED", "cube": 429}
DENIED = {"modal": "UNAUTHENTICATED", "cube": 401}


async def roll_out(name, script, tasks):
    with ScriptedModel(script) as model:
        overrides = {"environment": services.block(name), "model": model.config()}
        profile = load_config(ROOT / f"example_configs/swe_{name}.yaml", overrides)
        results = await run_rollouts_async(profile, tasks, workers=len(tasks), retries=0)
    return {result.instance_id: (result.exit_status, result.reward) for result in results}


def test_the_command_line_grades_rollouts(name, tmp_path):
    tasks = [task("right"), task("wrong", test_files={"check.sh": "grep -qx 43 answer\n"})]
    with ScriptedModel([SOLVE]) as model:
        done = cli(*arguments(tmp_path, config(model, services.block(name)), tasks), "-w", 2)
    graded = {line["instance_id"]: (line["exit_status"], line["reward"]) for line in lines(tmp_path / "out")}
    assert graded == {"right": ("Idle - Pass", 1), "wrong": ("Idle - Fail", 0)}
    assert "Traceback" not in done.stderr and "Warning" not in done.stderr


async def test_an_agent_that_wrecks_its_sandbox_gets_0(name):
    wreck = Call("bash", {"command": "echo 42 > answer; rm /bin/bash /bin/sh"})
    [(status, reward)] = (await roll_out(name, [wreck, SOLVE], [task()])).values()
    assert (status.endswith(" - Fail"), reward) == (True, 0)


async def test_a_sandbox_that_the_service_takes_away_gives_no_reward(name, service):
    def script(request):
        for sandbox_id in service.running():
            service.end(sandbox_id, "preempted")
        return SOLVE

    assert await roll_out(name, script, [task()]) == {"t": ("InfraError", None)}


async def test_the_tunnel_carries_a_call_across_a_broken_connection(name):
    sandbox = services.environment(name, block_network=True)

    def script(request):
        if not services.is_real(name):
            services.stand_in(name).cut()
        return request.messages[0]["content"].strip().upper()

    async with bench(script, environment=sandbox, runtime=["python3"]) as b:
        assert await ask(b, "one") == "ONE"
        assert (len(b.upstream.requests), b.flags) == (1, set())


async def test_a_command_outlasts_its_connection_and_runs_once(name, service):
    command = "echo x >>runs; seq 50000; until [ -e go ]; do sleep 0.02; done; cat; exit 3"
    data = bytes(range(256)) * 12_000
    async with services.environment(name) as sandbox:
        running = asyncio.create_task(sandbox.execute(command, stdin=data, timeout=120, max_output=1 << 24))
        await wait_for_file(sandbox, "runs")
        service.cut()
        await sandbox.write_file("go", b"")
        service.cut()
        result = await running
        intact = result.data == "".join(f"{n}\n" for n in range(1, 50001)).encode() + data
        assert (intact, result.returncode, await sandbox.read_file("runs")) == (True, 3, b"x\n")
    assert service.running() == []


async def test_a_sandbox_lives_as_long_as_its_lease_is_renewed_and_holds_no_thread(name, service):
    def threads():  # the loop's pool and its watchers of child processes are not the backend's
        return sum(not thread.name.startswith("asyncio") for thread in threading.enumerate())

    for_sdk = threads() + (name == "modal")
    async with services.environment(name, lease=12) as kept, services.environment(name, lease=12) as orphan:
        await eventually(lambda: threads() <= for_sdk)
        await orphan.lease.end()  # as if its owner had died
        await eventually(lambda: orphan.sandbox_id not in service.running())
        assert (await kept.execute("echo alive")).output == "alive\n"
        with pytest.raises(InfraError):
            await orphan.execute("true")


async def test_a_busy_service_is_waited_for_and_a_dead_runs_sandboxes_are_found(name, service):
    service.fail(CREATE[name], BUSY[name], BUSY[name])
    async with services.environment(name, SandboxSpec(labels={RUN_LABEL: (run := unique())})) as sandbox:
        assert len(service.calls(CREATE[name])) == 3
        assert await sandbox.sandboxes_of(sandbox.config, "another") == []
        found = await sandbox.sandboxes_of(sandbox.config, run)
        assert [leftover.id for leftover in found] == [sandbox.sandbox_id]
        for _ in range(2):
            await sandbox.remove_leftovers(sandbox.config, found)
        assert service.running() == []


async def test_cancelling_a_start_leaves_no_sandbox(name, service):
    before = service.created()
    starting = asyncio.create_task(services.environment(name).__aenter__())
    await eventually(lambda: service.calls(CREATE[name]))
    starting.cancel()
    await asyncio.wait([starting])
    assert starting.cancelled()
    assert (service.created(), service.running()) == (before + 1, [])


async def test_a_wrong_key_stops_the_run(name, service):
    sandbox = services.environment(name)
    await sandbox.check_engine(sandbox.config)
    for method, attempt in [
        (CHECK, lambda: sandbox.check_engine(sandbox.config)),
        (CREATE, sandbox.__aenter__),
    ]:
        service.fail(method[name], DENIED[name])
        with pytest.raises(InfraError, match="refuses") as caught:
            await attempt()
        assert (caught.value.cause, caught.value.fatal) == ("engine_refused", True)


async def test_a_missing_extra_gives_its_command(name, monkeypatch):
    for module in [module for module in sys.modules if module.startswith(f"mimoagent.environments.{name}.")]:
        if module.endswith((".api", ".workspace", ".errors")):
            monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, services.SDKS[name], None)
    backend = registry.resolve("environment", name)
    with pytest.raises(InputError, match=rf"`{name}` extra.*pip install .*'{services.SDKS[name]}>="):
        await backend.check_engine(backend.Config())
