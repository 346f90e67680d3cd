import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mimoagent.datasets.families import parsers
from mimoagent.datasets.families import verdict as verdicts
from mimoagent.datasets.swebench import projects
from mimoagent.errors import InconclusiveError, InputError
from tests.datasets.swebench import samples
from tests.datasets.swebench.samples import OWN_SCRIPT, make_row


def judge(log, exit_code=0, strict=True, **fields):
    return verdicts.judge(samples.plan_of(make_row(**fields)), log, exit_code, strict=strict)


@pytest.mark.parametrize("sample", samples.each("logs.jsonl"))
def test_agrees_with_the_official_log_test_by_test(sample):
    verdict = judge(sample["test_output"], None, **sample)
    assert verdict.tests_status == {name: sample["tests_status"][name] for name in verdict.tests_status}
    assert verdict.resolved == sample["resolved"]


WORDS = [
    *parsers.STATUSES,
    "ok",
    "OK",
    "F",
    "E",
    "FAIL",
    "FAIL:",
    "ERROR:",
    "skipped",
    "...",
    "...",
    "-",
    "",
    "___",
]
NAMES = [
    "test_a",
    "test_b (m.C)",
    "a.py::t",
    "a.py:test_a",
    "t[/x/y]",
    "t[//x]z",
    "t[a",
    "b]",
    "[3]",
    "[100%]",
]
ODDITIES = [
    "\x1b[32mPASSED\x1b[0m",
    "\t",
    "t[MouseButton.LEFT]",
    "--version is equivalent to version",
    "Applying sites.0002_alter_domain_unique...test_no_migrations",
]
lines = st.lists(st.sampled_from(WORDS + NAMES + ODDITIES), max_size=5).map(" ".join)
logs = st.lists(lines, min_size=5, max_size=25).map("\n".join)


def assert_same_results(ours, official, log):
    try:
        expected = official(log, None)
    except IndexError:  # a line that is only a status
        return
    actual = dict(ours(log))
    if expected.get("[3]") == "SKIPPED":  # swebench 4 takes the count in `SKIPPED [3] reason` for a name
        actual["[3]"] = "SKIPPED"
    assert actual == expected


@settings(max_examples=150)
@given(log=logs)
def test_parsers_agree_with_both_official_versions(oracle4, oracle5, log):
    for repo, recipes in projects.RECIPES.items():
        for recipe in recipes:
            assert_same_results(recipe.parser, oracle4.log_parsers.MAP_REPO_TO_PARSER[repo], log)
    for name, parser in parsers.BY_NAME.items():
        assert_same_results(parser, oracle5.log_parsers.PARSER_REGISTRY[name], log)


@pytest.mark.parametrize("sample", samples.each("logs.jsonl"))
def test_parsers_agree_with_swebench_5_on_real_logs(oracle5, sample):
    for name, parser in parsers.BY_NAME.items():
        assert_same_results(parser, oracle5.log_parsers.PARSER_REGISTRY[name], sample["test_output"])


def test_a_django_test_interrupted_by_the_banner_passes():
    log = "test_a (m.C) ... Testing against Django installed in x\nA ... b\nNone (0 silenced).\nok\n"
    assert dict(parsers.django(log))["test_a (m.C)"] == "PASSED"


@pytest.mark.parametrize(
    ("log", "resolved"),
    [
        ("PASSED t::new\nPASSED t::old", True),
        ("XFAIL t::new\nSKIPPED t::old", True),
        ("progress\rPASSED t::new\r\nPASSED t::old\r\n", True),
        ("SKIPPED t::new\nPASSED t::old", False),
        ("PASSED t::new", False),
        ("PASSED t::new\nPASSED t::old\nERROR t::old", False),
        ("", False),
    ],
)
def test_rules(log, resolved):
    assert judge(log, PASS_TO_PASS=["t::old"]).resolved == resolved


def test_a_cut_name_needs_all_its_tests_to_pass():
    row = {"FAIL_TO_PASS": ["t[a"], "log_parser": "parse_log_pytest_v2"}
    assert judge("PASSED t[a b]\nPASSED t[a c]", **row).resolved
    assert not judge("PASSED t[a b]\nFAILED t[a c] - why", 1, **row).resolved


def test_a_failing_exit_code_needs_a_failure_in_the_log():
    assert "exited with 1" in judge("PASSED t::new", 1).contradiction
    assert judge("PASSED t::new\nFAILED t::unlisted", 1).resolved


def test_a_later_line_cannot_undo_a_failure():
    log = "FAILED t::new\nFAILED t::unlisted\nPASSED t::new"
    assert not judge(log, 1).resolved
    assert judge(log, 1, strict=False).resolved


@pytest.mark.parametrize("name", ["pytest", "pytest_options", "pytest_v2", "seaborn", "sympy", "django"])
def test_a_huge_log_is_read_whole(name):
    noise = "x ... Testing against Django installed in _ a.py: [[[ " * 200_000 + "\n" + "noise\n" * 100_000
    log = f"{noise}PASSED test_a\ntest_a ok\ntest_a ... ok\n{noise}"
    assert len(log) > 20e6
    assert judge(log, FAIL_TO_PASS=["test_a"], log_parser=f"parse_log_{name}").resolved


def test_other_parsers_come_from_the_extra():
    with samples.official_harness("5"):
        row = {"eval_script": OWN_SCRIPT, "FAIL_TO_PASS": ["TestA"], "log_parser": "parse_log_gotest"}
        assert judge("--- PASS: TestA (0.00s)", **row).resolved
        assert not judge("--- FAIL: TestA (0.00s)", 1, **row).resolved
        with pytest.raises(InputError, match="did you mean 'parse_log_gotest'"):
            judge("", **row | {"log_parser": "parse_log_gotests"})


def test_a_log_that_crashes_an_official_parser_is_left_to_the_control():
    with samples.official_harness("5"), pytest.raises(InconclusiveError, match="cannot read the log"):
        judge("<doctest><</doctest>", log_parser="parse_log_doctest")


def test_fail_only_needs_a_sign_that_the_suite_ran():
    with samples.official_harness("5"):
        row = {"FAIL_TO_PASS": ["a"], "log_parser": "parse_log_marked", "eval_type": "fail_only"}
        assert judge("12 specs, 0 failures", **row).resolved
        assert not judge("1) a\n12 specs, 1 failure", 1, **row).resolved
        assert not judge("node: not found", 127, **row).ran


def test_a_missing_extra_is_named_with_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "swebench.harness.grading", None)
    with pytest.raises(InputError, match=r"`swebench` extra.*pip install .*'swebench>="):
        judge("", log_parser="parse_log_gotest")
