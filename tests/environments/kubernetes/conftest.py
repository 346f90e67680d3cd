import pytest

from tests.support import cluster


@pytest.fixture
async def space():
    async with cluster.namespace() as namespace:
        yield namespace


@pytest.fixture
async def relay(tmp_path):
    async with cluster.Relay(tmp_path) as running:
        yield running
