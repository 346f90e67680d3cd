"""The mimoagent command, with a timer on its event loop that writes how late it woke to `lag.json`."""

import asyncio
import json
import time
from pathlib import Path

from mimoagent import cli
from mimoagent.cli import console

TICK = 0.05
lags: list[float] = []
run_until_interrupted = console.run_until_interrupted


async def probed(work):
    running = asyncio.ensure_future(work)
    while not running.done():
        due = time.monotonic() + TICK
        await asyncio.sleep(TICK)
        lags.append(time.monotonic() - due)
    Path("lag.json").write_text(json.dumps(lags))
    return running.result()


console.run_until_interrupted = lambda work: run_until_interrupted(probed(work))
cli.main()
