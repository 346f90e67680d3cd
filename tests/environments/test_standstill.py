"""Time in which this process stands still counts towards no deadline of a sandbox."""

import asyncio
import signal
import subprocess
import sys
import time

import pytest

from mimoagent.environments.docker.client import Client
from mimoagent.environments.remote import scripts
from mimoagent.environments.remote.starting import wait_out
from mimoagent.environments.stream import ProcessStream
from tests.support import engines

LIMIT, STANDSTILL = 3, 3.5
# It is more than a pipe holds, so the command cannot end while nobody reads.
FLOOD = "head -c 3000000 /dev/zero"


def stand_still_soon():
    asyncio.get_running_loop().call_later(0.05, time.sleep, STANDSTILL)


async def test_a_blocked_event_loop_costs_a_command_none_of_its_time(sandbox):
    stand_still_soon()
    result = await sandbox.execute(f"sleep 0.2; {FLOOD}; exit 7", timeout=LIMIT)
    assert (result.reason, result.returncode, len(result.data) + result.omitted) == ("ok", 7, 3_000_000)


async def test_calls_of_an_engine_or_a_service_outlast_a_blocked_event_loop(monkeypatch):
    monkeypatch.setattr(scripts, "_SILENCE", LIMIT)
    failures = [OSError("away"), OSError("away")]

    async def open_shell():
        return ProcessStream(["sh"])

    async def reach():
        if failures:
            raise failures.pop()
        return "reached"

    stand_still_soon()
    reply, _, reached = await asyncio.gather(
        Client("sh").call("-c", f"sleep 0.2; {FLOOD}", timeout=LIMIT),
        scripts.run(open_shell, "sleep 0.2"),
        wait_out("the service", LIMIT, reach),
    )
    assert (reply.ok, reached) == (True, "reached")


OWNER = f"""
import asyncio, sys
from tests.environments import backends
async def main():
    async with backends.ALL[sys.argv[1]]() as sandbox:
        call = asyncio.create_task(sandbox.execute("sleep 0.5; {FLOOD}; exit 7", timeout={LIMIT}))
        await asyncio.sleep(0.05)
        print("running", flush=True)
        print((await call).returncode, (await sandbox.execute("sleep 600", timeout=0.2)).reason)
asyncio.run(main())
"""


@pytest.mark.parametrize("name", ["local", "busybox"])
def test_a_stopped_owner_gets_the_true_result_and_later_timeouts_still_hold(name):
    if name == "busybox":
        engines.need_image("testbed/busybox")
    argv = [sys.executable, "-c", OWNER, name]
    with subprocess.Popen(argv, cwd=engines.ROOT, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline() == b"running\n"
        owner.send_signal(signal.SIGSTOP)
        time.sleep(STANDSTILL)
        owner.send_signal(signal.SIGCONT)
        assert owner.stdout.read() == b"7 timeout\n"
