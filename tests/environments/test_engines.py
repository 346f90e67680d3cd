"""Engines and kernels that differ from the test engine, and an engine that goes away for a while."""

import asyncio
import contextlib
import json
import os
import shutil
import socket
import types

import pytest

from mimoagent import clock
from mimoagent.environments.docker import DockerConfig, DockerEnvironment
from mimoagent.environments.local import processes
from mimoagent.environments.remote.lease import Outages
from mimoagent.environments.stream import ProcessStream
from mimoagent.errors import InfraError, SandboxWreckedError
from tests.environments.backends import PrefixEnvironment, busybox, docker, local, prefix, runs_on_host
from tests.environments.engine import cli
from tests.support import engines


def client_with(tmp_path, **answers):
    """A `docker` that runs the given shell text for some subcommands."""
    cases = "".join(f"{name}) {text} ;;\n" for name, text in answers.items())
    path = tmp_path / "docker"
    path.write_text(f'#!/bin/sh\ncd {tmp_path}\ncase $1 in\n{cases}*) exec docker "$@" ;;\nesac\n')
    path.chmod(0o755)
    return str(path)


def refusing_limits(monkeypatch, pattern):
    """Sandboxes get a `ulimit` that refuses to set some limits, as gVisor does."""

    async def open_shell(self, user):
        stream = ProcessStream(["/bin/sh"])
        refuse = f'ulimit() {{ case $1$2 in {pattern}) return 1 ;; esac; command ulimit "$@"; }}\n'
        await stream.write(refuse.encode())
        return stream

    monkeypatch.setattr(PrefixEnvironment, "open_shell", open_shell)


async def test_processes_are_stopped_where_the_limit_on_locks_cannot_be_set(monkeypatch, tmp_path):
    refusing_limits(monkeypatch, "-[wx]?*")
    async with prefix(cwd=str(tmp_path)) as sandbox:
        await sandbox.execute("sleep 30 &")
        sandbox.keep_processes()
        await sandbox.execute("sleep 30 &")
        assert await sandbox.stop_processes() == 1


async def test_a_sandbox_in_which_no_tag_holds_does_not_start(monkeypatch, tmp_path):
    refusing_limits(monkeypatch, "-??*")
    with pytest.raises(InfraError, match="no resource limit can mark a command"):
        async with prefix(cwd=str(tmp_path)):
            pass


async def test_local_stops_an_orphan_whose_variables_are_hidden_as_on_macos(monkeypatch):
    monkeypatch.setattr(processes, "HAS_PROC", False)
    async with local() as sandbox:
        pid = (await sandbox.execute("env -i sh -c 'sleep 30 & echo $!'; :")).output
        assert await sandbox.stop_processes() == 1
        assert not runs_on_host(pid)


def podman_info(tmp_path, **host):
    host = {"hostname": socket.gethostname(), "cgroupControllers": ["pids"], "eventLogger": "file", **host}
    info = json.dumps({"host": host, "store": {"graphRoot": str(tmp_path)}})
    return f"case $2 in *json*) echo '{info}' ;; *) exit 125 ;; esac"


async def test_under_podman_an_end_from_inside_is_a_wreck(tmp_path):
    died = json.dumps({"ContainerExitCode": 137, "Status": "died", "Type": "container", "Attributes": {}})
    executable = client_with(tmp_path, info=podman_info(tmp_path), events=f"echo '{died}'")
    async with docker(executable=executable) as sandbox:
        with pytest.raises(SandboxWreckedError, match="ended from inside"):
            await sandbox.execute("prlimit --pid 1 --cpu=0; while kill -INT 1; do :; done", timeout=60)
        assert await sandbox.free_disk(sandbox.config) > 0


@pytest.mark.parametrize(
    ("host", "events", "named"),
    [({"eventLogger": "none"}, ":", "events_logger"), ({}, "false", "events"), ({}, ":", "memory_limit")],
)
async def test_an_engine_that_lacks_what_we_rely_on_is_refused(tmp_path, host, events, named):
    executable = client_with(tmp_path, info=podman_info(tmp_path, **host), events=events, version=":")
    with pytest.raises(InfraError, match=named) as caught:
        await DockerEnvironment.check_engine(DockerConfig(executable=executable, memory_limit="1g"))
    assert caught.value.fatal


