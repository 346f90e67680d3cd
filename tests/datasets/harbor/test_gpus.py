"""A task's GPUs, as far as the request. No test needs a GPU; Modal's is beside that backend's other tests."""

import pytest

from mimoagent import load_tasks, registry, run_rollouts
from mimoagent.datasets.config import GradingConfig
from mimoagent.datasets.harbor import Harbor
from mimoagent.environments.docker import DockerConfig
from mimoagent.environments.kubernetes import KubernetesConfig
from mimoagent.environments.kubernetes.manifest import describe_pod
from mimoagent.errors import InputError
from mimoagent.testing import ScriptedModel
from tests.support import engines, runs
from tests.support.tasks import harbor_task

GPUS = 'gpus = 2\ngpu_types = ["H100"]'


@pytest.fixture
def spec(tmp_path):
    [task] = load_tasks(harbor_task(tmp_path, environment=GPUS))
    return Harbor(task.row, GradingConfig()).sandbox()


def test_docker_is_asked_for_them_unless_run_args_names_its_own(spec):
    assert "--gpus=2" in DockerConfig().run_options(spec)
    for own in (["--gpus", "device=3"], ["--device=nvidia.com/gpu=all"]):
        assert "--gpus=2" not in DockerConfig(run_args=own).run_options(spec)


def test_a_pod_asks_for_them_and_may_go_to_a_tainted_node(spec):
    pod = describe_pod(KubernetesConfig(), spec, [], None)["spec"]
    assert [amounts["nvidia.com/gpu"] for amounts in pod["containers"][0]["resources"].values()] == ["2", "2"]
    assert [toleration["key"] for toleration in pod["tolerations"]] == ["nvidia.com/gpu"]


def test_a_backend_without_gpus_refuses_the_task(spec):
    backend = registry.resolve("environment", "bubblewrap")
    with pytest.raises(InputError, match="needs a GPU, which bubblewrap cannot give"):
        backend.check_spec(backend.Config(), spec)


@pytest.mark.slow
@pytest.mark.parametrize("compose", [None, "services: {db: {image: testbed/busybox, command: sleep 600}}"])
def test_an_engine_that_has_none_says_so_and_there_is_no_reward(tmp_path, compose):
    folder = harbor_task(tmp_path, environment=GPUS, files={"environment/docker-compose.yaml": compose})
    with ScriptedModel([]) as model:
        [result] = run_rollouts(runs.config(model, engines.compose_block()), folder, retries=0)
    assert result.reward is None
    assert "could not select device driver" in result.error
