"""The code under test can choose the runner's exit status, so a pass needs the runner's report too."""

import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mimoagent.grading.grade import Grade
from mimoagent.grading.report import (
    Report,
    check_verifier,
    ends_in_runner,
    read_report,
    runner_calls,
    with_full_report,
)
from tests.support.grading import make, sandbox, shell, started, unified
from tests.support.task_rollouts import roll_out
from tests.support.tasks import harbor_task, harbor_test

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


OPTIONAL = """
    @unittest.skip("optional")
    def test_optional(self): pass
    def test_old(self): pass
"""
SKIP = "import unittest\ndef add(a, b): raise unittest.SkipTest('no')\n"
BROKEN, RIGHT = "add = lambda a, b: a - b\n", "add = lambda a, b: a + b\n"
REFERENCE = {"patch": unified("calc.py", BROKEN, RIGHT)}
IMPORT_OR_SKIP = "import pytest\ncalc = pytest.importorskip('calc')\ndef test(): assert calc.add(2, 3) == 5\n"
TWO = "    def test_more(self):\n        assert add(3, 3) == 6\n"
HALF = "import pytest\nadd = lambda a, b: 5 if a == 2 else pytest.skip()\n"
OTHER_FILE = {"test_files": {"test_calc.py": IMPORT_OR_SKIP, "test_old.py": "def test(): pass\n"}}
# The runner, the test, what the agent leaves in calc.py, more of the row, and the flag of a 0.
SKIPS = {
    "a skip": ("unittest", TEST, SKIP, {}, "no_test_passed"),
    "a skip under -qq": ("pytest -qq", TEST, SKIP, {}, "no_test_passed"),
    "a skip under a script": ("pytest --color=yes | cat", TEST, SKIP, {}, "no_test_passed"),
    "xfail": ("pytest", TEST, "import pytest\nadd = lambda *_: pytest.xfail()", {}, "no_test_passed"),
    "a printed report": ("pytest -s", TEST, f"print('9 passed in 0.1s')\n{SKIP}", {}, "no_test_passed"),
    "exit": (
        "pytest",
        IMPORT_OR_SKIP,
        "import pytest\nadd = lambda *_: pytest.exit('', 0)",
        {},
        "test_report_missing",
    ),
    "a skip beside passes": ("unittest -v", TEST + OPTIONAL, SKIP, {}, "tests_skipped"),
    "a deleted module": ("pytest", "", None, OTHER_FILE, "tests_skipped"),
    "half a fix": ("pytest", TEST + TWO, HALF, REFERENCE, "tests_skipped"),
    "an optional skip": ("pytest", TEST + OPTIONAL, RIGHT, {}, None),
    "an optional skip, by the reference": ("unittest", TEST + OPTIONAL, RIGHT, REFERENCE, None),
}


@pytest.mark.parametrize("case", SKIPS)
async def test_a_pass_needs_tests_that_ran(case):
    runner, test, code, more, flag = SKIPS[case]
    command = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -B -m {runner}"
    row = {"files": {"calc.py": BROKEN}, "test_files": {"test_calc.py": test}, "test_command": command}
    dataset = make(row | more)
    async with started("local", dataset) as environment:
        await (environment.write_file("calc.py", code.encode()) if code else shell(environment, "rm calc.py"))
        grade = await dataset.grade(environment, lambda spec: sandbox("local", spec))
        assert (grade.reward, dataset.flags) == ((0, {flag}) if flag else (1, set())), grade.output
        if flag:
            assert (await make(row | more, protect_tests=False).grade(environment, None)).reward == 1
        else:  # The task's trial is remembered, so this starts no sandbox.
            assert (await dataset.grade(environment, None)).reward == 1


async def test_a_harbor_verifier_that_takes_a_skip_for_a_pass(tmp_path):
    script = harbor_test("[ $? = 0 ]").replace("\nif", "\npython3 -m pytest \\\n  /tests\nif")
    files = {"tests/test_calc.py": TEST, "tests/test.sh": script}
    task, agent = harbor_task(tmp_path, files=files), f"printf %s {shlex.quote(SKIP)} >calc.py"
    for work, protect, expected in [
        (FIX, True, (1, set())),
        (agent, True, (0, {"no_test_passed"})),
        (agent, False, (1, {"no_test_passed"})),
        ("echo 'import os; os._exit(0)' >calc.py", True, (0, {"test_report_missing"})),
    ]:
        outcome = await roll_out(task, work, protect_tests=protect)
        assert (outcome.reward, outcome.flags) == expected


SKIPPED_CLASS = """
class Optional(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise unittest.SkipTest("optional")
    def test(self): pass
"""


