"""Moments that a real cluster cannot be made to hit, with a stand-in for its actors."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from mimoagent import run_rollouts_async
from mimoagent.rollout.spending import Spent
from mimoagent.runner.ray import cluster, fleet
from mimoagent.runner.ray.messages import Report
from mimoagent.testing import ScriptedModel
from mimoagent.version import __version__
from tests.support.runs import config, task


@pytest.fixture
def start_run(monkeypatch):
    """An actor that is given a rollout calls `on_run`, and answers nothing from then on."""
    monkeypatch.setattr(cluster, "_ray", lambda: None)
    monkeypatch.setattr(cluster.Cluster, "connected", lambda _: nullcontext())
    monkeypatch.setattr(fleet, "pickled", lambda _: b"")
    monkeypatch.setattr(fleet, "_REPORT_INTERVAL", 0.01)
    monkeypatch.setattr(fleet, "_STOP_TIMEOUT", 0.01)

    def start(on_run):
        def new_actor(_, name, __):
            methods = set()

            async def call(method, *_):
                methods.add(method)
                if method == "run":
                    await on_run()
                if "run" in methods:
                    await asyncio.Event().wait()
                return ("host", 1, __version__) if method == "locate" else Report(Spent(), 0, [])

            return SimpleNamespace(name=name, call=call, kill=lambda: None)

        monkeypatch.setattr(fleet, "Remote", new_actor)
        settings = config(ScriptedModel(port=1))  # never asked
        return asyncio.create_task(run_rollouts_async(settings, [task()], ray_address="auto"))

    return start


async def test_a_frozen_actor_is_taken_for_dead(start_run, monkeypatch):
    monkeypatch.setattr(fleet, "_SILENCE", 0.2)
    [result] = await asyncio.wait_for(start_run(lambda: asyncio.sleep(0)), 60)
    assert (result.reward, result.error_cause, result.attempts) == (None, "actor_lost", 3)
    assert "no answer" in result.error


async def test_an_actor_that_dies_as_the_run_is_stopped_is_not_replaced(start_run):
    tries = []

    async def stop_and_die():
        if not tries:
            run.cancel()
        tries.append(1)
        raise cluster.ActorLostError("killed by the same signal")

    run = start_run(stop_and_die)
    await asyncio.wait([run], timeout=60)
    assert (run.cancelled(), len(tries)) == (True, 1)
