import asyncio
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from mimoagent.environments import pool
from mimoagent.environments.base import RUN_LABEL
from mimoagent.environments.docker import DockerConfig, DockerEnvironment
from mimoagent.environments.owner import OWNER_LABEL, is_dead, owner_of
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InfraError, InputError, SandboxWreckedError
from tests.environments.backends import busybox, cancel_while_in_use, docker, eventually, wait_for_file
from tests.environments.engine import cli, containers, recording_client, unique
from tests.support import engines


async def test_limits_labels_and_network_policy_beat_run_args():
    spec = SandboxSpec(cpus=64, block_network=True, labels={RUN_LABEL: "a run"})
    run_args = ["--network", "host", "--net=host", "--cpus", "1", "--init", "-t", "--pull", "never"]
    async with busybox(spec, run_args=run_args, cpu_limit=1, memory_limit="64Mi") as sandbox:
        [found] = json.loads(cli("inspect", sandbox.container_name))
        limits = [found["HostConfig"][key] for key in ("NetworkMode", "CpuQuota", "Memory", "MemorySwap")]
        assert limits == ["none", 6_400_000, 64 << 20, 64 << 20]
        assert found["Config"]["Labels"] == {RUN_LABEL: "a run", OWNER_LABEL: owner_of(os.getpid())}
        hog = await sandbox.execute("dd if=/dev/zero of=/dev/null bs=200M count=1")
        assert hog.returncode == 137
        assert (await sandbox.execute("true")).ok


@pytest.mark.parametrize("option", [None, "--env", "--env-file"])
async def test_the_client_keeps_to_one_core_but_the_container_never(option, tmp_path, monkeypatch):
    monkeypatch.delenv("GOMAXPROCS", raising=False)
    (names := tmp_path / "names").write_text("GOMAXPROCS\n")
    run_args = {None: [], "--env": [option, "GOMAXPROCS"], "--env-file": [option, str(names)]}[option]
    sandbox = busybox(run_args=run_args)
    await sandbox.check_engine(sandbox.config)
    async with sandbox:
        assert (await sandbox.execute("echo ${GOMAXPROCS-unset}")).output == "unset\n"
        stream = await sandbox.open_stream(["cat"])
        variables = Path(f"/proc/{stream.process.pid}/environ").read_bytes().split(b"\0")
        await stream.close()
    assert b"GOMAXPROCS=1" in variables


def test_bad_settings_are_refused():
    for keys in [{"memory_limit": "lots"}, {"memory_limit": 512}, {"env": {"a.b": ""}}, {"cpu_limit": "am"}]:
        with pytest.raises(ValidationError, match=next(iter(keys))):
            DockerConfig(**keys)
    with pytest.raises(InputError, match="no image"):
        DockerEnvironment.check_spec(DockerConfig(), SandboxSpec())
    options = DockerConfig(cpu_limit="500m", memory_limit="1g").run_options(SandboxSpec(memory_mb=8))
    assert {"--cpu-quota=50000", f"--memory={8 << 20}"} <= set(options)


async def test_variables_are_forwarded_but_appear_in_no_process_argument(monkeypatch):
    forwarded, given = unique(), unique()
    for name, value in {"A": forwarded, "B": "host", "KEY": "sk-model", "OTHER": "host"}.items():
        monkeypatch.setenv(name, value)
    spec = SandboxSpec(model_keys=frozenset({"sk-model"}))
    async with busybox(spec, forward_env=["A", "B", "KEY", "UNSET"], env={"B": given}) as sandbox:
        call = asyncio.create_task(sandbox.execute('echo "$A,$B,$KEY,$OTHER,${UNSET-no}" >seen; sleep 600'))
        assert await wait_for_file(sandbox, "seen") == f"{forwarded},{given},,,no\n"
        listing = subprocess.check_output(["ps", "axww", "-o", "args"], text=True, errors="replace")
        assert [text in listing for text in (sandbox.container_name, forwarded, given)] == [
            True,
            False,
            False,
        ]
        call.cancel()
        await asyncio.wait([call])


async def test_quick_parallel_commands_and_root_need_no_further_stream(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "_PATIENCE", 10)
    executable, calls = recording_client(tmp_path)
    async with busybox(executable=executable) as sandbox:
        await asyncio.gather(*(sandbox.execute("sleep 1 &", user=user) for user in [None, "root", "0"] * 5))
        await sandbox.stop_processes()
    assert (len(calls("run")), calls("exec"), calls("rm")) == (1, [], [])


