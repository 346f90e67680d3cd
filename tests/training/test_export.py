"""Which rollouts an export takes, what it says of the others, and what it costs."""

import shutil
import subprocess
import sys

import pytest

from mimoagent import run_rollouts
from mimoagent.errors import InputError
from mimoagent.export import export
from mimoagent.testing import ScriptedModel
from tests.support.runs import LOCAL, SOLVE, cli, lines, task, write_rows
from tests.training.support import exported, read_lines


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    output = tmp_path_factory.mktemp("sample")
    with ScriptedModel([SOLVE]) as model:
        agent = {"system_template": "Work.", "tools": [{"tool": "bash"}]}
        config = {"agent": agent, "environment": LOCAL, "model": model.config(token_capture="vllm")}
        run_rollouts(config, [task()], output=output)
    return output


@pytest.fixture
def make_run(sample, tmp_path):
    """A run whose results, `(task, rollout, reward, other fields)`, all have one real rollout's files."""

    def make_run(results, name="run"):
        shutil.copytree(sample, tmp_path / name)
        [line] = lines(sample)
        rows = (
            line | {"instance_id": t, "rollout": k, "unit_id": f"{t}/rollout_{k}", "reward": reward, **fields}
            for t, k, reward, fields in results
        )
        return write_rows(tmp_path / name / "results.jsonl", rows).parent

    return make_run


RESULTS = [
    ("b", 1, 1.0, {}),
    ("a", 0, None, {}),  # run again below
    ("a", 3, None, {}),
    ("a", 1, 1.0, {"flags": ["tests_modified"]}),
    ("a", 4, 0.25, {"config": "other"}),
    ("b", 0, 1.0, {}),
    ("a", 2, 0.5, {}),
    ("a", 0, 0.0, {}),
]
ADVANTAGES = {"a0": -0.5, "a1": 0.5, "a2": 0.0, "a3": None, "a4": 0.0, "b0": 0.0, "b1": 0.0}


@pytest.mark.parametrize(
    ("filters", "kept", "reason"),
    [
        ({}, "a0 a1 a2 a4 b0 b1", "no reward"),
        ({"keep_ungraded": True, "configs": ["c*"]}, "a0 a1 a2 a3 b0 b1", "another --config"),
        ({"min_reward": 0.5}, "a1 a2 b0 b1", "below --min-reward"),
        ({"best_of_group": True}, "a1 a4 b0", "not the best of its group"),
        ({"best_of_group": True, "without_flags": ["tests_*"]}, "a2 a4 b0", "tests_modified"),
        ({"rewards_differ": True}, "a0 a1 a2", "the group's rewards are equal"),
        ({"with_flags": ["tests_modified"]}, "a1", "no --with-flag"),
    ],
)
def test_filters_choose_rollouts_and_change_no_advantage(make_run, filters, kept, reason):
    rows, summary = exported(make_run(RESULTS), **filters)
    found = [(f"{row['instance_id']}{row['rollout']}", row["advantage"]) for row in rows]
    assert found == [(name, ADVANTAGES[name]) for name in kept.split()]
    assert reason in summary.left_out
    assert summary.rollouts + summary.left_out.total() == len(ADVANTAGES)


def test_runs_are_never_compared_with_each_other(make_run, tmp_path):
    runs = [make_run([("a", 0, 1.0, {})], "old/run"), make_run([("a", 0, 0.0, {})], "new/run")]
    export(runs, "tokens", tmp_path / "out.jsonl")
    rows = read_lines(tmp_path / "out.jsonl")
    assert [(row["run"], row["advantage"]) for row in rows] == [("run", 0), ("run#2", 0)]


def test_the_command_says_what_it_left_out_and_what_merged(busy_run, tmp_path):
    done = cli("export", busy_run, "--format", "tokens", "-o", tmp_path / "new/out.parquet")
    said = " ".join((done.stdout + done.stderr).split())
    for words in (
        "Wrote 4 rows from 1 of 2 rollouts",
        "Rollouts left out: 1 not_trainable",
        "1 role judge",
        "Merged 2 of 4 turns (50.0%).",
        "First difference: run/busy, main, message 7.",
    ):
        assert words in said


def test_with_nothing_left_an_earlier_output_stays_and_the_command_fails(busy_run, tmp_path):
    (output := tmp_path / "out.jsonl").write_text("earlier")
    done = cli("export", busy_run, "-f", "sft", "-o", output, "--min-reward", 2, expect=1)
    assert "Nothing was written" in done.stdout + done.stderr
    assert (list(tmp_path.iterdir()), output.read_text()) == ([output], "earlier")


DAMAGE = {
    "torn": lambda text: text[:100],
    "no object": lambda text: "[]",
    "an id lost": lambda text: text.replace('"sampled": "68 ', '"sampled": "'),
    "an id that is no number": lambda text: text.replace('"sampled": "68 ', '"sampled": "x '),
}


@pytest.mark.parametrize("damage", [*DAMAGE, "missing", "outside the run"])
def test_a_damaged_rollout_is_counted_and_none_of_it_is_written(make_run, damage):
    directory = "../run/t" if damage == "outside the run" else "bad"
    run = make_run([("a", 0, 1.0, {"directory": directory}), ("a", 1, 0.0, {})])
    if damage in DAMAGE:
        (run / "bad").mkdir()
        (run / "bad/traj.json").write_text(DAMAGE[damage]((run / "t/traj.json").read_text()))
    rows, summary = exported(run)
    assert ([row["rollout"] for row in rows], summary.left_out) == ([1], {"damaged files": 1})


@pytest.mark.parametrize(
    ("runs", "format", "output", "complaint"),
    [
        (["run"], "tokens", "out.csv", "ends in .jsonl or .parquet"),
        (["run"], "swebench", "out.parquet", "ends in .jsonl"),
        (["run"], "atif", "run", "new or empty directory"),
        (["run"], "sft", "run/results.jsonl", "would overwrite a run's results"),
        (["run"], "sft", "run/run.json/out.jsonl", "cannot be written"),
        (["run/t"], "sft", "out.jsonl", "has no results.jsonl"),
        (["run", "run/t/.."], "sft", "out.jsonl", "given twice"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(make_run, tmp_path, runs, format, output, complaint):
    make_run(RESULTS)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(InputError, match=complaint):
        export([tmp_path / run for run in runs], format, tmp_path / output)
    assert sorted(tmp_path.rglob("*")) == before


# VmHWM, unlike getrusage, does not start from the size of the process that started this one.
PEAKS = """
import re, sys
from pathlib import Path
from mimoagent.export import export
format, name, *runs = sys.argv[1:]
for run in runs:
    summary = export([run], format, Path(run, name))
    print(summary.rollouts, re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("format", "name"), [("tokens", "out.parquet"), ("sft", "out.jsonl")])
def test_memory_is_flat_from_2000_to_10000_rollouts(make_run, format, name):
    runs = [
        make_run([(f"t{n // 4}", n % 4, 1.0, {}) for n in range(size)], str(size)) for size in (2000, 10_000)
    ]
    said = subprocess.check_output([sys.executable, "-c", PEAKS, format, name, *runs], text=True)
    print(said)
    few, small_kib, many, large_kib = map(int, said.split())
    assert (few, many) == (2000, 10_000)
    assert large_kib - small_kib < 4096
