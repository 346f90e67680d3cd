import os
import random
import subprocess
import sys
import time

import pytest

from mimoagent.environments.local import LocalEnvironment
from mimoagent.worktree.script import run_script
from tests.support.grading import sandbox

PIECES = [bytes([byte]) for byte in range(256)] + [b"%s", b"\\c", b"\\0", b"--", b"-v", b"'\\''", b"$(id)"]


@pytest.mark.parametrize("backend", ["local", "debian", "busybox"])
async def test_a_script_gets_the_exact_bytes_of_its_inputs_whatever_their_size(backend):
    chance = random.Random(1)
    samples = [b"".join(chance.choices(PIECES, k=size)) for size in (0, 1, 9, 900, 5000, 9000, 90_000)]
    async with sandbox(backend) as environment:
        for data in [*samples, b"-v x", b"\0" * 19_000, b"\0001"]:
            inputs = {"a b/{c}/it's": data, "out/kept": data[:9]}
            found = await run_script(
                environment, 'cp "$T/a b"/*/* "$T/out/copy"', inputs=inputs, cause="test"
            )
            assert found == {"log": b"", "copy": data, "kept": data[:9]}


async def test_a_plug_in_that_wraps_execute_gets_our_scripts_too():
    class WithProxy(LocalEnvironment):
        async def execute(self, command, **options):
            return await super().execute(command, **options, env={"PROXY": "ours"})

    async with WithProxy() as environment:
        for script in ('echo "$PROXY" >&2', ': "$T"; echo "$PROXY"'):
            assert await run_script(environment, script, cause="test") == {"log": b"ours\n"}


KILLED_IN_A_SCRIPT = """
import asyncio, os
from mimoagent.environments.local import LocalEnvironment
from mimoagent.worktree.script import run_script
async def main():
    async with LocalEnvironment() as environment:
        await run_script(environment, f"kill -9 {os.getpid()}; sleep 60", cause="test")
asyncio.run(main())
"""


def test_a_killed_owner_leaves_no_script_directory(tmp_path):
    owner = subprocess.run([sys.executable, "-c", KILLED_IN_A_SCRIPT], env={**os.environ, "TMPDIR": tmp_path})
    assert owner.returncode == -9
    deadline = time.monotonic() + 30
    while list(tmp_path.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not list(tmp_path.iterdir())
