"""What a family declares of one task: where it runs, what to hide, how to test it, and what a pass is."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from mimoagent.datasets.families.parsers import ERROR, FAILED, PASSED, SKIPPED, STATUSES, XFAIL, Parser

F2P, P2P = "FAIL_TO_PASS", "PASS_TO_PASS"
MISSING = "MISSING"
"""The status of a listed test that the log does not name."""
PASSING = frozenset({PASSED, XFAIL})
NOT_FAILING = frozenset({*STATUSES, MISSING}) - {FAILED, ERROR}


@dataclass(frozen=True, slots=True)
class Rule:
    """The owner's rule for a pass."""

    accepted: Mapping[str, Collection[str]]
    """For each list of tests, the statuses that count as a success."""
    unlisted: Collection[str] = ()
    """The statuses that no test outside the lists may have."""
    version_5: bool = False
    """Whether cut names and the exit code count as in swebench 5."""


VERSION_4 = Rule({F2P: PASSING | {SKIPPED}, P2P: PASSING | {SKIPPED}})
ALL_PASSED = Rule({F2P: {PASSED}, P2P: {PASSED}})


@dataclass(frozen=True, slots=True)
class SandboxParser:
    """A parser whose code comes with the task, and so runs only in the verifier's sandbox."""

    files: Mapping[str, str]
    """Written into `$T` once the tests have ended."""
    arguments: str
    """For Python. The program writes `{"tests": [{"name": ..., "status": ...}]}` to `$T/out/tests.json`."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Paths are absolute, or relative to `cwd`."""

    image: str
    cwd: str = "/testbed"
    activation: Sequence[str] = ()
    """The commands that give the agent's shell the environment in which the tests run."""

    reset: str = ""
    """Shell text that brings the image's tree to the task's start."""
    bug: str = ""
    """A patch that makes the task out of an image that holds its solution."""
    hidden: Sequence[str] = ()
    """What the image holds and only the tests may see."""
    fetch: str = ""
    """Shell text that takes the paths `fetched` from the verifier's history, before that is stripped."""
    fetched: Sequence[str] = ()

    test_paths: Sequence[str] = ()
    """The agent's changes to these are dropped."""
    doctest_modules: Sequence[str] = ()
    """Modules that hold both code to mend and listed doctests. Only changes to the doctests are dropped."""
    runner_files: Collection[str] = ()
    """Files of a project's own test runner, which steer it as a conftest.py steers pytest."""
    patch_file: str = ""
    """Where the script wants the agent's patch, if it applies that itself."""
    script: str
    """Bash, with the official markers around the tests."""

    parser: Parser | SandboxParser
    tests: Mapping[str, Sequence[str]]
    rule: Rule
    suite_ran: re.Pattern[str] | None = None
    """For a rule that needs no listed test in the log: a sign, besides any result, that the suite ran."""

    @property
    def must_pass(self) -> list[str]:
        return [test for name in (F2P, P2P, PASSED) for test in self.tests.get(name, ())]
