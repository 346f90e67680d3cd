"""Grades by the tests that a task names, from a report in JUnit XML, TAP or the JSON of `go test`."""

import asyncio
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal
from xml.etree import ElementTree

from mimoagent.environments.base import Environment
from mimoagent.errors import InconclusiveError
from mimoagent.grading.grade import Grade
from mimoagent.grading.report import plain_text
from mimoagent.worktree.script import run_script

Status = Literal["passed", "skipped", "failed"]
Case = tuple[str, str, Status]
"""A test's class or package, its name, and its status."""

_BEST_TO_WORST: tuple[Status, ...] = ("passed", "skipped", "failed")
_MAX_REPORTS = 64 << 20
_MAX_OTHERS = 1000

# An empty IFS lets the shell expand the pattern without splitting it at spaces.
_EACH_REPORT = """
cd "$CWD"; IFS=; n=0
for file in ./$PATTERN; do
  n=$((n + 1))
  if [ -f "$file" ] || [ -L "$file" ]; then {action}; fi
done
"""
_REMOVE = _EACH_REPORT.format(action='rm -f "$file"')
_FETCH = _EACH_REPORT.format(action='[ ! -f "$file" ] || cat "$file" >"$T/out/report$n"')

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]|&#(x1[bB]|27);")
_TAP_POINT = re.compile(r"(not )?ok\b(?: +\d+)?(?: +-)?(.*)")
_GO_EVENT = re.compile(r'^\{"Time":"[^"\n]*","Action":"', re.MULTILINE)
_GO_ACTIONS: dict[str, Status] = {"pass": "passed", "skip": "skipped", "fail": "failed"}


async def remove_reports(environment: Environment, pattern: str) -> None:
    await run_script(environment, _REMOVE, variables={"PATTERN": pattern}, cause="reset_tests_failed")


async def fetch_reports(environment: Environment, pattern: str) -> list[bytes]:
    found = await run_script(environment, _FETCH, variables={"PATTERN": pattern}, cause="test_report_invalid")
    return [data for name, data in found.items() if name != "log"]


async def grade_by_name(
    run: Grade, reports: list[bytes], required: Sequence[str], *, partial_credit: bool
) -> Grade:
    """Replaces the reward of `run`. Raises `InconclusiveError` without a whole report."""
    extra = {**run.extra, "resolved": False}
    try:
        if not reports:
            raise ValueError("the tests wrote none")
        if sum(map(len, reports)) > _MAX_REPORTS:
            raise ValueError(f"it is over {_MAX_REPORTS >> 20} MiB")
        tests, others = await asyncio.to_thread(_look_up, reports, required)
    except (ValueError, RecursionError, ElementTree.ParseError) as error:
        cause = "test_report_invalid" if reports else "test_report_missing"
        message = f"cannot read the test_report: {error}"
        raise InconclusiveError(message, cause=cause, output=run.output, extra=extra) from None
    share = sum(status == "passed" for status in tests.values()) / len(tests)
    extra |= {"resolved": share == 1, "tests": tests, "other_tests": others}
    return Grade(share if partial_credit else float(share == 1), run.output, extra)


def read_cases(report: bytes) -> Iterator[Case]:
    """Raises `ValueError` or `ParseError` unless the report is whole."""
    text = plain_text(report.decode("utf-8-sig", "replace"))
    if text.lstrip().startswith("<"):
        return _junit(text)
    return _go_json(text) if text.lstrip().startswith("{") or _GO_EVENT.search(text) else _tap(text)


def _look_up(reports: Iterable[bytes], required: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The statuses of the required tests and of others. Of several claims to one name, the worst holds."""
    wanted = defaultdict[str, list[str]](list)
    for name in required:
        for spelling in {name, _as_junit_names_it(name)}:
            wanted[spelling].append(name)
    tests: dict[str, Status] = {}
    others: dict[str, Status] = {}
    for report in reports:
        for group, name, status in read_cases(report):
            spellings = [f"{group}.{name}", f"{group}::{name}", name] if group else [name]
            matches = [test for spelling in spellings for test in wanted.get(spelling, ())]
            results = tests if matches else others
            for key in matches or spellings[:1]:
                results[key] = max(status, results.get(key, status), key=_BEST_TO_WORST.index)
    return {name: tests.get(name, "missing") for name in required}, dict(islice(others.items(), _MAX_OTHERS))


def _as_junit_names_it(name: str) -> str:
    """pytest writes `tests/test_a.py::Class::test[x]` as `tests.test_a.Class.test[x]`."""
    path, is_node_id, rest = name.partition(".py::")
    test, bracket, parameters = rest.partition("[")
    return f"{path.replace('/', '.')}.{test.replace('::', '.')}{bracket}{parameters}" if is_node_id else name


def _junit(text: str) -> Iterator[Case]:
    if "<!ENTITY" in text.partition("<testsuite")[0]:
        raise ValueError("it declares XML entities")
    root = ElementTree.fromstring(_NOT_XML.sub("", text.lstrip()))
    # If a file's process exits early, Vitest writes its tests just as if they had passed, but with no time.
    is_vitest = root.get("name") == "vitest tests"
    unfinished = set(root.iterfind("testsuite[@time='0']/testcase[@time='0']") if is_vitest else ())
    for case in root.iter("testcase"):
        marks = {child.tag for child in case} | {case.get("status", ""), case.get("result", "")}
        status: Status = "passed"
        if marks & {"failure", "error", "failed", "fail"}:
            status = "failed"
        elif marks & {"skipped", "notrun", "disabled", "suppressed"}:
            status = "skipped"
        elif case in unfinished:
            status = "failed"
        yield case.get("classname", "").strip(), case.get("name", "").strip(), status


def _tap(text: str) -> Iterator[Case]:
    planned: list[int] = []
    points = 0
    end_of_details = previous = ""
    for line in map(str.rstrip, text.split("\n")):
        content = line.lstrip()
        if end_of_details:
            end_of_details = "" if line == end_of_details else end_of_details
        elif content == "---" and line != content and _TAP_POINT.match(previous):
            end_of_details = line.replace("---", "...")
        elif plan := re.match(r"1\.\.(\d{1,9})\b", line):
            planned.append(int(plan[1]))
        elif point := _TAP_POINT.fullmatch(content):
            points += line == content
            name, _, directives = point[2].removesuffix(" {").partition(" #")
            name = re.sub(r"\\([\\#])", r"\1", name.strip())
            if re.search(r"(^|#) *(skip|todo)", directives, re.IGNORECASE):
                yield "", name, "skipped"
            else:
                yield "", name, "failed" if point[1] else "passed"
        previous = content
    if not planned:
        raise ValueError("it is neither JUnit XML, nor the JSON of `go test`, nor TAP with a plan")
    if sum(planned) != points:
        raise ValueError(f"its plan is for {sum(planned)} tests, but it holds {points}")


def _go_json(text: str) -> Iterator[Case]:
    """Downloads, and packages that do not compile, are reported in lines of plain text."""
    for line in text.split("\n"):
        event = json.loads(line) if line.startswith('{"') else {}
        if event.get("Test") and (status := _GO_ACTIONS.get(str(event.get("Action")))):
            yield str(event.get("Package", "")), str(event["Test"]), status