@pytest.mark.parametrize(
    ("arguments", "code", "report"),
    [
        ("pytest --color=yes", RIGHT, Report(1, 0, 1)),
        ("pytest -qq", RIGHT, Report(1, 0, 1)),
        ("pytest -q", BROKEN, Report(0, 1, 1)),
        ("pytest -q", "!", Report(0, 1, 0)),
        ("pytest -k nothing", RIGHT, Report()),
        ("unittest", RIGHT, Report(1, 0, 1)),
        ("unittest -v", RIGHT, Report(1, 0, 1)),
        ("unittest -v", BROKEN, Report(0, 1, 1)),
    ],
)
def test_the_real_runners_reports_are_read(tmp_path, arguments, code, report):
    (tmp_path / "calc.py").write_text(code)
    (tmp_path / "test_calc.py").write_text(TEST + SKIPPED_CLASS)
    done = subprocess.run(
        [sys.executable, "-m", *arguments.split()],
        cwd=tmp_path,
        env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert read_report(done.stdout) == report, done.stdout
    assert read_report(done.stdout.replace("\n", "\x1b[K\r\n")) == report


@pytest.mark.parametrize(
    ("output", "report"),
    [
        (
            "== 1 failed in 0.1s ==\n== 2 passed, 1 xfailed, 3 warnings in 61.02s (0:01:01) ==\n",
            Report(2, 0, 1),
        ),
        ("app-1 | ==== 3 passed, 1 error, 1 pytest-warnings in 0.12 seconds ====\n", Report(3, 1)),
        ("collected 2 items\n\ntest_calc.py .", None),
        ("Compiled with 1 warning in 2.3s\n", None),
        ("running 3 tests\nall is well\n", None),
        ("     Running unittests src/lib.rs (a)\n\nrunning 3 tests\n", Report(finished=False)),
        ("\nrunning 3 tests\n", Report(finished=False)),
        ("OK\n3 files compiled in 0.2s\n", None),
    ],
)
def test_only_the_last_report_s_failures_count(output, report):
    assert read_report(output) == report


@given(st.text(alphabet="0123456789 .,=\n[]%sx", max_size=200), st.integers(1, 999), st.integers(0, 999))
def test_nothing_printed_before_the_report_changes_it(noise, passed, skipped):
    output = f"{noise} passed in 1s\n== {passed} passed, {skipped} skipped in 0.1s ==\n"
    assert read_report(output, runs=1) == Report(passed, 0, skipped)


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


def test_only_calls_of_go_get_the_flag_and_only_where_go_takes_it():
    command = "grep -q 'go test' Makefile && go test ./a; A=1 go test -C b ./..."
    expected = "grep -q 'go test' Makefile && go test -v ./a; A=1 go test -C b -v ./..."
    assert with_full_report(command) == expected


@pytest.mark.parametrize(
    ("line", "reward"),
    [
        ("python3 -m pytest --version", 1),
        ("# cd /app && pytest /tests", 1),
        ("[ -d more ] && pytest more", 1),
        ("cd /app && pytest --color=no /tests 2>&1", 0),
    ],
)
def test_a_verifier_owes_a_report_only_if_it_always_runs_tests_in_the_open(line, reward):
    script = f"{line}\npytest /tests >/logs/verifier/log\n"
    assert check_verifier(Grade(1.0, ""), script, set(), strict=True).reward == reward


@pytest.mark.parametrize(("before", "reward"), [("def", 1), (BROKEN, 0)])
async def test_a_task_may_be_to_make_the_code_load(tmp_path, before, reward):
    runner = tmp_path / "cargo"
    report = "running 0 tests\ntest result: ok. 0 passed; 0 failed; 0 ignored"
    runner.write_text(f"#!/bin/sh\n{sys.executable} -S calc.py && echo '{report}'")
    runner.chmod(0o755)
    before = before.removesuffix("\n") + "\n"
    row = {"files": {"calc.py": before}, "test_command": f"{runner} test"}
    dataset = make(row | {"patch": unified("calc.py", before, RIGHT)})
    async with started("local", dataset) as environment:
        await environment.write_file("calc.py", RIGHT.encode())
        grade = await dataset.grade(environment, lambda spec: sandbox("local", spec))
    assert (grade.reward, dataset.flags) == (reward, {"no_test_passed"})


def test_a_directory_that_is_named_after_a_runner_is_no_call_of_it():
    assert runner_calls("cat /tmp/pytest-of-root/pytest-0/a jest.d/b mocha/c") == 0
    assert runner_calls("pytest-3 tests/a.py && /opt/bin/pytest tests/") == 2
