"""Reads the closing report of pytest and unittest, to check an exit status against it."""

import re
from typing import Literal

Report = Literal["passed", "failed"]

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_REPORT = re.compile(
    r"^=* ?(?P<counts>\d+ (x?passed|x?failed|skipped|deselected|error|warning)[\w ,]{0,300}?) in [\d.]+ ?s"
    r"|^Ran \d+ tests? in [\d.]+s\r?\n\r?\n(?P<word>OK|FAILED)"
    r"|\[100%\]\r?$",  # all that `pytest -qq` leaves
    re.MULTILINE,
)
_FAILURES = re.compile(r"(^|, )\d+ (failed|errors?)\b")
_NAMES_RUNNER = re.compile(r"\b(pytest|py\.test|unittest)\b(?!/)")  # a directory of that name is none
_CALLS_RUNNER = re.compile(
    r"\s*(\w+=\S* +)*(timeout +\d+\w? +|(uv|poetry) +run +)?(\S*/)?"
    r"((python[\d.]*( +-[A-Za-z]+)*|coverage +run) +-m +(pytest|unittest)|pytest|py\.test)( [^|&<>()`]*)?"
)


def read_report(output: str) -> Report | None:
    """What the last report says. None if no runner got as far as to give one."""
    reports = list(_REPORT.finditer(_COLOUR.sub("", output)))
    if not reports:
        return None
    failed = reports[-1]["word"] == "FAILED" or _FAILURES.search(reports[-1]["counts"] or "")
    return "failed" if failed else "passed"


def names_runner(command: str) -> bool:
    return bool(_NAMES_RUNNER.search(command))


def ends_in_runner(command: str) -> bool:
    """Whether a status of 0 and the end of the output are sure to be the runner's own.

    A script, a pipe or a redirection may well show a failure's report and hide a success's.
    """
    command = command.replace("\\\n", " ").replace("2>&1", "").strip()
    if "||" in command or re.search(r"\b(exit|exec|trap)\b", command):
        return False
    return bool(_CALLS_RUNNER.fullmatch(re.split(r"&&|[;\n]", command)[-1]))
