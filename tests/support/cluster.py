"""The real Kubernetes node of tests/testbed, and a relay to its API that a test can cut."""

import asyncio
import contextlib
import os
import secrets
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from mimoagent.environments.kubernetes import KubernetesConfig, KubernetesEnvironment
from mimoagent.environments.kubernetes.api import Api, RefusalError
from tests.support import engines


def kubeconfig():
    return os.environ.get("MIMOAGENT_TEST_KUBECONFIG") or engines.missing(
        "needs a Kubernetes node: see tests/testbed/README.md"
    )


def block(**keys):
    """An `environment:` block for the test node, which is small and has no registry to ask."""
    return {
        "environment_class": "kubernetes",
        "kubeconfig": kubeconfig(),
        "image": "testbed/debian",
        "image_pull_policy": "Never",
        "cpu_request": "20m",
        "memory_request": "16Mi",
        **keys,
    }


def sandbox(spec=None, **keys):
    return KubernetesEnvironment(KubernetesConfig(**block(**keys)), spec)


def edited_kubeconfig(path, *, server=None, user=None):
    settings = yaml.safe_load(Path(kubeconfig()).read_text())
    if server:
        settings["clusters"][0]["cluster"]["server"] = server
    if user:
        settings["users"][0]["user"] = user
    path.write_text(yaml.safe_dump(settings))
    return str(path)


class Namespace:
    """A test's own, seen by the cluster's administrator."""

    def __init__(self, api):
        self.api = api
        self.name = f"test-{secrets.token_hex(4)}"
        self.path = f"/api/v1/namespaces/{self.name}"

    def block(self, **keys):
        return block(namespace=self.name, **keys)

    def sandbox(self, spec=None, **keys):
        return sandbox(spec, namespace=self.name, **{"image": "testbed/busybox", **keys})

    async def call(self, method, path, body=None):
        return await self.api.call(method, f"{self.path}/{path}", body)

    async def pods(self):
        return (await self.call("GET", "pods"))["items"]


@contextlib.asynccontextmanager
async def namespace():
    space = Namespace(await Api.connect(kubeconfig()))
    try:
        await space.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": space.name}})
        with contextlib.suppress(RefusalError):  # sooner than the controller would
            await space.call("POST", "serviceaccounts", {"metadata": {"name": "default"}})
        yield space
    finally:
        await space.api.call("DELETE", space.path)
        await space.api.close()


class Relay:
    """Carries connections to the node's API server. `kubeconfig` leads through it."""

    def __init__(self, folder):
        self.down = False
        """Whether it hangs up on new connections."""
        self.carried = 0
        self._folder = folder
        self._transports = set()
        self._silenced = set()

    async def __aenter__(self):
        self._target = urlsplit(
            yaml.safe_load(Path(kubeconfig()).read_text())["clusters"][0]["cluster"]["server"]
        )
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.kubeconfig = edited_kubeconfig(self._folder / "relayed", server=f"https://127.0.0.1:{port}")
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        """Breaks every open connection, and loses what is on its way."""
        for transport in self._transports:
            transport.abort()

    def silence(self):
        """The open connections swallow everything from now on, and neither end is told."""
        self._silenced |= self._transports

    async def _serve(self, reader, writer):
        if self.down:
            writer.transport.abort()
            return
        far_reader, far_writer = await asyncio.open_connection(self._target.hostname, self._target.port)
        pair = {writer.transport, far_writer.transport}
        self._transports |= pair
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
        self._transports -= pair

    async def _copy(self, reader, writer):
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 18):
                if writer.transport not in self._silenced:
                    self.carried += len(data)
                    writer.write(data)
                    await writer.drain()
        if writer.transport not in self._silenced:
            writer.close()
