"""Grading by a command's exit status."""

import time

from mimoagent.datasets.base import Grade
from mimoagent.environments.base import Environment
from mimoagent.errors import InconclusiveError


async def grade_by_command(environment: Environment, command: str, timeout: float) -> Grade:
    """1 if `command` exits with 0, else 0. Raises `InconclusiveError` if it never gives a status."""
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
    return Grade(float(result.ok), result.output, extra)
