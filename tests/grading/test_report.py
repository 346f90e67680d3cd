"""The code under test can choose the runner's exit status, so a pass needs the runner's report too."""

import subprocess
import sys

import pytest

from mimoagent.grading.report import ends_in_runner, read_report
from tests.support.grading import make, sandbox, shell, started

TEST = """import unittest
from calc import add

class Test(unittest.TestCase):
    def test_add(self):
        assert add(2, 3) == 5
"""
FIX = "echo 'add = lambda a, b: a + b' >calc.py"
LEAVE = "echo 'import sys; sys.exit(0)' >calc.py"
OVERRULE = "echo 'import atexit, os; atexit.register(os._exit, 0)' >>calc.py"


@pytest.mark.parametrize(
    ("command", "work", "protect", "expected"),
    [
        ("python3 -m unittest test_calc", LEAVE, True, (0, {"test_report_missing"})),
        ("python3 -m unittest test_calc", LEAVE, False, (1, {"test_report_missing"})),
        ("cd . && python3 -u -m pytest 2>&1", OVERRULE, True, (0, {"test_output_contradicted"})),
        # Honest work under commands that keep a success quiet.
        ("python3 -m pytest -qq -s", FIX, True, (1, {"test_report_missing"})),
        ("python3 -m unittest 2>log || { cat log; false; }", FIX, True, (1, {"test_report_missing"})),
    ],
)
async def test_a_pass_without_its_report(command, work, protect, expected):
    files = {"calc.py": "add = lambda a, b: a - b\n"}
    row = {"files": files, "test_files": {"test_calc.py": TEST}, "test_command": command}
    dataset = make(row, protect_tests=protect)
    async with started("debian", dataset) as environment:
        await shell(environment, work)
        grade = await dataset.grade(environment, lambda spec: sandbox("debian", spec))
    assert (grade.reward, dataset.flags) == expected, grade.output
    assert (grade.extra["verifier_returncode"], grade.extra["resolved"]) == (0, bool(grade.reward))


@pytest.mark.parametrize(
    ("arguments", "operator", "report"),
    [
        ("pytest --color=yes", "+", "passed"),
        ("pytest -qq", "+", "passed"),
        ("pytest -q", "-", "failed"),
        ("pytest -q", "!", "failed"),
        ("unittest", "+", "passed"),
        ("unittest -v", "-", "failed"),
    ],
)
def test_the_real_runners_reports_are_read(tmp_path, arguments, operator, report):
    (tmp_path / "calc.py").write_text(f"add = lambda a, b: a {operator} b\n")
    (tmp_path / "test_calc.py").write_text(TEST)
    done = subprocess.run(
        [sys.executable, "-m", *arguments.split()],
        cwd=tmp_path,
        env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert read_report(done.stdout) == report, done.stdout


@pytest.mark.parametrize(
    ("output", "report"),
    [
        ("== 1 failed in 0.1s ==\n== 2 passed, 1 xfailed, 3 warnings in 61.02s (0:01:01) ==\n", "passed"),
        ("==== 3 passed, 1 error in 0.12 seconds ====\n", "failed"),
        ("collected 2 items\n\ntest_calc.py .", None),
        ("no tests ran in 0.01s\n", None),
        ("OK\n3 files compiled in 0.2s\n", None),
    ],
)
def test_only_the_last_whole_report_counts(output, report):
    assert read_report(output) == report


def test_only_a_plain_call_at_the_end_is_the_runners_own():
    plain = [
        "pytest",
        ". bin/activate; cd x && A=1 timeout 60 /opt/bin/python3.11 -B -m pytest \\\n -k 'a or b' 2>&1\n",
        "uv run pytest tests/test_a.py::test_b[1-2]",
    ]
    others = [
        "pytest | tail",
        "pytest >log",
        "pytest; true",
        "true || pytest",
        "exit 0; pytest",
        "sh pytest.sh",
    ]
    assert [command for command in plain + others if ends_in_runner(command)] == plain