async def test_processes_stop_even_if_root_may_not_kill():
    async with busybox(extra_args=["--cap-drop=ALL", "--read-only"], cwd="/") as sandbox:
        await sandbox.execute("sleep 600 &", user="nobody")
        assert (await sandbox.stop_processes(), await sandbox.count_processes()) == (1, 0)


@pytest.mark.parametrize("delay", [0, 0.05, 0.2, 0.5, None])
async def test_teardown_survives_cancellation_at_any_moment(delay):
    label = unique()
    sandbox = busybox(SandboxSpec(labels={label: ""}))
    await cancel_while_in_use(sandbox, delay)
    assert containers(label) == []
    assert asyncio.all_tasks() == {asyncio.current_task()}


OWNER = """
import asyncio, sys
from mimoagent.environments.spec import SandboxSpec
from mimoagent.environments.watchdog import CleanUp
from tests.environments.backends import busybox
if "STOP" not in sys.argv[3]:  # unless frozen, the container must end by itself
    CleanUp._send = lambda *_: None
async def main():
    async with busybox(SandboxSpec(labels={sys.argv[1]: ""})) as sandbox:
        await sandbox.execute(sys.argv[2], timeout=1)
        call = asyncio.create_task(sandbox.execute(sys.argv[3], timeout=600))
        await asyncio.sleep(0.5)
        print("running", flush=True)
        await call
asyncio.run(main())
"""


@pytest.mark.parametrize(
    "commands", [("true", "sleep 600"), ("kill -9 -1", "sleep 600"), ("true", "kill -STOP -1")], ids=str
)
async def test_the_container_ends_when_its_owner_is_killed(debian, commands):
    label = unique()
    argv = [sys.executable, "-c", OWNER, label, *commands]
    with subprocess.Popen(argv, cwd=engines.ROOT, stdout=subprocess.PIPE) as owner:
        try:
            assert owner.stdout.readline() == b"running\n"
            assert len(containers(label)) == 1
        finally:
            owner.kill()
    try:
        await eventually(lambda: not containers(label))
    finally:
        cli("rm", "--force", *containers(label), check=False)


@pytest.mark.alone
async def test_leftovers_are_only_our_containers_with_a_dead_owner(debian):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        dead = owner_of(process.pid)
        assert not is_dead(dead)
    label, config = unique(), DockerConfig()
    owners = {
        f"mimoagent-{label}-dead": dead,
        f"mimoagent-{label}-alive": owner_of(os.getpid()),
        f"mimoagent-{label}-elsewhere": f"another-{dead}",
        f"mimoagent-{label}-garbled": "?",
        f"foreign-{label}": dead,
    }
    try:
        for name, owner in owners.items():
            labels = [label, f"{OWNER_LABEL}={owner}", f"{RUN_LABEL}=a|run"]
            cli("create", "--name", name, *(f"--label={text}" for text in labels), debian)
        found = [leftover for leftover in await DockerEnvironment.leftovers(config) if label in leftover.name]
        assert [(leftover.name, leftover.run) for leftover in found] == [(f"mimoagent-{label}-dead", "a|run")]
        await DockerEnvironment.remove_leftovers(config, found)
        assert len(containers(label)) == 4
    finally:
        cli("rm", "--force", *containers(label))
    assert is_dead(owner_of(os.getpid()) + "1"), "its process id was used again"


@pytest.mark.parametrize("interference", ["kill", "rm --force", "pause"])
async def test_interference_from_outside_is_not_the_agents_doing(interference):
    async with busybox() as sandbox:
        call = asyncio.create_task(sandbox.execute("sleep 600", timeout=3 if interference == "pause" else 60))
        await asyncio.sleep(0.1)
        cli(*interference.split(), sandbox.container_name)
        for attempt in (call, sandbox.read_file("file") if interference != "pause" else call):
            with pytest.raises(InfraError) as caught:
                await attempt
            assert (caught.value.cause, caught.value.fatal) == ("sandbox_lost", False)


@pytest.mark.parametrize("failures", [2, 99])
async def test_an_engine_that_fails_to_start_shells_is_not_the_agents_wreck(tmp_path, failures):
    path, calls = tmp_path / "docker", tmp_path / "calls"
    fails = f'[ "$1" = exec ] && echo >>{calls} && [ $(wc -l <{calls}) -le {failures} ]'
    path.write_text(
        f'#!/bin/sh\nif {fails}; then echo "too many open files" >&2; exit 1; fi\nexec docker "$@"\n'
    )
    path.chmod(0o755)
    label = unique()
    async with busybox(SandboxSpec(labels={label: ""}), executable=str(path)) as sandbox:
        if failures == 2:
            assert (await sandbox.execute("id -u", user="nobody")).output == "65534\n"
        else:
            with pytest.raises(InfraError) as caught:
                await sandbox.execute("true", user="nobody")
            assert (caught.value.cause, caught.value.fatal) == ("engine_overloaded", False)
    await eventually(lambda: not containers(label))


