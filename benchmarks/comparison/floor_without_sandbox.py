"""`floor.py` with a tool that answers at once in place of the shell."""

import asyncio
import json
import sys

import aiohttp
from script import COMMAND, OUTPUT

url, rollouts, at_once = sys.argv[1], int(sys.argv[3]), int(sys.argv[4])


async def roll_out(number: int, session: aiohttp.ClientSession, slots: asyncio.Semaphore) -> None:
    async with slots:
        messages = [{"role": "user", "content": f"rollout-{number}"}]
        while True:
            async with session.post(f"{url}/chat/completions", json={"messages": messages}) as response:
                messages.append((await response.json())["choices"][0]["message"])
            if "tool_calls" not in messages[-1]:
                break
            (call,) = messages[-1]["tool_calls"]
            assert json.loads(call["function"]["arguments"])["command"] == COMMAND
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": OUTPUT + "\n"})


async def main() -> None:
    slots = asyncio.Semaphore(at_once)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(roll_out(number, session, slots) for number in range(rollouts)))


asyncio.run(main())
