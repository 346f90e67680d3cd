"""The gateway from inside a real container that has no network."""

import asyncio
import json
import shlex
import shutil
import threading
from pathlib import Path

import pytest

from mimoagent.errors import InfraError, LimitExceededError
from tests.environments.backends import docker, eventually
from tests.gateway.support import REAL_KEY, bench
from tests.support import engines

# Asks once, with no retry, so a lost call fails the test.
CLIENT = """
import json, sys, urllib.request
url, token, text = sys.argv[1:]
body = {"messages": [{"role": "user", "content": text + " " * 300_000}], "max_tokens": 9}
request = urllib.request.Request(url + "/v1/messages", json.dumps(body).encode(), {"x-api-key": token})
print(json.dumps(json.load(urllib.request.urlopen(request))["content"]))
"""
RELAYS = "grep -la 'closef[d]\\|readSyn[c]' /proc/[0-9]*/cmdline | cut -d/ -f3"


def offline(*extra_args):
    return docker(block_network=True, run_args=["--pull", "never", *extra_args])


@pytest.fixture(params=["python", "node"])
def sandbox_keys(request):
    if request.param == "python":
        return {"environment": offline(), "runtime": ["python3"]}
    node = Path(shutil.which("node") or engines.missing("needs node")).resolve()
    return {"environment": offline("-v", f"{node}:/opt/node:ro"), "runtime": ["/opt/node"]}


async def ask(b, text="Hello."):
    command = shlex.join(["python3", "-c", CLIENT, b.gateway.url, b.gateway.token, text])
    result = await b.context.environment.execute(command, timeout=120)
    assert result.ok, result.output
    return json.loads(result.output)[0]["text"]


async def test_a_call_outlives_its_exec_connection_and_a_killed_relay_comes_back(sandbox_keys):
    release, sandbox, streams = threading.Event(), sandbox_keys["environment"], []

    async def script(request):
        await eventually(release.is_set)
        return request.messages[0]["content"].strip().upper()

    async def open_stream(argv, user=None, opener=sandbox.open_stream):
        stream = await opener(argv, user)
        streams.extend([stream] if argv[0] == sandbox_keys["runtime"][0] else [])
        return stream

    sandbox.open_stream = open_stream
    async with bench(script, **sandbox_keys) as b:
        assert (await sandbox.execute("ls /sys/class/net")).output.split() == ["lo"]
        asking = asyncio.create_task(ask(b, "one"))
        await eventually(lambda: b.upstream.requests)
        streams[0].process.kill()  # `docker exec`, on the host
        await eventually(lambda: len(streams) == 2)
        release.set()
        assert await asking == "ONE"
        assert (len(b.upstream.requests), b.flags) == (1, set())

        everywhere = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rs sk-real /tmp /work /etc /root"
        seen = (await sandbox.execute(everywhere)).output
        assert sandbox_keys["runtime"][0] in seen
        assert REAL_KEY not in seen

        killed_at = b.gateway.last_activity
        await sandbox.execute(f"kill -9 $({RELAYS})")
        await eventually(lambda: b.gateway.last_activity > killed_at and not b.gateway.busy)
        await eventually(lambda: b.gateway._tunnel.restarts)
        assert await ask(b, "two") == "TWO"
        assert (b.flags, b.gateway.error) == ({"gateway_relay_restarted"}, None)

        await b.gateway._close()

        async def is_gone():
            return not (await sandbox.execute(RELAYS)).output.strip()

        await eventually(is_gone)


async def test_an_agent_that_wrecks_the_relay_for_good_is_graded():
    async with bench(["Hi."], environment=offline(), runtime=["python3"]) as b:
        await ask(b)
        await b.context.environment.execute(f'rm "$(command -v python3)"; kill -9 $({RELAYS})')
        with pytest.raises(LimitExceededError) as caught:
            await b.gateway.failure()
    assert caught.value.stop_reason == "relay_killed"


async def test_a_runtime_that_does_not_run_is_infrastructure():
    with pytest.raises(InfraError, match="does not start on /missing/node") as caught:
        async with bench([], environment=offline(), runtime=["/missing/node"]):
            pass
    assert caught.value.cause == "relay_start_failed"
