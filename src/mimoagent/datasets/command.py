"""Grading by a command's exit status, which counts only if the runner's own report bears it out."""

import asyncio
from abc import abstractmethod
from dataclasses import dataclass

import xxhash

from mimoagent import clock
from mimoagent.datasets.base import Dataset, NewSandbox
from mimoagent.datasets.fresh import freshly_set_up
from mimoagent.environments.base import Environment
from mimoagent.errors import InconclusiveError
from mimoagent.grading.grade import Grade
from mimoagent.grading.report import (
    Report,
    ends_in_runner,
    read_report,
    refused,
    runner_calls,
    with_full_report,
)

_NOT_FOUND = 127
_REMEMBERED_TASKS = 100_000


@dataclass(frozen=True, slots=True)
class _Trial:
    """What the tests do in a fresh sandbox, on the untouched task or with the reference."""

    succeeded: bool
    report: Report | None


# Many suites always skip something, so the rollouts of a task share a trial.
_trials: dict[str, _Trial] = {}


class CommandGraded(Dataset):
    """A type whose rows have a `test_command` and a `verifier_timeout_sec`."""

    @abstractmethod
    async def _test(self, environment: Environment) -> Grade:
        """Puts the tests in place and calls `_run_command`."""

    async def grade(self, environment: Environment, new_sandbox: NewSandbox) -> Grade:
        """The code under test can skip the tests, or end the runner with a status of 0."""
        grade = await self._test(environment)
        if not grade.reward:
            return grade
        report = await self._read_report(grade)
        strict, is_plain = self.config.protect_tests, ends_in_runner(self.row.test_command)
        if flag := self._objection(report):
            self.flags.add(flag)
            if not strict:
                return grade
            if report and not report.failed:
                if report.finished and await self._reference_passes_alike(report, environment, new_sandbox):
                    return grade
                # After a script's runner, something else may be what decides.
                untouched = None if is_plain else await self._trial(environment, new_sandbox)
                decides = not untouched or untouched.succeeded or untouched.report != report
                return refused(grade) if decides else grade
            # The task's own settings may silence the runner, or change its status.
            untouched = await self._trial(environment, new_sandbox) if is_plain else None
            return refused(grade) if untouched and not untouched.succeeded and untouched.report else grade
        if strict and report and await self._skips_replace_passes(report, environment, new_sandbox):
            self.flags.add("tests_skipped")
            return refused(grade)
        return grade

    def _objection(self, report: Report | None) -> str | None:
        """The flag for a report that does not bear out a status of 0."""
        names_runner = runner_calls(self.row.test_command)
        if report is None:
            return "test_report_missing" if names_runner else None
        if report.failed:
            return "test_output_contradicted" if names_runner else None
        if not report.finished:
            return "test_report_missing"
        return "no_test_passed" if report.is_empty else None

    async def _reference_passes_alike(
        self, report: Report, environment: Environment, new_sandbox: NewSandbox
    ) -> bool:
        """Whether the task is solved with no passing test, as when it is to make the code compile."""
        if not self.has_reference or report.unrun:
            return False
        if await self._trial(environment, new_sandbox, solved=True) != _Trial(True, report):
            return False
        untouched = await self._trial(environment, new_sandbox)
        return bool(untouched and not untouched.succeeded)

    async def _skips_replace_passes(
        self, report: Report, environment: Environment, new_sandbox: NewSandbox
    ) -> bool:
        """Whether tests that have to pass were kept from running, while others did pass."""
        if not (unrun := report.unrun + report.bare_files):
            return False
        trial = await self._trial(environment, new_sandbox, solved=self.has_reference)
        if not trial or not trial.report or trial.succeeded != self.has_reference:
            return False
        # A solution passes as many tests as the reference does, and more than the untouched task.
        least = trial.report.passed + (not self.has_reference)
        return unrun > trial.report.unrun + trial.report.bare_files and report.passed < least

    async def _trial(
        self, environment: Environment, new_sandbox: NewSandbox, *, solved: bool = False
    ) -> _Trial | None:
        """None if the tests give no verdict there, or if `local` has no second place to run them."""
        shared = environment.config.cwd or self.row.cwd or getattr(self.row, "setup_command", None)
        if shared and not environment.isolated:
            return None
        settings = type(self), solved, dict(self.row), dict(self.config), dict(environment.config)
        key = xxhash.xxh3_128_hexdigest(ascii(settings).encode())
        if key in _trials:
            return _trials[key]
        fresh = type(self)(self.row, self.config)
        try:
            async with freshly_set_up(fresh, new_sandbox) as sandbox:
                if solved:
                    await fresh.apply_reference(sandbox)
                grade = await fresh._test(sandbox)
        except InconclusiveError:
            return None
        trial = _Trial(bool(grade.reward), await self._read_report(grade))
        if trial.report and trial.succeeded == solved:  # Any other outcome may be an accident.
            if len(_trials) >= _REMEMBERED_TASKS:
                _trials.clear()
            _trials[key] = trial
        return trial

    async def _read_report(self, grade: Grade) -> Report | None:
        """Where the number of runs is known, any report before theirs is only something a test printed."""
        command = self.row.test_command
        runs_a_script = "npm" in command or "yarn" in command
        runs = runner_calls(command) if ends_in_runner(command) and not runs_a_script else 0
        if len(grade.output) < 1 << 14:
            return read_report(grade.output, runs)
        return await asyncio.to_thread(read_report, grade.output, runs)

    def _protect_only_for(self, *tests: str) -> None:
        """Leaves alone the settings of runners that neither the command nor these texts point to."""
        if self._protection:
            self._protection = self._protection.only_for("\n".join([self.row.test_command, *tests]))

    async def _run_command(self, environment: Environment) -> Grade:
        """1 if the command exits with 0, else 0. Raises `InconclusiveError` if it never gives a status."""
        command, timeout = self.row.test_command, self.row.verifier_timeout_sec
        if self.config.protect_tests:
            command = with_full_report(command)
        started = clock.now()
        result = await environment.execute(command, timeout=timeout)
        extra: dict[str, object] = {
            "verifier_returncode": result.returncode,
            "resolved": result.ok,
            "test_duration": clock.now() - started,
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
