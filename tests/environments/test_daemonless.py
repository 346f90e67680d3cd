"""With no daemon, the host stays out of a sandbox's reach, and nothing outlives its owner."""

import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from mimoagent.environments.base import RUN_LABEL
from mimoagent.environments.spec import SandboxSpec
from tests.environments.backends import cancel_while_in_use, eventually
from tests.environments.engine import unique
from tests.support import engines, runs

BUSYBOX = "testbed/busybox"


def is_on_host(word):
    return word in subprocess.check_output(["ps", "axww", "-o", "args"], text=True, errors="replace")


async def test_no_stream_sees_the_hosts_files_processes_or_variables(
    daemonless_backend, tmp_path, monkeypatch
):
    monkeypatch.setenv("OF_THE_HOST", secret := unique())
    (tmp_path / "file").touch()
    look = f"""cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | grep -ac '[t]{secret[1:]}'
    ls {tmp_path}/file /proc/[0-9]*/root{tmp_path}/file /proc/[0-9]*/cwd/../../../../../../..{tmp_path}/file
    for name in /proc/sys/kernel/core_pattern /proc/sys/vm/swappiness /proc/sysrq-trigger; do
        [ -w $name ] && echo $name
    done; chmod 666 /dev/null && echo /dev/null; hostname"""
    with subprocess.Popen(["sh", "-c", "read line", secret], stdin=subprocess.PIPE):
        async with daemonless_backend() as sandbox:
            for user in (None, "root:0", "nobody"):  # Each has a stream of its own.
                seen = await sandbox.execute(f"exec 2>/dev/null; {look}", user=user)
                assert seen.output == f"0\n{sandbox.hostname()}\n"


async def test_without_a_network_there_is_only_a_loopback_of_its_own(daemonless_backend):
    with socket.create_server(("127.0.0.1", 0)) as server:
        knock = f"bash -c ': >/dev/tcp/127.0.0.1/{server.getsockname()[1]}'"
        async with daemonless_backend(network="host", block_network=False) as sandbox:
            assert (await sandbox.execute(knock, user="nobody")).ok
        async with daemonless_backend(
            SandboxSpec(block_network=True), network="host", block_network=False
        ) as sandbox:
            for user in (None, "nobody"):
                assert "refused" in (await sandbox.execute(knock, user=user)).output


PRIVATE_NETWORK = """
import asyncio, http.server, threading
from tests.environments import backends
server = http.server.HTTPServer(("", 8000), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
async def look():
    async with backends.bubblewrap(block_network=False) as sandbox:
        await sandbox.execute("python3 -m http.server 80 &")
        await sandbox.execute("until curl -s localhost; do sleep 0.1; done", timeout=60)
        knocks = [f"curl -sm 5 {host}:8000" for host in ("10.77.0.1", "127.0.0.1", "10.0.2.2")]
        return [(await sandbox.execute(knock)).ok for knock in knocks], await sandbox.count_processes()
async def main():
    print(await asyncio.gather(look(), look()))
asyncio.run(main())
"""


def test_each_sandbox_has_its_own_ports_and_a_way_out_but_not_to_the_hosts_loopback(debian):
    """The host is played by a network namespace with no route out."""
    if os.getuid() or not Path("/dev/net/tun").exists():
        pytest.skip("needs root and /dev/net/tun")
    host = 'ip link set lo up && ip address add 10.77.0.1/32 dev lo && exec "$@"'
    argv = ["unshare", "--net", "sh", "-c", host, "sh", sys.executable, "-c", PRIVATE_NETWORK]
    done = subprocess.run(argv, cwd=engines.ROOT, capture_output=True, text=True)
    assert done.stdout == f"{[([True, False, False], 1)] * 2}\n", done.stderr


@pytest.mark.parametrize("delay", [0, 0.005, 0.02, 0.1, None])
async def test_teardown_survives_cancellation_at_any_moment(daemonless_backend, delay):
    async with daemonless_backend(image=BUSYBOX):  # The pull is not what is cancelled.
        pass
    sandbox = daemonless_backend(image=BUSYBOX)
    await cancel_while_in_use(sandbox, delay)
    if directory := getattr(sandbox, "directory", None):
        assert not directory.exists()
        await eventually(lambda: not is_on_host(directory.name.rpartition("-")[2]))
    await eventually(lambda: asyncio.all_tasks() == {asyncio.current_task()})


OWNER = """
import asyncio, sys
from mimoagent.environments.base import RUN_LABEL
from mimoagent.environments.spec import SandboxSpec
from tests.environments import backends
async def main(backend, store, run):
    spec = SandboxSpec(labels={RUN_LABEL: run})
    async with backends.DAEMONLESS[backend](spec, image="testbed/busybox", store=store) as sandbox:
        hide = f"touch file; setsid sh -c 'kill -STOP $$; :' {run}-stopped &"
        await sandbox.execute(hide, user="nobody", cwd="/tmp")
        print("running", flush=True)
        await sandbox.execute("kill -STOP -1", timeout=600)
asyncio.run(main(*sys.argv[1:]))
"""


async def test_a_sandbox_ends_with_its_killed_owner_and_gc_clears_its_files(daemonless_backend, tmp_path):
    run, spec = unique(), SandboxSpec(labels={RUN_LABEL: "alive"})
    async with daemonless_backend(spec, image=BUSYBOX, store=str(tmp_path)) as alive:
        backend = alive.config.environment_class
        argv = [sys.executable, "-c", OWNER, backend, tmp_path, run]
        with subprocess.Popen(argv, cwd=engines.ROOT, stdout=subprocess.PIPE) as owner:
            try:
                assert owner.stdout.readline() == b"running\n"
                await eventually(lambda: is_on_host(f"{run}-stopped"))
                assert await alive.leftovers(alive.config) == []
            finally:
                owner.kill()
        await eventually(lambda: not is_on_host(f"{run}-stopped"))
        [left] = await alive.sandboxes_of(alive.config, run)
        store = f'{{"environment": {{"store": "{tmp_path}", "block_network": true}}}}'
        said = runs.cli("gc", "--environment-class", backend, "--override-config", store).stdout
        assert f"{left.name}  (of run {run})" in said
        assert list(tmp_path.glob("*/scratch/*")) == [alive.directory]
        assert list(Path("/sys/fs/cgroup").glob(f"*/{left.name}")) == []
        assert (await alive.execute("true")).ok
