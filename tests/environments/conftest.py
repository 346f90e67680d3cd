import pytest

from tests.environments import backends, services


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