async def test_ending_the_container_from_inside_is_a_wreck_whatever_it_prints():
    async with docker() as sandbox:
        # The kernel then kills PID 1, which gives the same status as `docker kill`.
        await sandbox.execute("echo 'Error response from daemon: No such container' >/proc/1/fd/2")
        with pytest.raises(SandboxWreckedError, match="ended from inside, with status 137"):
            await sandbox.execute("prlimit --pid 1 --cpu=0; while kill -INT 1; do :; done", timeout=60)


async def test_filling_the_memory_for_good_is_a_wreck():
    async with busybox(memory_limit="16m") as sandbox:
        with pytest.raises(SandboxWreckedError):
            for _ in range(20):
                await sandbox.execute("cat /dev/zero >>/dev/shm/hog")


async def test_using_up_the_process_limit_is_never_an_infrastructure_error():
    async with busybox(extra_args=["--pids-limit=40"]) as sandbox:
        with contextlib.suppress(SandboxWreckedError):
            await sandbox.execute("while :; do (while :; do sleep 600 & done); sleep 0.1; done", timeout=2)
            await sandbox.stop_processes()
            assert (await sandbox.execute("echo fine")).data == b"fine\n"


async def test_a_container_that_cannot_start_names_the_cause():
    with pytest.raises(InfraError, match="--no-such-flag") as caught:
        await busybox(extra_args=["--no-such-flag"]).__aenter__()
    assert (caught.value.cause, caught.value.fatal) == ("sandbox_start_failed", False)


async def test_a_missing_client_or_a_dead_engine_is_fatal(debian, tmp_path, monkeypatch):
    await DockerEnvironment.check_engine(DockerConfig())
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    for cause, sandbox in [
        ("engine_lost", docker()),
        ("engine_missing", docker(executable="no-such-client")),
    ]:
        for attempt in (sandbox.__aenter__(), sandbox.check_engine(sandbox.config)):
            with pytest.raises(InfraError) as caught:
                await attempt
            assert (caught.value.cause, caught.value.fatal) == (cause, True)


async def test_free_disk_of_a_local_engine(debian):
    if not Path(cli("info", "--format={{.DockerRootDir}}")).exists():
        pytest.skip("the engine is not on this machine")
    assert await DockerEnvironment.free_disk(DockerConfig()) > 0


@contextlib.asynccontextmanager
async def relay_to_engine(path):
    """A socket of our own in front of the engine. Gives its server and the connections to cut."""
    target = cli("context", "inspect", "--format={{.Endpoints.docker.Host}}")
    if not target.startswith("unix://"):
        pytest.skip("the engine is not on a Unix socket")
    connections = []

    async def copy(reader, writer):
        with contextlib.suppress(OSError, RuntimeError):
            while data := await reader.read(1 << 16):
                writer.write(data)
            writer.write_eof()

    async def serve(reader, writer):
        engine_reader, engine_writer = await asyncio.open_unix_connection(target.removeprefix("unix://"))
        connections.extend([writer.transport, engine_writer.transport])
        await asyncio.gather(copy(reader, engine_writer), copy(engine_reader, writer))

    server = await asyncio.start_unix_server(serve, path)
    yield server, connections
    server.close()
    for connection in connections:
        connection.abort()


@pytest.mark.parametrize("comes_back", [True, False])
@pytest.mark.usefixtures("debian", "busybox")  # A later look for them would block the relay.
async def test_losing_the_engine_during_a_command(tmp_path, monkeypatch, comes_back):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    async with relay_to_engine("socket") as (server, connections):
        monkeypatch.setenv("DOCKER_HOST", "unix://socket")
        async with busybox(outage_timeout=0) as sandbox:
            call = asyncio.create_task(sandbox.execute("sleep 600", timeout=60))
            await asyncio.sleep(0.1)
            if not comes_back:
                server.close()
            for connection in connections:
                connection.abort()
            with pytest.raises(InfraError) as caught:
                await call
    assert (caught.value.cause, caught.value.fatal) == (
        ("sandbox_lost", False) if comes_back else ("engine_lost", True)
    )
