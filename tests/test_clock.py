import asyncio
import time

import pytest

from mimoagent import clock


async def test_time_in_which_the_loop_stood_still_is_not_counted():
    started = clock.now()
    time.sleep(2)
    assert clock.now() - started < 0.6


async def test_an_answer_that_came_during_a_standstill_is_read_before_the_deadline_fires():
    process = await asyncio.create_subprocess_exec("sleep", "0.1")
    async with clock.timeout(0.3):
        time.sleep(1.5)
        assert await process.wait() == 0


async def test_a_deadline_still_fires_after_a_standstill():
    with pytest.raises(TimeoutError):
        async with clock.timeout(0.3):
            time.sleep(1)
            await asyncio.sleep(60)


async def test_the_clock_never_runs_backwards_during_a_standstill():
    clock.now()
    time.sleep(0.6)
    readings = [clock.now() for _ in range(1000)]
    assert readings == sorted(readings)
