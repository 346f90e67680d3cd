import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mimoagent.datasets.families import parsers, runners, steps
from mimoagent.datasets.families.verdict import judge, unexcused
from mimoagent.worktree.patches import reverse
from tests.datasets.families import samples
from tests.datasets.families.samples import dataset_of, row_of
from tests.testbed.family_images import read


@samples.needed
@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("number", range(13))
def test_a_real_log_gives_its_recorded_verdict(number, strict):
    sample = read("logs")[number]
    if (family := sample["family"]) == "r2e-gym":
        row = row_of(family, expected_output_json=sample["expected_output_json"])
    else:
        (row,) = (row for row in read(family) if row["instance_id"] == sample["instance_id"])
    parsed = sample.get("parser_output") and steps.read_results(json.dumps(sample["parser_output"]).encode())
    verdict = judge(dataset_of(row).plan, sample.get("log", ""), strict=strict, parsed=parsed)
    assert (verdict.ran, verdict.resolved, verdict.official) == (True, sample["resolved"], sample["resolved"])
    if family == "swe-smith":
        for name, tests in verdict.tests_status.items():
            assert set(tests["success"]) == set(sample["tests_status"][name]["success"])
    if sample["resolved"] and not parsed:
        assert not verdict.doubts


NEW, OLD = "t.py::new", "t.py::old"
LISTS = {"FAIL_TO_PASS": [NEW], "PASS_TO_PASS": [OLD]}


def summary(*lines, closing="2 passed"):
    return "\n".join(["=== short test summary info ===", *lines, f"=== {closing} in 0.1s ===", ""])


@samples.needed
@pytest.mark.parametrize("family", ["swe-gym", "swe-rebench", "swe-bench-live"])
def test_a_skipped_test_passes_only_for_the_owner(family):
    plan = dataset_of(row_of(family, **LISTS)).plan
    log = summary(f"SKIPPED {NEW}", f"PASSED {OLD}")
    assert (judge(plan, log).resolved, judge(plan, log).official) == (False, True)
    assert judge(plan, log, strict=False).resolved
    assert not judge(plan, summary(f"PASSED {NEW}"), strict=False).resolved


@samples.needed
def test_an_agents_own_passing_test_fails_v2_only_for_the_owner():
    plan = dataset_of(row_of("swe-rebench-v2", FAIL_TO_PASS=[f"{NEW} [12 ms]"], PASS_TO_PASS=[OLD])).plan
    log = summary(f"PASSED {NEW}", f"PASSED {OLD}", "PASSED t.py::mine", closing="3 passed")
    assert (judge(plan, log).resolved, judge(plan, log).official) == (True, False)
    assert judge(plan, log, strict=False).tests_status["UNLISTED"]["failure"] == ["t.py::mine"]
    # Nor can such a test make up the count for a pass that was only printed.
    assert NEW in judge(plan, f"PASSED {NEW}\n" + summary(f"PASSED {OLD}", "PASSED t.py::mine")).doubts


@samples.needed
@pytest.mark.parametrize(
    "log",
    [
        f"{NEW} PASSED\n{OLD} PASSED\n",
        f"=== 1 error in 0.1s ===\n{NEW} PASSED\n{OLD} PASSED\n",
        f"{NEW} FAILED\n{OLD} PASSED\n=== 1 failed, 9 passed in 0.1s ===\n{NEW} PASSED\n",
        f"{NEW} PASSED\n{OLD} PASSED\n" + summary(f"FAILED {NEW} - no", closing="1 failed, 9 passed"),
    ],
    ids=["no report", "too few passes", "overwritten", "failed in the summary"],
)
def test_a_printed_pass_is_doubted(log):
    plan = dataset_of(row_of("swe-smith", **LISTS)).plan
    assert NEW in judge(plan, log).doubts
    honest = f"{NEW} PASSED\n{OLD} PASSED\n" + summary("FAILED t.py::unlisted", closing="1 failed, 2 passed")
    assert judge(plan, honest, 1).resolved and not judge(plan, honest, 1).doubts


@samples.needed
def test_a_reference_that_fails_excuses_no_printed_pass():
    plan = dataset_of(row_of("swe-gym", **LISTS)).plan
    failing = summary(f"PASSED {OLD}", f"FAILED {NEW}", closing="1 failed, 9 passed")
    overwritten = judge(plan, f"{failing}PASSED {NEW}\n")
    assert overwritten.resolved
    assert unexcused(overwritten.doubts, judge(plan, failing)) == {NEW: {"FAILED"}}
    assert not unexcused(overwritten.doubts, overwritten)


@samples.needed
@pytest.mark.parametrize(
    ("lines", "resolved"),
    [
        (["PASSED t.py::A::a", "FAILED t.py::b - why"], True),
        (["PASSED t.py::A::a", "PASSED t.py::b"], False),
        (["PASSED t.py::A::a", "FAILED t.py::b", "ERROR t.py::c"], False),
    ],
)
def test_r2e_wants_exactly_the_expected_outcomes(lines, resolved):
    plan = dataset_of(row_of("r2e-gym", expected_output_json={"A.a": "PASSED", "b": "FAILED"})).plan
    assert judge(plan, summary(*lines)).resolved == resolved


