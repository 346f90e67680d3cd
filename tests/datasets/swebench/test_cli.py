"""The sample rows through `mimoagent run`, with the shipped config."""

import json
import subprocess
import sys

import pytest

from mimoagent.datasets.families.verdict import judge
from mimoagent.datasets.swebench import SWEBench, projects
from mimoagent.testing import Call, ScriptedModel
from tests.datasets.swebench import samples
from tests.support import engines
from tests.support.daemonless import ALSO_ON_BUBBLEWRAP, BLOCKS
from tests.testbed.swebench_images import PREFIX

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture
def rows():
    found = [samples.runnable(row["instance_id"]) for row in samples.read("rows.jsonl")]
    return found or pytest.skip("needs the SWE-bench samples")


def run(directory, rows, *flags, backend="docker", **blocks):
    """What the command printed, and the results by id."""
    lists = ("FAIL_TO_PASS", "PASS_TO_PASS")
    published = [row | {name: json.dumps(row[name]) for name in lists} for row in rows]
    (directory / "rows.jsonl").write_text("\n".join(map(json.dumps, published)))
    overrides = json.dumps({"environment": BLOCKS[backend](image_prefix=PREFIX), **blocks})
    config = [
        "-c",
        engines.ROOT / "example_configs/swe_docker.yaml",
        "--override-config",
        overrides,
        "-w",
        "4",
    ]
    command = [sys.executable, "-m", "mimoagent", *config, "--dataset", "rows.jsonl", "-o", "out", *flags]
    done = subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert (directory / "out/results.jsonl").exists(), done.stdout
    results = map(json.loads, (directory / "out/results.jsonl").read_text().splitlines())
    return done.stdout, {result["instance_id"]: result for result in results}


def check(directory, row, result, *, solved):
    assert (result["reward"], result["flags"]) == (solved, []), result
    extra = json.loads((directory / "out" / result["directory"] / "reward_extra_info.json").read_text())
    assert bool(extra["model_patch"]) == solved
    assert extra["tests_status"]["FAIL_TO_PASS"]["success" if solved else "failure"] == row["FAIL_TO_PASS"]
    assert extra["tests_status"]["PASS_TO_PASS"]["success"] == row["PASS_TO_PASS"]


@pytest.mark.parametrize("backend", ALSO_ON_BUBBLEWRAP)
def test_every_reference_passes(tmp_path, rows, backend):
    printed, results = run(tmp_path, rows, "--recalc-input", "gt", backend=backend)
    assert printed.count("Recalculated - Pass") >= len(rows) == 7, printed
    for row in rows:
        check(tmp_path, row, results[row["instance_id"]], solved=True)


@pytest.mark.parametrize("backend", ALSO_ON_BUBBLEWRAP)
def test_an_agent_that_only_runs_the_tests_gets_0(tmp_path, rows, backend):
    seen = {}

    def run_the_tests(request):
        prompt = str(request.messages[1]["content"])
        (row,) = (row for row in rows if row["problem_statement"].splitlines()[0] in prompt)
        if request.turn:
            seen[row["instance_id"]] = request.messages[-1]["content"]
            return "Done."
        recipe = projects.find_recipe(row["repo"], row["version"])
        command = projects.command_for(row["repo"], recipe, row["test_patch"])
        return Call("bash", {"command": command, "timeout": 600})

    with ScriptedModel(run_the_tests) as model:
        _, results = run(tmp_path, rows, backend=backend, model=model.config())
    for row in rows:
        check(tmp_path, row, results[row["instance_id"]], solved=False)
        verdict = judge(samples.plan_of(SWEBench.Row.model_validate(row)), seen[row["instance_id"]])
        assert len(verdict.tests_status["PASS_TO_PASS"]["success"]) > len(row["PASS_TO_PASS"]) / 2


def test_tests_that_never_start_give_no_reward(tmp_path):
    # Django's test command finds no runner in SymPy's image.
    row = samples.runnable("sympy__sympy-20590") | {"repo": "django/django", "version": "4.0", "patch": ""}
    with ScriptedModel() as model:
        _, results = run(tmp_path, [row], "--retries", "0", model=model.config())
    (result,) = results.values()
    assert (result["reward"], result["error_cause"]) == (None, "tests_did_not_run")
