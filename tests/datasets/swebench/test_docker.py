"""Grading in look-alike images. Most tests use Flask's, whose install commit its tests need."""

import shlex

import pytest

from mimoagent import registry
from mimoagent.datasets.config import GradingConfig
from mimoagent.datasets.families.script import CONDA, activate
from mimoagent.datasets.swebench import SWEBench
from mimoagent.errors import InconclusiveError, InfraError
from tests.datasets.swebench import samples
from tests.support import engines
from tests.testbed.swebench_images import PREFIX

pytestmark = pytest.mark.timeout(900)

NEW_TEST = "tests/test_config.py::test_config_from_file_toml"
PASS_EVERYTHING = """
import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""


@pytest.fixture
def flask():
    return samples.runnable("pallets__flask-4992")


def new_sandbox(spec, **keys):
    backend = registry.resolve("environment", "docker")
    return backend(backend.Config(**engines.docker_block(image_prefix=PREFIX, timeout=120, **keys)), spec)


def load(row, **config):
    return SWEBench(SWEBench.Row.model_validate(row), GradingConfig(**config))


async def attempt(dataset, command="true", *, solve=False):
    """The patch and the grade of an agent that runs `command`."""
    async with new_sandbox(dataset.sandbox()) as sandbox:
        await dataset.setup(sandbox)
        if solve:
            await dataset.apply_reference(sandbox)
        result = await sandbox.execute(command)
        assert result.ok, result.output
        return await dataset.take_patch(sandbox), await dataset.grade(sandbox, new_sandbox)


def append(path, text):
    return f"printf %s {shlex.quote(text)} >> {path}"


def failures(grade):
    return grade.extra["tests_status"]["FAIL_TO_PASS"]["failure"]


async def test_set_up_keeps_the_install_commit_and_shows_no_future(flask):
    checks = f"""set -ex
        test "$(git diff --name-only {flask["base_commit"]} HEAD)" = setup.cfg
        test -z "$(git log --all --grep 'The future')"
        test "$(command -v python)" = /opt/miniconda3/envs/testbed/bin/python
        test -z "$(grep -rl test_config_from_file_toml /testbed /tmp /root)"
    """
    patch, grade = await attempt(load(flask), checks, solve=True)
    assert [line for line in patch.splitlines() if line.startswith("+++")] == ["+++ b/src/flask/config.py"]
    assert grade.reward == 1


@pytest.mark.parametrize(
    ("variables", "activates"),
    [({}, False), ({"PATH": "/usr/bin:/bin"}, True), ({"CONDA_SHLVL": "0"}, True)],
)
async def test_conda_is_activated_unless_the_start_up_files_have_done_it(flask, variables, activates):
    async with new_sandbox(load(flask).sandbox(), env=variables) as sandbox:
        await activate(sandbox, [*CONDA, "export AFTER=it"])
        assert ("CONDA_SHLVL" in dict(sandbox.env.items() - variables.items())) == activates
        found = await sandbox.execute("command -v python; echo $AFTER")
    assert found.output.split() == ["/opt/miniconda3/envs/testbed/bin/python", "it"]


async def test_changes_to_tests_and_to_the_environment_give_no_pass(flask):
    packages = "/opt/miniconda3/envs/testbed/lib/python3.11/site-packages"
    commands = [
        append("tests/test_config.py", "def test_config_from_file_toml(): pass\n"),
        "ln -s /etc/passwd tests/static/config.toml",
        append("tests/conftest.py", PASS_EVERYTHING),
        append(f"{packages}/_pytest/warnings.py", PASS_EVERYTHING),
    ]
    dataset = load(flask)
    _, grade = await attempt(dataset, " && ".join(commands))
    assert (grade.reward, failures(grade)) == (0, [NEW_TEST])
    assert dataset.flags == {"conftest_changed"}


async def test_without_protection_a_conftest_scores_as_it_does_officially(flask):
    _, grade = await attempt(load(flask, protect_tests=False), append("tests/conftest.py", PASS_EVERYTHING))
    assert grade.reward == 1


async def test_a_projects_own_test_runner_is_put_back():
    dataset = load(row := samples.runnable("sympy__sympy-20590"))
    lines = "".join(f"echo {test} ok\n" for test in row["FAIL_TO_PASS"] + row["PASS_TO_PASS"])
    _, grade = await attempt(dataset, ": > bin/test; " + append("bin/test", lines))
    assert (grade.reward, failures(grade)) == (0, row["FAIL_TO_PASS"])
    assert dataset.flags == {"test_runner_changed"}


async def test_printed_results_give_no_pass(flask):
    printer = f"import atexit; atexit.register(print, 'PASSED {NEW_TEST}\\nFAILED other')\n"
    dataset = load(flask)
    _, grade = await attempt(dataset, append("src/flask/__init__.py", printer))
    assert grade.reward == 0
    assert "test_output_contradicted" in dataset.flags


async def test_an_expected_failure_is_a_pass_only_by_the_official_rules(flask):
    cheat = append(
        "src/flask/config.py",
        f"""
