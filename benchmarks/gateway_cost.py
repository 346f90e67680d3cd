"""What the gateway adds to a model call with a 100 kB history, for each pair of protocols.

    python benchmarks/gateway_cost.py --image testbed/debian

A client in a Docker container holds two growing conversations with a scripted model that answers at once: one
through the relay and the gateway, recorded to disk, and one directly. They take turns, so that a change in
the machine's load hits them alike. The image needs python3, and the engine must allow `--network host`. It
exits with 1 unless every pair adds less than 10 ms at the median. On a busy machine the median is mostly
waiting for a core; "at best" compares the fastest call of each conversation.
"""

import argparse
import asyncio
import itertools
import json
import shlex
import statistics
import sys
import tempfile
import time
from pathlib import Path

from mimoagent import registry
from mimoagent.agents.base import AgentContext
from mimoagent.agents.blackbox.connection import connect
from mimoagent.environments.base import Environment
from mimoagent.environments.docker import DockerConfig, DockerEnvironment
from mimoagent.testing import Call, ScriptedModel, Turn
from mimoagent.trajectory.recorder import Recorder
from mimoagent.trajectory.storage import Folder

PROTOCOLS = ("chat", "responses", "anthropic")
LIMIT_MS = 10
CLIENT = r"""
import http.client, json, sys, time

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
OUTPUT = "src/module.py:12: some \"quoted\" line of a file\n" * 25

def converse(protocol, url, key):
    connection = http.client.HTTPConnection(url.split("/")[2])
    headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
    history, function = [{"role": "user", "content": "Fix it."}], {"name": "bash", "parameters": SCHEMA}
    chat_tool = {"type": "function", "function": function}
    path, body = {
        "chat": ("chat/completions", {"messages": history, "tools": [chat_tool]}),
        "responses": ("responses", {"input": history, "tools": [{"type": "function", **function}]}),
        "anthropic": (
            "messages",
            {"messages": history, "max_tokens": 999, "tools": [{"name": "bash", "input_schema": SCHEMA}]},
        ),
    }[protocol]
    while True:
        data, began = json.dumps({"model": "scripted", **body}).encode(), time.perf_counter()
        connection.request("POST", f"/v1/{path}", data, headers)
        reply = json.load(connection.getresponse())
        yield len(data), (time.perf_counter() - began) * 1000
        if protocol == "chat":
            message = reply["choices"][0]["message"]
            call_id = message["tool_calls"][0]["id"]
            history += [message, {"role": "tool", "tool_call_id": call_id, "content": OUTPUT}]
        elif protocol == "responses":
            call_id = reply["output"][-1]["call_id"]
            history += reply["output"]
            history += [{"type": "function_call_output", "call_id": call_id, "output": OUTPUT}]
        else:
            result = {"type": "tool_result", "tool_use_id": reply["content"][-1]["id"], "content": OUTPUT}
            history += [{"role": "assistant", "content": reply["content"]}]
            history += [{"role": "user", "content": [result]}]

calls, samples = int(sys.argv[1]), []
for (size, ours), (_, direct) in zip(converse(*sys.argv[2:5]), converse(*sys.argv[5:8])):
    if size >= 100_000:
        samples.append((ours, direct))
    if len(samples) == calls:
        break
print(json.dumps(samples))
"""


async def measure(sandbox: Environment, client: str, protocol: str, options: argparse.Namespace) -> float:
    """Prints one pair's line, and returns the median milliseconds added."""
    turn = Turn("Let me look.", [Call("bash", {"command": "grep -rn quoted src"})])
    with ScriptedModel(lambda _: turn, keep_requests=False) as upstream, tempfile.TemporaryDirectory() as out:
        model_class = registry.resolve("model", protocol)
        model = model_class(model_class.Config(**upstream.config(protocol)))
        await model.start()
        cpu: list[float] = []
        context = AgentContext(model.for_rollout(), sandbox, Recorder(Folder(Path(out))))
        context.after_query = lambda _: cpu.append(time.thread_time() * 1000)
        try:
            async with connect(context, [options.runtime]) as gateway:
                ends = [client, gateway.url, gateway.token, protocol, upstream.base_url, "EMPTY"]
                command = shlex.join(["python3", "-c", CLIENT, str(options.calls), *ends])
                result = await sandbox.execute(command, timeout=600)
        finally:
            await model.close()
    if not result.ok or list(context.recorder.segments) != ["main"]:
        sys.exit(f"{client} to {protocol} failed, or was not recorded as one segment: {result.output}")
    samples = json.loads(result.output)
    added = statistics.median(ours - direct for ours, direct in samples)
    least = min(ours for ours, _ in samples) - min(direct for _, direct in samples)
    direct = statistics.median(direct for _, direct in samples)
    host = statistics.median(b - a for a, b in itertools.pairwise(cpu[-options.calls :]))
    print(
        f"{client:<10} {protocol:<10} {direct:>9.1f} {added:>8.1f} {least:>10.1f} {host:>11.1f}", flush=True
    )
    return added


async def compare(options: argparse.Namespace) -> float:
    config = DockerConfig(image=options.image, run_args=["--pull", "never", "--network", "host"])
    print(
        f"{'CLI':<10} {'model':<10} {'direct ms':>9} {'added ms':>8} {'at best ms':>10} {'host CPU ms':>11}"
    )
    async with DockerEnvironment(config) as sandbox:
        return max(
            [await measure(sandbox, *pair, options) for pair in itertools.product(PROTOCOLS, repeat=2)]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--image", default="testbed/debian")
    parser.add_argument("--runtime", default="python3", help="the relay's interpreter in the image")
    parser.add_argument("--calls", type=int, default=21, help="calls measured once the history has 100 kB")
    worst = asyncio.run(compare(parser.parse_args()))
    if worst >= LIMIT_MS:
        sys.exit(f"the slowest pair adds {worst:.1f} ms; the limit is {LIMIT_MS} ms")


if __name__ == "__main__":
    main()
