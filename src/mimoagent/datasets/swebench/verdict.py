"""Turns what the tests printed into a verdict per listed test, by the rules of swebench 5."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from mimoagent.config import extras
from mimoagent.datasets.swebench import parsers
from mimoagent.datasets.swebench.doubts import find_doubts
from mimoagent.datasets.swebench.projects import find_recipe
from mimoagent.datasets.swebench.row import SWEBenchRow
from mimoagent.errors import InconclusiveError, InputError
from mimoagent.grading.report import plain_text, read_report
from mimoagent.registry import nearest

_PASSING = (parsers.PASSED, parsers.XFAIL)
_FAILING = (parsers.FAILED, parsers.ERROR)


@dataclass(frozen=True, slots=True)
class Verdict:
    tests_status: dict[str, dict[str, list[str]]]
    """`success` and `failure` under FAIL_TO_PASS and PASS_TO_PASS, as in the official report."""
    ran: bool
    """Whether the log shows that the listed tests ran at all."""
    contradiction: str | None = None
    """Why a log in which every listed test passes cannot be believed."""
    doubts: dict[str, frozenset[str]] = field(default_factory=dict)
    """What else than a pass the log says of the listed tests."""
    official: bool = False
    """The verdict by the official rules."""

    @property
    def resolved(self) -> bool:
        failures = any(tests["failure"] for tests in self.tests_status.values())
        return self.ran and not failures and not self.contradiction


class LogJudge:
    """Judges the logs of one row. Raises `InputError` if its parser is not to be had."""

    def __init__(self, row: SWEBenchRow, *, strict: bool = True) -> None:
        self._row = row
        self._strict = strict
        self._suite_ran: re.Pattern[str] | None = None
        if not row.log_parser:
            self._parse = find_recipe(row.repo, row.version).parser
        elif row.log_parser in parsers.BY_NAME:
            self._parse = parsers.BY_NAME[row.log_parser]
        else:
            self._parse, self._suite_ran = _from_extra(row, row.log_parser)

    def judge(self, log: str, exit_code: int | None = None) -> Verdict:
        log = log.replace("\r\n", "\n").replace("\r", "\n")
        results = list(self._parse(log))
        verdict = self._by_official_rules(log, results, exit_code)
        official = verdict.resolved
        if self._strict and (plain := plain_text(log)) != log:
            # Colours hide lines from most parsers. Some listed names hold colours, so both readings count.
            log, results = plain, [*results, *self._parse(plain)]
            verdict = self._by_official_rules(log, results, exit_code)
        if not self._strict:
            return replace(verdict, official=official)
        listed = [*self._row.FAIL_TO_PASS, *self._row.PASS_TO_PASS]
        doubts = find_doubts(log, self._parse, results, listed)
        denial = self._denial(log, results) if verdict.resolved else verdict.contradiction
        return replace(verdict, contradiction=denial, doubts=doubts, official=official)

    def _by_official_rules(self, log: str, results: list[parsers.Result], exit_code: int | None) -> Verdict:
        statuses = dict(results)
        lists = {"FAIL_TO_PASS": self._row.FAIL_TO_PASS, "PASS_TO_PASS": self._row.PASS_TO_PASS}
        report: dict[str, dict[str, list[str]]] = {name: {"success": [], "failure": []} for name in lists}
        ran = self._row.eval_type == "fail_only" and self._shows_a_run(log, statuses)
        for name, tests in lists.items():
            for test in tests:
                status = _status_of(test, statuses)
                ran = ran or status is not None
                report[name]["success" if self._counts_as_success(name, status) else "failure"].append(test)
        verdict = Verdict(report, ran)
        return Verdict(report, ran, self._contradiction(results, exit_code)) if verdict.resolved else verdict

    def _shows_a_run(self, log: str, statuses: dict[str, str]) -> bool:
        return bool(statuses or (self._suite_ran and self._suite_ran.search(log)))

    def _counts_as_success(self, list_name: str, status: str | None) -> bool:
        if self._row.eval_type == "fail_only":
            return status != parsers.FAILED
        return status in _PASSING or (status == parsers.SKIPPED and list_name == "PASS_TO_PASS")

    def _contradiction(self, results: list[parsers.Result], exit_code: int | None) -> str | None:
        if exit_code and results and not any(status in _FAILING for status in dict(results).values()):
            return f"the tests exited with {exit_code}, but the log shows no failure"
        return None

    def _denial(self, log: str, results: list[parsers.Result]) -> str | None:
        _, start, session = log.rpartition("= test session starts =")
        if start and (report := read_report(start + session)) and not report.finished:
            return "pytest was ended before its closing report"
        if self._row.eval_type != "fail_only":
            # Not PASS_TO_PASS: there, pytest's tests of itself list names that inner runs both fail and pass.
            failed = {test for test, status in results if status in _FAILING}
            if overwritten := failed.intersection(self._row.FAIL_TO_PASS):
                return f"the log shows {min(overwritten)} failing before it shows it passing"
        return None


def _status_of(test: str, statuses: dict[str, str]) -> str | None:
    """A name cut inside its `[` stands for all the tests that start with it, if they agree."""
    if test in statuses or test.count("[") <= test.count("]"):
        return statuses.get(test)
    matches = [status for name, status in statuses.items() if name.startswith(test)]
    if not matches:
        return None
    return matches[0] if len({status in _PASSING for status in matches}) == 1 else parsers.ERROR


def _from_extra(row: SWEBenchRow, name: str) -> tuple[parsers.Parser, re.Pattern[str]]:
    """An official parser, and the official sign that a suite ran, for parsers that report only failures."""
    with extras.required("swebench", f"{row.instance_id}: log_parser {name!r}"):
        from swebench.harness.grading import SUITE_RAN
        from swebench.harness.log_parsers import PARSER_REGISTRY
        from swebench.types import TestSpec
    if name not in PARSER_REGISTRY:
        guess = nearest(name, PARSER_REGISTRY)
        hint = f" (did you mean {guess!r}?)" if guess else ""
        raise InputError(f"{row.instance_id}: unknown log_parser {name!r}{hint}")
    fields: dict[str, Any] = row.model_dump(
        include={"instance_id", "repo", "version", "FAIL_TO_PASS", "PASS_TO_PASS"}
    )
    spec = TestSpec(**fields, image=row.image, eval_script_list=[])

    def parse(log: str) -> Iterable[parsers.Result]:
        try:
            return dict(PARSER_REGISTRY[name](log, spec)).items()
        except Exception as error:  # the agent's code writes into the log
            raise InconclusiveError(
                f"{name} cannot read the log: {error!r}", cause="log_unreadable"
            ) from error

    return parse, SUITE_RAN
