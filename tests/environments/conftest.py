import pytest

from tests.environments import backends


@pytest.fixture(params=backends.ALL)
def backend(request):
    return backends.ALL[request.param]


@pytest.fixture(params=backends.ISOLATED)
def isolated_backend(request):
    return backends.ISOLATED[request.param]


@pytest.fixture
async def sandbox(backend):
    async with backend() as environment:
        yield environment


@pytest.fixture
async def container(isolated_backend):
    async with isolated_backend() as environment:
        yield environment
