"""Grading by a command's exit status."""

import re
import time

from mimoagent.datasets.base import Grade
from mimoagent.environments.base import Environment
from mimoagent.errors import InconclusiveError

_NOT_FOUND = 127
_PYTHON_RUNNER = re.compile(r"\b(pytest|py\.test|unittest)\b")
_REPORT = re.compile(r"\d passed|^(\x1b\[\d+m)*OK", re.MULTILINE)


async def grade_by_command(environment: Environment, command: str, timeout: float, flags: set[str]) -> Grade:
    """1 if `command` exits with 0, else 0. Raises `InconclusiveError` if it never gives a status.

    Adds to `flags` what casts doubt on the grade.
    """
    started = time.monotonic()
    result = await environment.execute(command, timeout=timeout)
    extra: dict[str, object] = {
        "verifier_returncode": result.returncode,
        "resolved": result.ok,
        "test_duration": time.monotonic() - started,
        "test_command": command,
    }
    if result.reason == "timeout":
        message = f"the tests did not finish in {timeout:g} s"
        raise InconclusiveError(message, cause="verifier_timeout", output=result.output, extra=extra)
    if result.returncode is None:
        message = "the tests ended without an exit status"
        raise InconclusiveError(message, cause="verifier_crashed", output=result.output, extra=extra)
    if result.returncode == _NOT_FOUND:
        flags.add("test_command_not_found")
    if result.ok and _PYTHON_RUNNER.search(command) and not _REPORT.search(result.output):
        flags.add("test_report_missing")
    return Grade(float(result.ok), result.output, extra)
