"""The backends that the conformance suite runs on. A new backend adds a line to one of the tables."""

import asyncio
import shutil
import subprocess
import sys
import tempfile
import time

import pytest

from mimoagent.environments.apptainer import ApptainerConfig, ApptainerEnvironment
from mimoagent.environments.base import Environment, EnvironmentConfig
from mimoagent.environments.bubblewrap import BubblewrapConfig, BubblewrapEnvironment
from mimoagent.environments.docker import DockerConfig, DockerEnvironment
from mimoagent.environments.local import LocalConfig, LocalEnvironment
from mimoagent.environments.spec import SandboxSpec
from mimoagent.environments.stream import ProcessStream
from tests.environments import services
from tests.support import cluster, daemonless, engines


class PrefixEnvironment(Environment):
    """All that a user's own backend has to be."""

    isolated = False

    async def start(self):
        self.home = tempfile.mkdtemp()

    async def stop(self):
        shutil.rmtree(self.home)

    async def open_stream(self, argv, user=None):
        return ProcessStream(["env", "-i", "-C", self.home, "PATH=/usr/bin:/bin", *argv])


def local(spec=None, **keys):
    return LocalEnvironment(LocalConfig(**keys), spec)


def prefix(spec=None, **keys):
    if sys.platform != "linux":
        pytest.skip("a stream backend needs Linux")
    return PrefixEnvironment(EnvironmentConfig(**{"cwd": "work", **keys}), spec)


def docker(spec=None, *, image="testbed/debian", extra_args=(), **keys):
    engines.need_image("testbed/debian")
    keys = {"cwd": "/work", "run_args": [*engines.RUN_ARGS, *extra_args], **keys}
    return DockerEnvironment(DockerConfig(image=image, **keys), spec or SandboxSpec())


def busybox(spec=None, **keys):
    return docker(spec, image=engines.need_image("testbed/busybox"), **keys)


def bubblewrap(spec=None, **keys):
    block = daemonless.bubblewrap_block(**{"cwd": "/work", "image": "testbed/debian", **keys})
    return BubblewrapEnvironment(BubblewrapConfig(**block), spec)


def apptainer(spec=None, **keys):
    block = daemonless.apptainer_block(**{"cwd": "/work", "image": "testbed/debian", **keys})
    return ApptainerEnvironment(ApptainerConfig(**block), spec)


def kubernetes(spec=None, **keys):
    return cluster.sandbox(spec, **{"cwd": "/work", **keys})


def modal(spec=None, **keys):
    return services.environment("modal", spec, **keys)


def cube(spec=None, **keys):
    return services.environment("cube", spec, **keys)


DAEMONLESS = {"bubblewrap": bubblewrap, "apptainer": apptainer}
ISOLATED = DAEMONLESS | {
    "debian": docker,
    "busybox": busybox,
    "kubernetes": kubernetes,
    "modal": modal,
    "cube": cube,
}
"""Destructive commands run only on these."""
ALL = {"local": local, "prefix": prefix, **ISOLATED}
SMALLER_FLOODS = {"modal": (120, 80 << 20), "cube": (60, 16 << 20)}
"""Megabytes of output and the bytes that they may take, where a traced gigabyte would take minutes.

Modal's SDK lets the service send 64 MiB ahead.
"""


async def is_running(sandbox, pid):
    if not sandbox.isolated:
        return runs_on_host(pid)
    state = await sandbox.execute(f"cat /proc/{int(pid)}/stat")
    return state.ok and state.output.rpartition(") ")[2][0] != "Z"


def runs_on_host(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(int(pid))], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


async def eventually(check, timeout=60):
    deadline = time.monotonic() + timeout
    while not (await result if asyncio.iscoroutine(result := check()) else result):
        assert time.monotonic() < deadline, "it did not happen in time"
        await asyncio.sleep(0.05)


async def wait_for_file(sandbox, name):
    assert (await sandbox.execute(f"until [ -s {name} ]; do sleep 0.05; done", timeout=60)).ok
    return (await sandbox.read_file(name)).decode()


async def cancel_while_in_use(sandbox, delay):
    """Cancels its user again and again, from `delay` seconds on, or with None once it has started."""
    started = asyncio.Event()

    async def rollout():
        async with sandbox:
            started.set()
            await sandbox.execute("sleep 600", timeout=600)

    task = asyncio.create_task(rollout())
    await (started.wait() if delay is None else asyncio.sleep(delay))
    while task.cancel():
        await asyncio.sleep(0.005)
    assert task.cancelled()
