"""Grading by a command's exit status."""

import time
from abc import abstractmethod

from mimoagent.datasets.base import Dataset, NewSandbox
from mimoagent.environments.base import Environment
from mimoagent.errors import InconclusiveError
from mimoagent.grading.grade import Grade
from mimoagent.grading.report import ends_in_runner, names_runner, read_report
from mimoagent.grading.verifier import separate_verifier

_NOT_FOUND = 127


class CommandGraded(Dataset):
    """A type whose rows have a `test_command` and a `verifier_timeout_sec`."""

    @abstractmethod
    async def _test(self, environment: Environment) -> Grade:
        """Puts the tests in place and calls `_run_command`."""

    async def grade(self, environment: Environment, new_sandbox: NewSandbox) -> Grade:
        """The code under test can end the runner with a status of 0, so a pass needs the report too."""
        grade, command = await self._test(environment), self.row.test_command
        if not (grade.reward and names_runner(command)) or (report := read_report(grade.output)) == "passed":
            return grade
        self.flags.add("test_output_contradicted" if report else "test_report_missing")
        can_tell = self.config.protect_tests and environment.isolated and ends_in_runner(command)
        if can_tell and await self._untouched_task_fails_with_a_report(new_sandbox):
            return Grade(0.0, grade.output, {**grade.extra, "resolved": False})
        return grade

    async def _untouched_task_fails_with_a_report(self, new_sandbox: NewSandbox) -> bool:
        """If not, it may be the task's own settings that silence the runner or change its status."""
        untouched = type(self)(self.row, self.config)
        try:
            async with separate_verifier(new_sandbox(untouched.sandbox())) as sandbox:
                await untouched.setup(sandbox)
                grade = await untouched._test(sandbox)
        except InconclusiveError:
            return False
        return not grade.reward and read_report(grade.output) is not None

    async def _run_command(self, environment: Environment) -> Grade:
        """1 if the command exits with 0, else 0. Raises `InconclusiveError` if it never gives a status."""
        command, timeout = self.row.test_command, self.row.verifier_timeout_sec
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
            self.flags.add("test_command_not_found")
        return Grade(float(result.ok), result.output, extra)
