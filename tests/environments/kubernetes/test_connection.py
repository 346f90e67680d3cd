"""A lost connection is not a dead owner, and a dead owner's sandbox ends."""

import asyncio
import hashlib
import random

import pytest

from mimoagent.environments.kubernetes import KubernetesEnvironment
from mimoagent.errors import InfraError, SandboxWreckedError
from tests.environments.backends import eventually

COUNT = "echo x >>runs; i=0; until [ -e stop ]; do echo $((i += 1)); sleep 0.01; done; echo $i >last; exit 7"


async def test_a_long_command_loses_nothing_to_cuts_or_to_silence(space, relay, monkeypatch):
    monkeypatch.setattr("mimoagent.environments.kubernetes.api._HEARTBEAT", 2)
    async with space.sandbox(kubeconfig=relay.kubeconfig) as sandbox:
        command = asyncio.create_task(sandbox.execute(COUNT, timeout=200))
        for fault in (relay.cut, relay.silence, relay.cut):
            await asyncio.sleep(0.5)
            fault()
            assert (await sandbox.execute("echo beside", timeout=60)).data == b"beside\n"
        await sandbox.write_file("stop", b"")
        result = await command
        last = int(await sandbox.read_file("last"))
        assert (result.returncode, result.output.split()) == (7, [str(n) for n in range(1, last + 1)])
        assert await sandbox.read_file("runs") == b"x\n"
        assert await sandbox.count_processes() == 0


async def test_where_sh_is_bash(space, relay):
    async with space.sandbox(kubeconfig=relay.kubeconfig, image="testbed/debian") as sandbox:
        await sandbox.execute("ln -sf bash /bin/sh; kill -9 -1")
        command = asyncio.create_task(sandbox.execute("echo a; sleep 1; sh -c 'kill -INT $$'; echo $?"))
        await asyncio.sleep(0.5)
        relay.cut()
        assert (await command).data == b"a\n130\n"
        await sandbox.renew_lease()


async def test_an_outage_does_not_use_up_a_timeout(space, relay):
    async with space.sandbox(kubeconfig=relay.kubeconfig) as sandbox:
        relay.down = True
        relay.cut()
        sent_in_the_outage = asyncio.create_task(sandbox.execute("echo x >>runs; cat runs", timeout=3))
        await asyncio.sleep(4)
        relay.down = False
        assert (await sent_in_the_outage).data == b"x\n"
        assert sandbox.outage > 1


async def test_200_mb_arrive_intact_and_come_back_through_cuts(space, relay):
    data = random.Random(0).randbytes(200_000_000)

    async def with_cuts(transfer, every):
        task, cuts, mark = asyncio.create_task(transfer), 0, relay.carried
        while not task.done():
            await asyncio.sleep(0.02)
            if cuts < 2 and relay.carried - mark > every:
                relay.cut()
                cuts, mark = cuts + 1, relay.carried
        assert cuts == 2
        return task.result()

    async with space.sandbox(kubeconfig=relay.kubeconfig) as sandbox:
        await with_cuts(sandbox.write_file("big", data), 60_000_000)
        digest = (await sandbox.execute("md5sum <big; truncate -s 80000000 big", timeout=200)).output
        assert digest.split()[0] == hashlib.md5(data).hexdigest()
        intact = await with_cuts(sandbox.read_file("big"), 25_000_000) == data[:80_000_000]
        assert intact


async def test_the_spools_stay_small(space, monkeypatch):
    monkeypatch.setattr("mimoagent.environments.remote.resuming._SPOOL_SIZE", 100_000)
    async with space.sandbox() as sandbox:
        await sandbox.execute("head -c 5000000 /dev/zero")

        async def largest_is_small():
            await sandbox.execute("head -c 60000 /dev/zero")
            sizes = await sandbox.execute("stat -Lc %s /proc/[0-9]*/fd/[56] 2>/dev/null")
            return 0 < max(map(int, sizes.output.split())) < 2_000_000

        await eventually(largest_is_small)


async def test_a_lease_is_renewed_and_ends_the_pod_when_it_is_not(space, relay):
    async def phases():
        return [pod["status"]["phase"] for pod in await space.pods()]

    async def has_ended():
        return await phases() == ["Succeeded"]

    direct = space.sandbox().config
    async with space.sandbox(kubeconfig=relay.kubeconfig, lease=16) as sandbox:
        assert (await sandbox.execute("kill $(pidof sleep); sleep 18", timeout=60)).ok
        assert await KubernetesEnvironment.leftovers(direct) == []
        command = asyncio.create_task(sandbox.execute("sleep 600", timeout=600))
        relay.down = True
        relay.cut()
        with pytest.raises(InfraError) as caught:
            await command
        assert caught.value.cause == "lease_expired"
        await eventually(has_ended)
        assert [left.name for left in await KubernetesEnvironment.leftovers(direct)] == [sandbox.pod_name]
        relay.down = False
    assert await phases() == []


async def test_keeping_the_lease_from_being_renewed_is_a_wreck(space):
    async with space.sandbox(lease=20) as sandbox:
        with pytest.raises(SandboxWreckedError, match="renew its lease"):
            await sandbox.execute("rm /bin/sh; sleep 600", timeout=600)


async def test_a_pod_that_went_while_the_watch_was_down_is_missed(space, relay):
    async def is_gone():
        return await space.pods() == []

    async with space.sandbox(kubeconfig=relay.kubeconfig) as sandbox:
        relay.down = True
        relay.cut()
        await space.call("DELETE", f"pods/{sandbox.pod_name}", {"gracePeriodSeconds": 0})
        await eventually(is_gone)
        relay.down = False
        with pytest.raises(InfraError) as caught:
            await sandbox.execute("sleep 600", timeout=600)
        assert caught.value.cause == "pod_deleted"
