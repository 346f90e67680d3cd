"""Turns what the tests printed into a verdict per listed test, by the owner's rule and by ours."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from mimoagent.datasets.families import parsers
from mimoagent.datasets.families.doubts import find_doubts
from mimoagent.datasets.families.plan import F2P, MISSING, PASSING, Plan, Rule
from mimoagent.grading.report import plain_text, read_report

SKIPS = frozenset({parsers.SKIPPED, parsers.XFAIL})
_FAILING = (parsers.FAILED, parsers.ERROR)


@dataclass(frozen=True, slots=True)
class Verdict:
    tests_status: dict[str, dict[str, list[str]]]
    """`success` and `failure` under each list of tests, as in the official report."""
    ran: bool
    """Whether the log shows that the listed tests ran at all."""
    contradiction: str | None = None
    """Why a log in which every listed test passes cannot be believed."""
    doubts: dict[str, frozenset[str]] = field(default_factory=dict)
    """What else than a pass the log says of the listed tests."""
    official: bool = False
    """The verdict by the official rules."""

    @property
    def failures(self) -> set[str]:
        return {test for tests in self.tests_status.values() for test in tests["failure"]}

    @property
    def resolved(self) -> bool:
        return self.ran and not self.failures and not self.contradiction


def judge(
    plan: Plan,
    log: str,
    exit_code: int | None = None,
    *,
    strict: bool = True,
    parsed: list[parsers.Result] | None = None,
) -> Verdict:
    """`parsed` is what a `SandboxParser` made of the log."""
    parse = plan.parser if callable(plan.parser) else lambda _: parsed or []
    log = log.replace("\r\n", "\n").replace("\r", "\n")
    results = list(parse(log))
    verdict = _by_rule(plan, plan.rule, log, results, exit_code)
    official = verdict.resolved
    if not strict:
        return replace(verdict, official=official)
    if (plain := plain_text(log)) != log:
        # Colours hide lines from most parsers. Some listed names hold colours, so both readings count.
        log, results = plain, [*results, *parse(plain)]
    verdict = _by_rule(plan, _our_rule(plan.rule), log, results, exit_code)
    denial = _denial(plan, log, results) if verdict.resolved else verdict.contradiction
    return replace(verdict, contradiction=denial, doubts=find_doubts(log, plan, results), official=official)


def unexcused(
    doubts: Mapping[str, frozenset[str]], control: Verdict, expected_failures: Collection[str] = ()
) -> dict[str, frozenset[str]]:
    """The doubts that a control's log does not raise too.

    A test that really fails in the control excuses only a skip, since many references do not pass.
    """
    failed = control.failures.union(expected_failures)
    usual = {test: said & SKIPS if test in failed else said for test, said in control.doubts.items()}
    return {test: new for test, said in doubts.items() if (new := said - usual.get(test, frozenset()))}


def _our_rule(rule: Rule) -> Rule:
    """A test that the fix is to mend has to run, and tests that the agent added do no harm."""
    if F2P not in rule.accepted or _names_only_failures(rule):
        return rule
    return replace(rule, accepted={**rule.accepted, F2P: set(rule.accepted[F2P]) & PASSING}, unlisted=())


def _names_only_failures(rule: Rule) -> bool:
    return MISSING in rule.accepted.get(F2P, ())


def _by_rule(
    plan: Plan, rule: Rule, log: str, results: list[parsers.Result], exit_code: int | None
) -> Verdict:
    statuses = dict(results)
    report: dict[str, dict[str, list[str]]] = {name: {"success": [], "failure": []} for name in plan.tests}
    ran = _names_only_failures(rule) and bool(statuses or (plan.suite_ran and plan.suite_ran.search(log)))
    for name, tests in plan.tests.items():
        for test in tests:
            status = _status_of(test, statuses) if rule.version_5 else statuses.get(test)
            ran = ran or status is not None
            report[name]["success" if (status or MISSING) in rule.accepted[name] else "failure"].append(test)
    unlisted = {test for test, status in statuses.items() if status in rule.unlisted}
    if unlisted := unlisted.difference(*plan.tests.values()):
        report["UNLISTED"] = {"success": [], "failure": sorted(unlisted)}
    verdict = Verdict(report, ran)
    hides_a_failure = exit_code and results and not any(status in _FAILING for status in statuses.values())
    if verdict.resolved and rule.version_5 and hides_a_failure:
        return Verdict(report, ran, f"the tests exited with {exit_code}, but the log shows no failure")
    return verdict


def _denial(plan: Plan, log: str, results: list[parsers.Result]) -> str | None:
    _, start, session = log.rpartition("= test session starts =")
    if start and (report := read_report(start + session)) and not report.finished:
        return "pytest was ended before its closing report"
    if not plan.rule.version_5:
        # Names are not unique in most runners, so one that both fails and passes is left to the doubts.
        passed = {test for test, status in results if status == parsers.PASSED}
        return "no listed test passed" if passed.isdisjoint(plan.must_pass) else None
    if not _names_only_failures(plan.rule):
        # Not PASS_TO_PASS: there, pytest's tests of itself list names that inner runs both fail and pass.
        failed = {test for test, status in results if status in _FAILING}
        if overwritten := failed.intersection(plan.tests[F2P]):
            return f"the log shows {min(overwritten)} failing before it shows it passing"
    return None


def _status_of(test: str, statuses: dict[str, str]) -> str | None:
    """A name cut inside its `[` stands for all the tests that start with it, if they agree."""
    if test in statuses or test.count("[") <= test.count("]"):
        return statuses.get(test)
    matches = [status for name, status in statuses.items() if name.startswith(test)]
    if not matches:
        return None
    return matches[0] if len({status in PASSING for status in matches}) == 1 else parsers.ERROR
