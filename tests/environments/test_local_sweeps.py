"""Local sandboxes share searches of the host's processes, and each still gets its own answer."""

import asyncio
from contextlib import AsyncExitStack

from mimoagent.environments.local import processes
from tests.environments.backends import local, runs_on_host


async def test_sandboxes_that_stop_together_share_searches_and_spare_each_other(monkeypatch):
    searches = []
    sweep = processes.sweep
    monkeypatch.setattr(processes, "sweep", lambda targets: searches.append(targets) or sweep(targets))
    async with AsyncExitStack() as stack:
        sandboxes = [await stack.enter_async_context(local()) for _ in range(24)]
        pids = [
            (await sandbox.execute("sleep 60 & echo $!;" * (number % 3))).output.split()
            for number, sandbox in enumerate(sandboxes)
        ]
        stopping = [sandbox.stop_processes() for sandbox in sandboxes[:12]]
        counting = [sandbox.count_processes() for sandbox in sandboxes[12:]]
        assert await asyncio.gather(*stopping, *counting) == [0, 1, 2] * 8
        assert len(searches) < 12
        assert not any(runs_on_host(pid) for each in pids[:12] for pid in each)
        assert all(runs_on_host(pid) for each in pids[12:] for pid in each)
    assert not any(runs_on_host(pid) for each in pids for pid in each)
