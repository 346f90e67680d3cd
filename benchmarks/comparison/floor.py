"""The least that a harness can do: one open shell per rollout, and no records, limits or grading."""

import asyncio
import json
import shlex
import sys
from subprocess import PIPE

import aiohttp

url, image, rollouts, at_once = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
shell = ["docker", "run", "-i", "--rm", "--network", "none", image, "sh"] if image else ["sh"]


async def roll_out(number: int, session: aiohttp.ClientSession, slots: asyncio.Semaphore) -> None:
    async with slots:
        process = await asyncio.create_subprocess_exec(*shell, stdin=PIPE, stdout=PIPE)
        messages = [{"role": "user", "content": f"rollout-{number}"}]
        while True:
            async with session.post(f"{url}/chat/completions", json={"messages": messages}) as response:
                messages.append((await response.json())["choices"][0]["message"])
            if "tool_calls" not in messages[-1]:
                break
            (call,) = messages[-1]["tool_calls"]
            command = json.loads(call["function"]["arguments"])["command"]
            process.stdin.write(f"bash -c {shlex.quote(command)} 2>&1 </dev/null; printf '\\0'\n".encode())
            output = (await process.stdout.readuntil(b"\0"))[:-1].decode()
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
        process.stdin.close()
        await process.wait()


async def main() -> None:
    slots = asyncio.Semaphore(at_once)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(roll_out(number, session, slots) for number in range(rollouts)))


asyncio.run(main())
