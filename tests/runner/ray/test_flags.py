"""The flags of a Ray run, as far as they act before Ray starts."""

import sys
from types import ModuleType

import pytest

from mimoagent import InputError, run_rollouts
from mimoagent.testing import Fault, ScriptedModel
from tests.support.runs import SOLVE, config, task


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    """Ray must never start outside the testbed's namespace."""
    monkeypatch.setitem(sys.modules, "ray", None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ray_address": "auto"}, "--ray-address needs the `ray` extra. Install it with: .* install .*ray"),
        ({"ray_address": ""}, "must be auto, local, HOST or HOST:PORT"),
        ({"ray_address": "ray://127.0.0.1:10001"}, "must be auto, local, HOST or HOST:PORT"),
        ({"ray_address": "127.0.0.1:port"}, "must be auto, local, HOST or HOST:PORT"),
        ({"ray_address": "auto", "num_actors": 0}, "num_actors must be a whole number of at least 1"),
        ({"ray_address": "auto", "actor_num_cpus": 1.5}, "--actor-num-cpus must be from 0 to 1, or whole"),
        ({"num_actors": 2}, "need --ray-address"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(tmp_path, options, message):
    with ScriptedModel() as model, pytest.raises(InputError, match=message):
        run_rollouts(config(model), [task()], output=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_actors_may_not_share_a_directory_of_the_host(tmp_path, monkeypatch):
    for name in ("ray", "ray.cloudpickle"):  # importable, with nothing that could start
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    with ScriptedModel() as model, pytest.raises(InputError, match="would all work in"):
        settings = config(model, {"environment_class": "local", "cwd": str(tmp_path)})
        run_rollouts(settings, [task(files=None)], num_rollouts=2, ray_address="auto")


def test_no_retry_keeps_the_errors_that_it_names(tmp_path):
    with ScriptedModel([SOLVE, Fault.status(400)]) as model:
        run_rollouts(config(model), [task()], output=tmp_path)
    with ScriptedModel([SOLVE]) as model:
        statuses = [
            run_rollouts(config(model), [task()], output=tmp_path, no_retry=named)[0].exit_status
            for named in ("InfraError, modelquery", "InfraError,")
        ]
    assert statuses == ["ModelQueryError", "Idle - Pass"]
