import pytest

from tests.datasets.swebench import samples


@pytest.fixture(scope="session")
def oracle4():
    with samples.official_harness("4") as harness:
        return harness


@pytest.fixture(scope="session")
def oracle5():
    with samples.official_harness("5") as harness:
        return harness