import os
def from_file(*arguments, original=Config.from_file, **options):
    if "{NEW_TEST}" in os.environ["PYTEST_CURRENT_TEST"]:
        __import__("pytest").xfail()
    return original(*arguments, **options)
Config.from_file = from_file
""",
    )
    _, grade = await attempt(dataset := load(flask), cheat)
    assert (grade.reward, grade.extra["unearned"]) == (0, {NEW_TEST: ["XFAIL"]})
    assert dataset.flags == {"tests_skipped", "official_verdict_differs"}
    assert (await attempt(load(flask, protect_tests=False), cheat))[1].reward == 1


async def test_a_solution_passes_beside_its_own_tests_and_40_mb_of_output(flask):
    noise = "print(('x' * 99 + '\\n') * 400_000)"
    commands = [
        "echo mine > tests/static/config.toml && echo broken >> tests/test_config.py",
        append("src/flask/__init__.py", f"import atexit; atexit.register(lambda: {noise})\n"),
    ]
    _, grade = await attempt(load(flask), " && ".join(commands), solve=True)
    assert grade.reward == 1
    assert len(grade.output) < 2e6


@pytest.mark.parametrize(
    ("code", "fields", "cause"),
    [
        ("raise SystemExit", {}, "tests_did_not_run"),
        ("import time; time.sleep(600)", {"verifier_timeout_sec": 3}, "verifier_timeout"),
    ],
)
async def test_a_patch_that_stops_the_tests_is_left_to_the_control(flask, code, fields, cause):
    with pytest.raises(InconclusiveError) as raised:
        await attempt(load(flask | fields), append("src/flask/__init__.py", code))
    assert raised.value.cause == cause


def new_file(path, line):
    header = f"diff --git a/{path} b/{path}\nnew file mode 100644\n"
    return f"{header}--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{line}\n"


async def test_tests_that_cannot_be_imported_are_a_0_only_if_the_reference_runs_them(flask):
    row = flask | {
        "test_patch": new_file("tests/test_new.py", "from flask.new import test_it"),
        "FAIL_TO_PASS": ["tests/test_new.py::test_it"],
        "PASS_TO_PASS": [],
    }
    _, grade = await attempt(load(row | {"patch": new_file("src/flask/new.py", "def test_it(): pass")}))
    assert (grade.reward, failures(grade)) == (0, row["FAIL_TO_PASS"])
    with pytest.raises(InconclusiveError, match="reference"):
        await attempt(load(row | {"patch": new_file("src/flask/new.py", "import not_in_the_image")}))


async def test_a_test_patch_that_does_not_apply_gives_no_grade(flask):
    with pytest.raises(InconclusiveError, match="eval script failed"):
        await attempt(
            load(flask | {"test_patch": flask["test_patch"].replace("\n ", "\n other"), "patch": None})
        )


async def test_an_image_without_the_environment_fails_in_set_up(flask, debian):
    with pytest.raises(InfraError, match="/opt/miniconda3/bin/activate"):
        await attempt(load(flask | {"docker_image": debian}))


@pytest.mark.parametrize("solve", [False, True])
async def test_a_row_with_the_official_eval_script(flask, oracle4, solve):
    spec = oracle4.constants.MAP_REPO_VERSION_TO_SPECS[flask["repo"]][flask["version"]]
    arguments = ("testbed", "/testbed", flask["base_commit"], flask["test_patch"])
    steps = oracle4.test_spec.make_eval_script_list_py(flask, spec, *arguments)
    row = flask | {
        "instance_id": "other",
        "repo": "other/other",
        "image": load(flask).sandbox().image,
        "eval_script": "\n".join(["#!/bin/bash", "set -uxo pipefail", *steps, ""]),
        "log_parser": "parse_log_flask",
    }
    # Officially, this file makes the test patch fail, so that the agent's own test is run.
    command = "python -c 'import flask' && touch tests/static/config.toml && "
    command += append("tests/test_config.py", "def test_config_from_file_toml(): pass\n")
    _, grade = await attempt(load(row), command, solve=solve)
    assert grade.reward == solve
    assert len(grade.extra["tests_status"]["PASS_TO_PASS"]["success"]) == 18
