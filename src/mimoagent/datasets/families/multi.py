"""Multi-SWE-bench. The image holds both patches, and a script that applies them and runs the tests."""

import warnings
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from pydantic import BaseModel, model_validator

from mimoagent.config import extras
from mimoagent.datasets.families import parsers, runners
from mimoagent.datasets.families.dataset import Family
from mimoagent.datasets.families.plan import ALL_PASSED, F2P, NOT_FAILING, P2P, Plan, Rule
from mimoagent.datasets.families.row import FamilyRow, TestPatch
from mimoagent.datasets.families.script import make_script
from mimoagent.errors import InputError
from mimoagent.worktree.patches import touched_paths

_PASSED_BEFORE = "PASSED_BEFORE"
_RULE = Rule({**ALL_PASSED.accepted, _PASSED_BEFORE: NOT_FAILING})
_Tests = dict[str, dict[str, Any]]
"""For each test's name, how it ended in the owner's three runs."""


class _Issue(BaseModel):
    title: str = ""
    body: str = ""


class _Run(BaseModel):
    passed_tests: tuple[str, ...] = ()
    failed_tests: tuple[str, ...] = ()


class MultiRow(FamilyRow):
    hidden_fields: ClassVar[frozenset[str]] = FamilyRow.hidden_fields | {
        *("fix_patch", "title", "body", "number", "hints", "fixed_tests"),
        *("p2p_tests", "f2p_tests", "s2p_tests", "n2p_tests"),
        *("run_result", "test_patch_result", "fix_patch_result"),
    }

    org: str
    repo: str
    number: int
    resolved_issues: tuple[_Issue, ...] = ()
    fix_patch: str = ""
    test_patch: TestPatch
    p2p_tests: _Tests = {}  # noqa: RUF012 (pydantic copies it)
    f2p_tests: _Tests = {}  # noqa: RUF012
    s2p_tests: _Tests = {}  # noqa: RUF012
    n2p_tests: _Tests = {}  # noqa: RUF012
    run_result: _Run = _Run()
    test_patch_result: _Run = _Run()
    log_parser: str | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.f2p_tests or self.s2p_tests or self.n2p_tests):
            raise ValueError("f2p_tests, s2p_tests and n2p_tests are all empty, so doing nothing would pass")
        if not self.problem_statement:
            issues = (f"{issue.title}\n\n{issue.body}".strip() for issue in self.resolved_issues)
            self.__dict__["problem_statement"] = "\n\n".join(issues)  # the row is frozen
        return self


class MultiSWEBench(Family):
    Row = MultiRow
    row: MultiRow

    @property
    def _reference_patch(self) -> str:
        return self.row.patch or self.row.fix_patch

    def make_plan(self) -> Plan:
        row = self.row
        fixed = [*row.f2p_tests, *row.s2p_tests, *row.n2p_tests]
        # A test passed before the fix if it did so with the test patch, or without it and did not then fail.
        passed = set(row.run_result.passed_tests).difference(row.test_patch_result.failed_tests)
        others = sorted(passed.union(row.test_patch_result.passed_tests).difference(fixed, row.p2p_tests))
        return Plan(
            image=row.own_image or f"mswebench/{row.org}_m_{row.repo}:pr-{row.number}".lower(),
            cwd=f"/home/{row.repo}",
            hidden=["/home/fix.patch", "/home/test.patch"],
            test_paths=touched_paths(row.test_patch),
            patch_file="/home/fix.patch",
            script=make_script("bash /home/fix-run.sh"),
            parser=_parser(row),
            tests={F2P: fixed, P2P: list(row.p2p_tests), _PASSED_BEFORE: others},
            rule=_RULE,
        )


def _parser(row: MultiRow) -> parsers.Parser:
    if not row.log_parser:
        return _owners_parser(row)
    if row.log_parser not in runners.BY_RUNNER:
        raise InputError(f"unknown log_parser {row.log_parser!r}; choose from {', '.join(runners.BY_RUNNER)}")
    return runners.BY_RUNNER[row.log_parser]


def _owners_parser(row: MultiRow) -> parsers.Parser:
    # Compiling the package warns of some 200 escape sequences in its strings.
    quietly = warnings.catch_warnings(action="ignore")
    with extras.required("multi-swe-bench", "Multi-SWE-bench's parser of the project"), quietly:
        from multi_swe_bench.harness.image import Config
        from multi_swe_bench.harness.instance import Instance
        from multi_swe_bench.harness.pull_request import Base, PullRequest
    request = PullRequest(
        **row.model_dump(include={"org", "repo", "number", "fix_patch", "test_patch"}),
        **{name: str(row.get(name, "")) for name in ("state", "title", "body", "tag", "number_interval")},
        base=Base("", "", ""),
        resolved_issues=[],
    )
    try:
        project = Instance.create(request, Config(need_clone=False, global_env=None, clear_env=False))
    except ValueError:
        raise InputError(
            f"multi-swe-bench has no parser for {row.org}/{row.repo}; give the row a log_parser"
        ) from None

    def parse(log: str) -> Iterator[parsers.Result]:
        found = project.parse_log(log)
        yield from ((test, parsers.PASSED) for test in found.passed_tests)
        yield from ((test, parsers.SKIPPED) for test in found.skipped_tests)
        yield from ((test, parsers.FAILED) for test in found.failed_tests)

    return parsers.guarded(f"the parser of {row.org}/{row.repo}", parse)
