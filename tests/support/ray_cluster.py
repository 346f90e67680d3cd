"""A real Ray cluster in a network namespace that has only loopback, since Ray looks for outside addresses.

Each node has its own processes and host name, and cannot see the driver's directory.
"""

import ctypes
import importlib.util
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mimoagent.testing import ScriptedModel
from tests.support.engines import ROOT, missing
from tests.support.runs import wait_until

OWN_PROCESSES = ["--pid", "--fork", "--kill-child", "--mount-proc"]


def need_ray():
    if importlib.util.find_spec("ray") is None:
        missing("needs the ray extra")
    if subprocess.run("unshare --net --pid --fork ip link", shell=True, capture_output=True).returncode:
        missing("needs root and iproute2, to give Ray a network with no way out")


def child_of(process):
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())


class RayCluster:
    def __init__(self):
        need_ray()
        self.root = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # short, for the paths of its sockets
        self.driver_files, self.node_files = self.root / "driver", self.root / "tmp"
        self.driver_files.mkdir()
        self.node_files.mkdir()
        self.nodes = {}
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(self.root),
            "RAY_TMPDIR": str(self.root),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_health_check_period_ms": "500",
        }

    def start_node(self, name):
        network = ["unshare", "--net"] if name == "head" else ["nsenter", self._network(), "unshare"]
        docker = {key: value for key, value in os.environ.items() if key == "DOCKER_HOST"}
        log, ready = self.root / f"{name}.log", self.root / f"{name}.ready"
        ready.unlink(missing_ok=True)
        with log.open("w") as output:
            self.nodes[name] = node = subprocess.Popen(
                [*network, "--uts", *OWN_PROCESSES, ROOT / "tests/testbed/ray-node.sh", self.root, name],
                env={**self.env, **docker, "TMPDIR": str(self.node_files)},
                cwd=self.root,
                stdout=output,
                stderr=output,
            )
        wait_until(lambda: ready.exists() or node.poll() is not None, 240)
        assert ready.exists(), log.read_text()

    def kill_node(self, name):
        """All its processes at once, as a power cut would."""
        node = self.nodes.pop(name)
        node.kill()
        node.wait()

    def kill_process(self, node, pid):
        subprocess.run(["nsenter", self._processes(node), "sh", "-c", f"kill -9 {pid}"], check=True)

    def python(self, *arguments, **variables):
        """Starts a driver on the head. It is not told where Docker is."""
        enter = ["nsenter", self._network(), self._processes("head"), "unshare", "--mount-proc"]
        return subprocess.Popen(
            [*enter, sys.executable, *map(str, arguments)],
            env={**self.env, **variables},
            cwd=self.driver_files,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    @contextmanager
    def model(self, script, **options):
        """Listens inside the namespace, and runs `script` in this process."""

        def listen():
            with Path(f"/proc/{self.nodes['head'].pid}/ns/net").open() as network:
                assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0  # only this thread moves
            return stack.enter_context(ScriptedModel(script, **options))

        with ExitStack() as stack, ThreadPoolExecutor(1) as thread:
            yield thread.submit(listen).result()

    def close(self):
        for name in list(self.nodes):
            self.kill_node(name)
        shutil.rmtree(self.root, ignore_errors=True)

    def _network(self):
        return f"--net=/proc/{self.nodes['head'].pid}/ns/net"

    def _processes(self, node):
        return f"--pid=/proc/{self.nodes[node].pid}/ns/pid_for_children"
