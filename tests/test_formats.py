"""A run that any release wrote opens whole in this one."""

import json
import shutil
from pathlib import Path

import pytest

from mimoagent import run_rollouts
from mimoagent.export import export
from mimoagent.export.selection import Filters
from mimoagent.store.saved import read_groups
from mimoagent.testing import ScriptedModel
from mimoagent.trajectory.recorder import read_record
from mimoagent.trajectory.storage import FORMAT_VERSION
from tests.support.runs import cli
from tests.training.support import calls_in, exported
from tests.viewer.support import viewer
from tests.viewer.test_server import ask

FORMATS = Path(__file__).parent / "formats"


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def run(request, tmp_path):
    return shutil.copytree(FORMATS / str(request.param), tmp_path / "saved") / "run"


def test_its_results_trajectories_and_records_are_read(run):
    refused, (passed, failed) = read_groups([run])
    assert [each.result.reward for each in (*refused, passed, failed)] == [None, None, 1, 0]
    assert "+42" in passed.patch()
    segments = passed.trajectory().segments
    assert list(segments) == ["main", "general-purpose_1", "main.summary", "main#2", "judge"]
    _, recorded = read_record(passed.path / "record.jsonl")
    assert [each.messages for each in recorded.values()] == [each.messages for each in segments.values()]


def test_it_is_exported(run, tmp_path):
    rows, _ = exported(run)
    assert {(row["reward"], row["advantage"]) for row in rows} == {(1, 0.5), (0, -0.5)}
    assert len(calls_in(rows)) == 8 + 3 - 1  # the summary is a side call
    for name in ("sft", "atif", "swebench"):
        assert export([run], name, tmp_path / f"{name}.jsonl", Filters()).written


def test_it_is_counted_and_shown(run):
    figures = json.loads(cli("stats", run, "--json").stdout)
    assert (figures["graded"], figures["errors"], figures["pass_at_k"]) == (2, 2, {"1": 0.5, "2": 1})
    with viewer(run) as url:
        assert len(ask(url, "table")["rows"]) == 4
        assert "found by the child" in json.dumps(ask(url, "rollout", run="run", unit="rich/rollout_0"))


def test_it_is_resumed(run):
    config = json.loads((run.parent / "config.json").read_text())
    with ScriptedModel() as model:
        for block in (config["model"], config["environment"]["judge_agent"]["model"]):
            block["base_url"] = model.base_url
        results = run_rollouts(config, run.parent / "rows.jsonl", output=run, num_rollouts=2)
    assert [result.reward for result in results] == [1, 0, 0, 0]
    assert len(model.requests) == 2
