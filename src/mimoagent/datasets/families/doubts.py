"""Finds the passes in a log that the code under test may have brought about without passing.

The official parsers take the last line that names a test, and count an expected failure as a pass. A doubt
is no verdict: some sound tasks have such lines with the reference patch too.
"""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterator

from mimoagent.datasets.families import parsers
from mimoagent.datasets.families.plan import MISSING, Plan
from mimoagent.datasets.families.script import START_MARKER
from mimoagent.grading.report import read_report, runner_calls

UNCONFIRMED = "UNCONFIRMED"
"""Said to pass, but not by the runner's own summary."""

_SUMMARY = "= short test summary info ="
_CLOSING_LINE = re.compile(r"^=+ .{1,300} in [\d.]+ ?s.{0,40} =+$", re.MULTILINE)
_UNITTEST_HEADING = re.compile(r"^(?:FAIL|ERROR): (\w+ \([\w.]+\)).*\n(.*)", re.MULTILINE)
_SYMPY_HEADING = re.compile(r"^_* \S+\.py:(test_\w+) _*$", re.MULTILINE)


def find_doubts(log: str, plan: Plan, results: list[parsers.Result]) -> dict[str, frozenset[str]]:
    """For each test that must pass and of which the log says anything else, what that is."""
    said = [*results, *_unparsed_claims(log)]
    if callable(plan.parser) and (
        plan.rule.version_5 or inspect.unwrap(plan.parser) in parsers.OF_PYTEST_SUMMARY
    ):
        said += _unconfirmed(log, plan.parser, results)
    if not plan.rule.version_5:  # swebench 5's own rule already checks the log against the exit code.
        said += _second_opinion(log, plan, results)
    claims = defaultdict[str, set[str]](set)
    for test, status in said:
        if status != parsers.PASSED:
            claims[test].add(status)
    doubts = {}
    for test in plan.must_pass:
        is_cut = plan.rule.version_5 and test.count("[") > test.count("]")
        names = [name for name in claims if name.startswith(test)] if is_cut else [test]
        if statuses := frozenset(status for name in names for status in claims.get(name, ())):
            doubts[test] = statuses
    return doubts


def _unparsed_claims(log: str) -> Iterator[parsers.Result]:
    """A test that prints `ok` pushes its real result to a line that the official parsers miss."""
    for name, docstring in _UNITTEST_HEADING.findall(log):
        yield name, parsers.FAILED
        yield docstring, parsers.FAILED
    for name in _SYMPY_HEADING.findall(log):
        yield name, parsers.FAILED
    running = ""
    for line in log.split("\n"):
        if " ... " in line:
            running = line.partition(" ... ")[0].strip()
        elif line.startswith(("skipped '", 'skipped "', "expected failure")):
            yield running, parsers.SKIPPED


def _second_opinion(log: str, plan: Plan, results: list[parsers.Result]) -> Iterator[parsers.Result]:
    """An owner's parser reads one kind of line. The runner's other lines and its count have to agree."""
    yield from parsers.pytest(log)
    yield from parsers.pytest_verbose(log)
    listed = set(plan.must_pass)
    yield from ((test, MISSING) for test in listed.difference(test for test, _ in results))
    passes = listed.intersection(test for test, status in results if status == parsers.PASSED)
    report = read_report(log)
    if len(passes) > report.passed + report.bare_files if report else _promises_a_report(plan, passes):
        yield from ((test, UNCONFIRMED) for test in passes)


def _promises_a_report(plan: Plan, tests: set[str]) -> bool:
    command = plan.script.rpartition(START_MARKER)[2]
    return bool(runner_calls(command)) or plan.parser is parsers.r2e or any(".py::" in test for test in tests)


def _unconfirmed(log: str, parse: parsers.Parser, results: list[parsers.Result]) -> Iterator[parsers.Result]:
    """What a test prints stands before pytest's summary or after it, or makes it longer than its count."""
    _, has_summary, rest = log.rpartition(_SUMMARY)
    if not has_summary:
        return
    closing = _CLOSING_LINE.search(rest)
    summary = rest[: closing.start()] if closing else rest
    report = read_report(closing[0]) if closing else None
    is_padded = report and summary.count(f"\n{parsers.PASSED} ") > report.passed
    confirmed = set() if is_padded else {test for test, _ in parse(summary)}
    yield from ((test, UNCONFIRMED) for test, _ in results if "::" in test and test not in confirmed)