async def test_on_containerds_store_the_fuller_disk_counts(tmp_path, monkeypatch):
    info = {"Name": socket.gethostname(), "DockerRootDir": str(tmp_path), "ServerVersion": "29.0.0"}
    info["DriverStatus"] = [["driver-type", "io.containerd.snapshotter.v1"]]
    answer = f"case $2 in *json*) echo '{json.dumps(info)}' ;; *) echo {info['Name']} {tmp_path} ;; esac"
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: types.SimpleNamespace(free=9 if str(path) == str(tmp_path) else 1)
    )
    assert await DockerEnvironment.free_disk(DockerConfig(executable=client_with(tmp_path, info=answer))) == 1


LIMITED = "echo 'toomanyrequests: You have reached your unauthenticated pull rate limit.' >&2; exit 1"


async def test_a_registrys_rate_limit_is_waited_for(tmp_path):
    executable = client_with(tmp_path, image="false", pull=f"[ -e lifted ] || {{ touch lifted; {LIMITED}; }}")
    async with busybox(executable=executable, run_args=["--network=none"]) as sandbox:
        assert (await sandbox.execute("true")).ok


async def test_a_rate_limit_that_stays_stops_the_run_with_the_remedy(tmp_path):
    executable = client_with(tmp_path, image="false", pull=LIMITED)
    with pytest.raises(InfraError, match="docker login") as caught:
        await busybox(executable=executable, run_args=["--network=none"], outage_timeout=0.1).__aenter__()
    assert caught.value.fatal


class Relay:
    """A socket of our own in front of the engine, which can refuse connections or hold all bytes back."""

    def __init__(self, target):
        self.target, self.refusing, self.flowing, self.ends = target, False, asyncio.Event(), []
        self.flowing.set()

    async def copy(self, reader, writer):
        with contextlib.suppress(OSError, RuntimeError):
            while data := await reader.read(1 << 16):
                await self.flowing.wait()
                writer.write(data)
            writer.write_eof()

    async def serve(self, reader, writer):
        if self.refusing:
            return writer.close()
        engine_reader, engine_writer = await asyncio.open_unix_connection(self.target)
        self.ends += [writer, engine_writer]
        return await asyncio.gather(self.copy(reader, engine_writer), self.copy(engine_reader, writer))


@pytest.fixture
async def relay(debian, tmp_path, monkeypatch):
    target = cli("context", "inspect", "--format={{.Endpoints.docker.Host}}")
    if not target.startswith("unix://"):
        pytest.skip("the engine is not on a Unix socket")
    relay = Relay(target.removeprefix("unix://"))
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.
    server = await asyncio.start_unix_server(relay.serve, "relay")
    engines.need_image("testbed/busybox")  # Later it would block the loop that serves the relay.
    monkeypatch.setenv("DOCKER_HOST", "unix://relay")
    yield relay
    server.close()
    for end in relay.ends:
        end.transport.abort()


OUTAGE = float(os.environ.get("MIMOAGENT_TEST_OUTAGE", 8))


async def test_a_start_waits_for_an_engine_that_is_away(relay):
    await DockerEnvironment.check_engine(DockerConfig())
    relay.refusing = True
    asyncio.get_running_loop().call_later(OUTAGE, setattr, relay, "refusing", False)
    async with busybox() as sandbox:
        assert (await sandbox.execute("true")).ok


async def test_a_frozen_engine_costs_a_command_none_of_its_time(relay, monkeypatch):
    monkeypatch.setattr("mimoagent.environments.docker.engine._QUIET", 1)
    monkeypatch.setattr("mimoagent.environments.docker.engine._SLOWEST_ANSWER", 1)
    async with busybox() as sandbox:
        relay.flowing.clear()
        asyncio.get_running_loop().call_later(OUTAGE, relay.flowing.set)
        assert (await sandbox.execute("echo done", timeout=6)).output == "done\n"
        assert sandbox.outage > OUTAGE / 2


async def test_an_engine_that_owes_no_answer_is_not_asked(tmp_path, monkeypatch):
    async with busybox(executable=client_with(tmp_path, version="touch asked")) as sandbox:
        monkeypatch.setattr("mimoagent.environments.docker.engine._QUIET", 0)
        await asyncio.sleep(1)
        (tmp_path / "asked").unlink(missing_ok=True)
        await asyncio.sleep(4)
        assert not (tmp_path / "asked").exists()
        assert (await sandbox.execute("true")).ok


def test_waits_that_overlap_are_one_outage(monkeypatch):
    now, outages = 0, Outages()
    monkeypatch.setattr(clock, "now", lambda: now)
    with outages.counting():
        now = 2
        with outages.counting():
            now = 5
            assert outages.seconds == 5
        now = 6
    now = 60
    assert outages.seconds == 6
