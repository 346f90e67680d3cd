import os

import pytest
from hypothesis import settings

from tests.support import engines

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_model_settings(monkeypatch, tmp_path_factory):
    """No test may reach the developer's own endpoint, keys or .env file."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "MIMOAGENT_")) and "_TEST_" not in name:
            monkeypatch.delenv(name)
    monkeypatch.setenv("MIMOAGENT_GLOBAL_CONFIG_DIR", str(tmp_path_factory.getbasetemp() / "no-config"))


@pytest.fixture(autouse=True)
def no_pytest_options(monkeypatch):
    """Tasks on `local` run pytest too, and must not inherit the options of this run."""
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch, tmp_path_factory):
    """Kubernetes is the default backend, and no test may reach the developer's own cluster."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path_factory.getbasetemp() / "no-kubeconfig"))
    for name in ("KUBERNETES_SERVICE_HOST", "K8S_NAMESPACE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def no_load(request, monkeypatch, tmp_path_factory):
    """The tests beside this one load the machine, and a timeout under load gets no reward."""
    if not request.node.get_closest_marker("alone"):
        monkeypatch.setattr("mimoagent.rollout.machine.LOADAVG", tmp_path_factory.getbasetemp() / "no-load")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("MIMOAGENT_TEST_SLOW"):
        pytest.skip("slow: set MIMOAGENT_TEST_SLOW=1")


@pytest.fixture(scope="session")
def debian():
    return engines.need_image("testbed/debian")


@pytest.fixture(scope="session")
def busybox():
    return engines.need_image("testbed/busybox")


@pytest.fixture(scope="session")
def llama_url():
    """The base URL of a real llama.cpp server with SmolLM2."""
    return os.environ.get("MIMOAGENT_TEST_LLAMA_URL") or engines.missing(
        "needs a llama.cpp server: see tests/testbed/README.md"
    )