@samples.needed
def test_r2e_doubts_a_failure_whose_message_says_passed():
    """Two files have a test of the same name, so the count of passes does not give it away."""
    plan = dataset_of(row_of("r2e-gym", expected_output_json={"a": "PASSED", "b": "PASSED"})).plan
    log = summary("PASSED t.py::a", "PASSED u.py::a", "FAILED t.py::b - Error: PASSED")
    assert (judge(plan, log).official, judge(plan, log).doubts) == (True, {"b": {"FAILED"}})


def test_unittests_result_may_follow_what_the_test_printed():
    log = "a (t.A) ... waiting ... ok\nb (t.A) ... loading... ok\nc (t.A) ... skipped 'not ... ok'"
    assert dict(runners.unittest(log)) == {"a (t.A)": "PASSED", "b (t.A)": "PASSED", "c (t.A)": "SKIPPED"}


@samples.needed
def test_multi_swe_bench_fails_a_test_that_passed_before():
    row = row_of("multi-swe-bench", log_parser="go", f2p_tests={"New": {"fix": "PASS"}})
    row["run_result"] = {"passed_tests": ["Older", "Outdated"]}
    row["test_patch_result"] = {"passed_tests": ["Old"], "failed_tests": ["Outdated"]}
    plan = dataset_of(row).plan
    assert judge(plan, "--- PASS: New (0s)\n--- FAIL: Outdated (0s)").resolved
    for test in ("Old", "Older"):
        assert not judge(plan, f"--- PASS: New (0s)\n--- FAIL: {test} (0s)").resolved


SUREFIRE = "Tests run: 2, Failures: {}, Errors: 0, Skipped: {}, Time elapsed: 0.1 s"
LOGS = {
    "go": "=== RUN   good\n--- PASS: good (0.00s)\n    --- FAIL: bad (0.10s)\n--- SKIP: unrun (0.00s)\nFAIL",
    "cargo": "test good ... ok\ntest bad ... FAILED\ntest unrun ... ignored, slow\ntest result: FAILED.",
    "jest": "PASS a.js\n  ✓ good (3 ms)\n  ✕ bad\n  ○ skipped unrun\n  ● bad\n    - Expected\n",
    "vitest": " ✓ good 3ms\n × bad 10ms\n   → expected\n ↓ unrun\n",  # noqa: RUF001
    "mocha": "  A\n    ✔ good (41ms)\n    1) bad\n    - unrun\n\n  1 failing\n\n  1) A\n      - expected\n",
    "gradle": "> Task :test FAILED\ngood PASSED\nbad FAILED\nunrun SKIPPED\n",
    "unittest": "good ... ok\nbad ... FAIL\nunrun ... skipped 'why'\n",
    "maven": f"Running good\n{SUREFIRE.format(0, 1)}\n[ERROR] {SUREFIRE.format(1, 0)} <<< FAILURE! - in bad\n"
    f"[WARNING] {SUREFIRE.format(0, 2)} - in unrun\nTests run: 6, Failures: 1, Errors: 0, Skipped: 3\n",
}


@pytest.mark.parametrize("runner", LOGS)
def test_a_runners_output_is_read(runner):
    found = dict(runners.BY_RUNNER[runner](LOGS[runner]))
    assert found == {"good": "PASSED", "bad": "FAILED", "unrun": "SKIPPED"}


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.sampled_from(" ".join(LOGS.values()).split(" ")) | st.text(max_size=3)).map(" ".join))
def test_no_log_breaks_a_parser(log):
    for parse in (*runners.BY_RUNNER.values(), parsers.pytest_verbose, parsers.r2e, parsers.pydantic):
        assert {status for _, status in parse(log)} <= set(parsers.STATUSES)


TREES = st.dictionaries(
    st.sampled_from(["a", "b c", "é"]), st.lists(st.sampled_from(["x\n", "-- y\n", "++ z\n", "\n", "@@ -"]))
)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(TREES, TREES)
def test_a_reversed_patch_undoes_gits_own(tmp_path_factory, old, new):
    root = tmp_path_factory.mktemp("repository")

    def git(*arguments, text=None):
        done = subprocess.run(["git", *arguments], cwd=root, input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def stage(files):
        for path in root.glob("[!.]*"):
            path.unlink()
        for name, lines in files.items():
            (root / name).write_text("".join(lines))
        git("add", "-A")
        return git("write-tree").strip()

    git("init", "-q")
    before, after = stage(old), stage(new)
    if before != after:
        git("apply", "--index", text=reverse(git("diff", "-M", before, after)))
        assert git("write-tree").strip() == before
