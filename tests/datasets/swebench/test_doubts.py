"""Logs of the real pytest and unittest, in which the code under test passes by the official rules alone."""

import subprocess
import sys

import pytest

from tests.datasets.swebench import samples
from tests.datasets.swebench.test_verdict import judge

TEST = """import unittest
from code_under_test import run
class T(unittest.TestCase):
    def test_new(self): run()
    def test_old(self): pass
"""
NAME = "test_a.py::T::test_new"
PYTEST = "pytest -rA", "parse_log_pytest", NAME
DJANGO = "unittest -v", "parse_log_django", "test_new (test_a.T.test_new)"
SKIP = "raise unittest.SkipTest('no')"


def verdict(tmp_path, runner, body, options=""):
    arguments, parser, name = runner
    (tmp_path / "test_a.py").write_text(TEST)
    (tmp_path / "code_under_test.py").write_text(f"import atexit, os, sys, unittest\ndef run(): {body}\n")
    done = subprocess.run(
        [sys.executable, "-um", *arguments.split(), *options.split()],
        cwd=tmp_path,
        env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return judge(done.stdout, done.returncode, FAIL_TO_PASS=[name], log_parser=parser)


@pytest.mark.parametrize(
    ("runner", "body", "options"),
    [
        (PYTEST, "import pytest; pytest.xfail()", ""),
        (PYTEST, f"print('\\nPASSED {NAME}'); {SKIP}", "-s"),
        (PYTEST, f"atexit.register(print, 'PASSED {NAME}'); {SKIP}", ""),
        (PYTEST, f"raise unittest.SkipTest('no\\nPASSED {NAME}')", ""),
        (PYTEST, f"print('\\nPASSED {NAME}'); os._exit(0)", "-s"),
        (DJANGO, "print('ok'); assert False", ""),
        (DJANGO, f"print('ok'); {SKIP}", ""),
    ],
)
def test_an_official_pass_is_doubted(tmp_path, runner, body, options):
    found = verdict(tmp_path, runner, body, options)
    assert found.official
    assert found.contradiction or list(found.doubts) == [runner[2]]


@pytest.mark.parametrize(("runner", "options"), [(PYTEST, ""), (PYTEST, "--color=yes"), (DJANGO, "")])
def test_a_real_pass_is_not(tmp_path, runner, options):
    found = verdict(tmp_path, runner, "print('working')", options)
    assert (found.resolved, found.doubts, found.official) == (True, {}, not options)


@pytest.mark.parametrize("sample", samples.each("logs.jsonl"))
def test_no_published_pass_has_a_doubt_on_a_test_that_was_to_be_mended(sample):
    found = judge(sample["test_output"], None, **sample)
    assert not (sample["resolved"] and found.doubts.keys() & set(sample["FAIL_TO_PASS"]))
