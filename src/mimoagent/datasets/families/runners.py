"""Parsers for the usual output of widely used test runners, one pattern each."""

import re
from collections.abc import Iterator, Mapping

from mimoagent.datasets.families import parsers
from mimoagent.datasets.families.parsers import ERROR, FAILED, PASSED, SKIPPED, Parser, Result


def _lines(pattern: str, statuses: Mapping[str, str], suffix: str = "(?!)") -> Parser:
    """`pattern` has the groups `test` and `mark`, and `statuses` goes by the mark. Names lose `suffix`."""

    def parse(log: str) -> Iterator[Result]:
        for line in log.split("\n"):
            if (match := re.fullmatch(pattern, line.strip())) and (status := statuses.get(match["mark"])):
                yield re.sub(f"(?:{suffix})$", "", match["test"]).strip(), status

    return parse


_WORDS = {"PASS": PASSED, "ok": PASSED, "FAIL": FAILED, "SKIP": SKIPPED, "ignored": SKIPPED}
_WORDS |= {"skipped": SKIPPED, **{status: status for status in (PASSED, FAILED, SKIPPED, ERROR)}}
_MARKS = {
    **dict.fromkeys("\u2713\u2714\u221a", PASSED),
    **dict.fromkeys("\u2715\u2716\u2718\u00d7)", FAILED),
    **dict.fromkeys("\u25cb\u2193-", SKIPPED),
}
_TIME = r"[\d.]{1,12} ?m?s"

go = _lines(r"--- (?P<mark>\w+): (?P<test>\S+) \(\S+\)", _WORDS)
cargo = _lines(r"test (?P<test>\S+) \.\.\. (?P<mark>\w+)(, .*)?", _WORDS)
gradle = _lines(r"(?P<test>[^>].*) (?P<mark>PASSED|FAILED|SKIPPED)", _WORDS)
jest = _lines(r"(?P<mark>[^-)]) (?:(?<=\u25cb )skipped )?(?P<test>.+)", _MARKS, rf" \({_TIME}\)")
vitest = _lines(r"(?P<mark>[^-)]) (?P<test>.+)", _MARKS, rf" {_TIME}| \[skipped\]")
_mocha = _lines(r"(?:\d+(?=\)))?(?P<mark>\S) (?P<test>.+)", _MARKS, rf" \({_TIME}\)")
# What a test prints may stand between its name and its result, and end in dots too.
_unittest = _lines(r"(?>(?P<test>.+?) \.\.\. )(?:.*?\.\.\. )??(?P<mark>ok|FAIL|ERROR|skipped)( .*)?", _WORDS)


def mocha(log: str) -> Iterator[Result]:
    """The details of failures follow the counts, and look like results."""
    yield from _mocha(re.sub(r"(?ms)^  \d+ failing$.*?(?=^\S|\Z)", "", log))


def unittest(log: str) -> Iterator[Result]:
    yield from _unittest(log)
    yield from ((test, FAILED) for test in re.findall(r"(?m)^(?:FAIL|ERROR): (\S+ \S+)", log))


_SUREFIRE = re.compile(
    r"Running (?P<started>[\w.$]+)$|Tests run: (\d{1,9}), Failures: (\d{1,9}), Errors: (\d{1,9}), "
    r"Skipped: (\d{1,9}), Time elapsed(?:.{0,80} in (?P<ended>[\w.$]+)$)?",
    re.MULTILINE,
)


def maven(log: str) -> Iterator[Result]:
    """Surefire reports whole classes. Its older versions name one only when it starts."""
    running = ""
    for match in _SUREFIRE.finditer(log):
        if match["started"]:
            running = match["started"]
            continue
        run, failures, errors, skipped = map(int, match.groups()[1:5])
        yield (
            match["ended"] or running,
            FAILED if failures or errors else PASSED if run > skipped else SKIPPED,
        )


BY_RUNNER: dict[str, Parser] = {
    "pytest": parsers.pytest,
    "unittest": unittest,
    "go": go,
    "cargo": cargo,
    "jest": jest,
    "vitest": vitest,
    "mocha": mocha,
    "maven": maven,
    "gradle": gradle,
}
"""What a row's `log_parser` may name where its family has no parser for it."""
