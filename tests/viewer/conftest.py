import pytest

from tests.viewer.support import make_sample_run, viewer


@pytest.fixture(scope="session")
def sample_run(tmp_path_factory):
    return make_sample_run(tmp_path_factory.mktemp("viewer") / "sample")


@pytest.fixture(scope="module")
def sample_url(sample_run):
    with viewer(sample_run) as url:
        yield url
