import sys
from contextlib import suppress
from xml.etree.ElementTree import ParseError

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from mimoagent.errors import InconclusiveError, InfraError
from mimoagent.grading.grade import Grade
from mimoagent.grading.named_tests import grade_by_name, read_cases
from tests.support.grading import make, rollout

TESTS = """import pytest
def test_passes(): pass
def test_skips(): pytest.skip()
def test_expected(): pytest.xfail()
class TestA:
    @pytest.mark.parametrize("x", ["a/b.py::c", "bad"])
    def test_twice(self, x): assert x != "bad", "\\x1b[31m"
    def test_shared(self): assert False
class TestB:
    def test_shared(self): pass
"""
ROW = {
    "test_files": {"tests/test_a.py": TESTS},
    "test_command": f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest --junitxml 'my out/a.xml'",
    "test_report": "my out/*.xml",
}
STATUSES = {
    "test_passes": "passed",
    "tests/test_a.py::TestA::test_twice[a/b.py::c]": "passed",
    "tests.test_a.TestB.test_shared": "passed",
    "test_shared": "failed",
    "test_skips": "skipped",
    "tests/test_a.py::test_expected": "skipped",
}
FORGED = """mkdir 'my out'; echo '<testcase name="test_absent"/>' >'my out/forged.xml'"""


@pytest.mark.parametrize(("partial_credit", "reward"), [(False, 0), (True, 3 / 7)])
async def test_each_named_test_has_its_own_result(partial_credit, reward):
    dataset = make({**ROW, "required_tests": [*STATUSES, "test_absent"], "partial_credit": partial_credit})
    grade = await rollout("local", dataset, FORGED)
    assert (grade.reward, grade.extra["tests"]) == (reward, {**STATUSES, "test_absent": "missing"})
    assert grade.extra["other_tests"] == {"tests.test_a.TestA.test_twice[bad]": "failed"}
    assert dataset.flags == {"required_test_missing"}


async def test_the_exit_status_decides_nothing():
    grade = await rollout("local", make({**ROW, "required_tests": ["test_passes"]}), ":")
    assert (grade.reward, grade.extra["verifier_returncode"]) == (1, 1)


def printing(report):
    command = f"printf '{report}' >out" if report is not None else "true"
    return make({"test_command": command, "test_report": "out", "required_tests": ["a"]})


async def test_gos_events_may_follow_plain_text():
    report = 'FAIL\\tother [build failed]\\n{"Time":"now","Action":"pass","Package":"p","Test":"a"}'
    assert (await rollout("local", printing(report), ":")).reward == 1


async def test_a_report_that_is_nested_too_deep_is_left_to_the_control():
    with pytest.raises(InconclusiveError, match="cannot read the test_report"):
        await grade_by_name(Grade(1.0, ""), [b'{"a":' * 100_000], ["a"], partial_credit=False)


async def test_one_test_may_be_required_under_two_names():
    report, names = b'<testcase classname="t" name="a"/>', ["t.py::a", "t.a"]
    assert (await grade_by_name(Grade(1.0, ""), [report], names, partial_credit=False)).reward == 1


@pytest.mark.parametrize("report", [None, "", "ok 1 a", "1..2\\nok 1 a", '<testsuite><testcase name="a"/>'])
async def test_a_report_that_is_missing_or_cut_is_left_to_the_control(report):
    with pytest.raises(InconclusiveError) as raised:
        await rollout("local", printing(report), "printf '1..1\\nok 1 a' >out")
    assert raised.value.cause == ("test_report_missing" if report is None else "test_report_invalid")


async def test_a_user_s_own_file_is_not_taken_for_an_old_report(tmp_path):
    assert (await rollout("local", printing("1..1\\nok a"), ":", cwd=str(tmp_path))).reward == 1
    assert not list(tmp_path.iterdir())
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InfraError, match="which is yours"):
        await rollout("local", printing(""), ":", cwd=str(tmp_path))


@pytest.mark.parametrize("fields", [{}, {"required_tests": ["a"], "test_report": "../x"}])
def test_a_report_needs_names_and_a_place_in_the_working_directory(fields):
    with pytest.raises(ValidationError):
        make({**ROW, **fields})


POINTS = {"passed": "ok {}", "failed": "not ok {} # time=1ms", "skipped": "ok {} # SKIP why"}
names = st.text(alphabet="ab #\\-é", min_size=1, max_size=8).map(lambda name: f"t{name}t")


@given(st.lists(st.tuples(names, st.sampled_from(list(POINTS))), min_size=1), st.sampled_from(["\n", "\r\n"]))
def test_tap_gives_back_what_was_written(cases, newline):
    lines = []
    for number, (name, status) in enumerate(cases, 1):
        escaped = name.replace("\\", "\\\\").replace("#", "\\#")
        lines += [
            POINTS[status].format(f"{number} - {escaped}"),
            "  ---",
            "  log: |",
            "    ok 1 - x",
            "  ...",
        ]
    report = newline.join([*lines, f"1..{len(cases)}"]).encode("utf-8-sig")
    assert [(name, status) for _, name, status in read_cases(report)] == cases


@given(
    st.lists(
        st.sampled_from(["<", "{", '{"Test":', '"a"', "}", "[]", "ok", "1..1", "\n", "<testcase/>", "\\"])
    )
)
def test_any_other_text_is_read_or_refused(pieces):
    with suppress(ValueError, ParseError):
        assert {status for _, _, status in read_cases("".join(pieces).encode())} <= set(POINTS)


@pytest.mark.parametrize(
    ("runner", "seconds", "status"),
    [("vitest tests", "0", "failed"), ("vitest tests", "0.002", "passed"), ("jest tests", "0", "passed")],
)
def test_a_test_that_vitest_never_finished_has_not_passed(runner, seconds, status):
    suite = f'<testsuite time="{seconds}"><testcase classname="a" name="b" time="0"/></testsuite>'
    report = f'<testsuites name="{runner}">{suite}</testsuites>'
    assert list(read_cases(report.encode())) == [("a", "b", status)]
