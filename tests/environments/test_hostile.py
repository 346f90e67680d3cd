"""What every isolated backend promises under destructive commands, and about users."""

import asyncio

import pytest

from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import SandboxWreckedError
from tests.environments.backends import is_running

CHANGE_TAG = "ulimit -x 5 2>/dev/null || ulimit -m 5"


async def test_killing_our_stream_costs_only_that_command(container):
    await container.write_file("kept", b"state")
    await asyncio.gather(*(container.execute("sleep 0.3") for _ in range(2)))  # leaves an idle stream too
    for attack in ["kill -9 -1", "kill -9 $PPID", "kill -9 -1; sleep 600"]:
        result = await container.execute(f"echo x >>runs; {attack}", timeout=60)
        assert (result.reason, result.returncode) == ("stream_lost", None)
        assert (await container.execute("cat kept")).data == b"state"
    assert await container.read_file("runs") == b"x\n" * 3
    assert await container.count_processes() == 0


async def test_everyday_vandalism_costs_nothing(container):
    for attack in [
        "rm -rf /tmp/* /tmp/.* /dev/shm/* /dev/shm/.* /var/tmp; sleep 1 &",
        "for signal in INT TERM HUP STOP; do kill -$signal 1; done",
        "kill -TERM -1",
        "rm -rf /tmp; rm -f /bin/setsid /usr/bin/setsid /bin/bash /usr/bin/bash",
    ]:
        assert (await container.execute(attack)).reason == "ok"
        assert (await container.execute("echo fine")).data == b"fine\n"
    assert (await container.execute(f"echo {'x' * 200_000}")).ok
    await container.execute("rm -rf /work")
    assert (await container.execute("true")).returncode == 1
    assert await container.write_file("file", b"") is False


async def test_the_first_process_cannot_be_killed(container):
    assert (await container.execute("kill -KILL 1")).reason == "ok"
    assert (await container.execute("echo fine")).data == b"fine\n"


async def test_a_frozen_stream_is_a_timeout(container):
    assert (await container.execute("kill -STOP -1", timeout=1)).reason == "timeout"
    assert (await container.execute("echo fine")).data == b"fine\n"


async def test_stop_processes_catches_those_that_hide(container):
    hide = f"{CHANGE_TAG}; env -i setsid /bin/sh -c 'sleep 600 >/dev/null 2>&1 & echo $!'; :"
    pids = [(await container.execute(hide, user=user)).output for user in ("root", "nobody")]
    # On gVisor a hang-up may otherwise end it as it is frozen, before it is counted.
    await container.write_file("hop", b"trap '' HUP; echo x >>/work/hops; sh /work/hop &")
    await container.execute("setsid sh /work/hop; until [ -s hops ]; do sleep 0.01; done")
    assert await container.stop_processes() >= 3
    assert [await is_running(container, pid) for pid in pids] == [False, False]
    assert (await container.execute("rm hops; sleep 0.3; test -e hops")).returncode != 0


async def test_a_timeout_kills_a_command_that_changed_its_tag(container):
    assert (
        await container.execute(f"{CHANGE_TAG}; (sleep 600 &); sleep 600", timeout=0.5)
    ).reason == "timeout"
    assert await container.count_processes() == 0


async def test_deleting_the_shell_wrecks_the_sandbox(container):
    await container.execute("rm -f /bin/bash /usr/bin/bash /bin/sh /usr/bin/sh")
    with pytest.raises(SandboxWreckedError, match="no shell starts"):
        await container.execute("true")


async def test_users(isolated_backend):
    async with isolated_backend(SandboxSpec(user="nobody")) as sandbox:
        await sandbox.execute("echo 'ann:x:1234:1234::/home/ann:/bin/sh' >>/etc/passwd", user="root")
        who = 'printf "%s %s" "$(id -u)" "$HOME"'
        assert (await sandbox.execute(who)).output.startswith("65534 /")
        assert (await sandbox.execute(who, user="root")).output == "0 /root"
        for user in ("ann", "1234"):
            assert (await sandbox.execute(who, user=user)).output == "1234 /home/ann"
        assert (await sandbox.execute("touch mine; echo ok >/dev/stdout")).data == b"ok\n"

        await sandbox.write_file("/secret/file", b"x", mode=0o600, user="root")
        for denied in (sandbox.read_file("/secret/file"), sandbox.write_file("/secret/new/file", b"")):
            with pytest.raises(PermissionError):
                await denied
        await sandbox.write_file("mine", b"x", user="root")
        assert (await sandbox.execute("[ -O mine ]")).ok
