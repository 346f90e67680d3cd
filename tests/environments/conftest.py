import json
import shutil
import socket
import subprocess

import pytest

from tests.environments import backends, services
from tests.support import engines


@pytest.fixture
def hurry(monkeypatch):
    """Pods take seconds to go, and to be vouched for. The tests under kubernetes/ wait for both."""
    monkeypatch.setattr("mimoagent.environments.kubernetes.pod.DELETION_CHECKS", 0)
    monkeypatch.setattr("mimoagent.environments.kubernetes.pod.STATUS_LAG", 1)


@pytest.fixture(params=backends.ALL)
def backend(request, hurry):
    return backends.ALL[request.param]


@pytest.fixture(params=backends.ISOLATED)
def isolated_backend(request, hurry):
    return backends.ISOLATED[request.param]


@pytest.fixture
async def sandbox(backend):
    async with backend() as environment:
        yield environment


@pytest.fixture
async def container(isolated_backend):
    async with isolated_backend() as environment:
        yield environment


@pytest.fixture
def service(name):
    """The stand-in of `name`, with no calls on record and no faults due."""
    services.stand_in(name).reset()
    yield services.stand_in(name)
    services.stand_in(name).reset()


@pytest.fixture
async def registry(request, tmp_path):
    """Its parameter, if it has one, is the line of a password file."""
    if not shutil.which("docker-registry"):
        engines.missing("needs docker-registry (the Debian package)")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "registry")}}
    config = tmp_path / "registry.yml"
    settings = {"version": "0.1", "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}}
    if hasattr(request, "param"):
        (tmp_path / "passwords").write_text(request.param)
        settings["auth"] = {"htpasswd": {"realm": "test", "path": str(tmp_path / "passwords")}}
    config.write_text(json.dumps(settings))

    def listens():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    quiet = subprocess.DEVNULL
    with subprocess.Popen(["docker-registry", "serve", config], stdout=quiet, stderr=quiet) as server:
        try:
            await backends.eventually(listens)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(params=backends.DAEMONLESS)
def daemonless_backend(request):
    return backends.DAEMONLESS[request.param]
