"""Set-up and grading of any family's task. Only the agent's patch is graded, in a fresh sandbox."""

import asyncio
import re
from abc import abstractmethod
from typing import Any

from mimoagent.datasets.base import Dataset, NewSandbox
from mimoagent.datasets.config import GradingConfig, LeakPrevention
from mimoagent.datasets.families import steps
from mimoagent.datasets.families.doctests import apply_keeping_doctests
from mimoagent.datasets.families.parsers import Result
from mimoagent.datasets.families.plan import F2P, Plan, SandboxParser
from mimoagent.datasets.families.script import EvalScript, activate
from mimoagent.datasets.families.verdict import SKIPS, Verdict, judge, unexcused
from mimoagent.datasets.fresh import freshly_set_up
from mimoagent.environments.base import Environment
from mimoagent.environments.spec import CommandResult, SandboxSpec
from mimoagent.errors import InconclusiveError, InfraError, RewardError
from mimoagent.grading.grade import Grade
from mimoagent.grading.report import refused
from mimoagent.worktree.patches import touched_paths
from mimoagent.worktree.repository import Repository

_MAX_LOG = 256 << 20
_MAX_KEPT_OUTPUT = 1 << 20
_SCRIPT_PATH = "/tmp/mimoagent-eval.sh"
_IMPORT_FAILURE = re.compile(r"ImportError|ModuleNotFoundError|Traceback \(most recent call last\)")
_MAY_SKIP = re.compile(r"^\+.*(skip|xfail|expectedFailure|outcomes)", re.IGNORECASE | re.MULTILINE)


class Family(Dataset):
    """A family is its `Row` and its `make_plan`."""

    needs_isolation = True
    protects_tests = False  # nothing but the patch leaves the agent's sandbox
    _untouched_by_set_up = Dataset._untouched_by_set_up | {"plan", "_task"}

    def __init__(self, row: Any, config: GradingConfig) -> None:
        super().__init__(row, config)
        self.plan = self.make_plan()
        self._patch: str | None = None

    @abstractmethod
    def make_plan(self) -> Plan:
        """Raises `InputError` if something that the task needs, such as its parser, is not to be had."""

    @property
    def default_leak_prevention(self) -> LeakPrevention:
        return "strip"

    def sandbox(self) -> SandboxSpec:
        return SandboxSpec(image=self.plan.image, cwd=self.row.cwd or self.plan.cwd)

    async def prepare(self, environment: Environment) -> None:
        await steps.make_task(environment, self.plan)
        await activate(environment, self.plan.activation)

    async def setup(self, environment: Environment) -> None:
        await super().setup(environment)
        if not self.repository:
            raise InfraError(f"the image has no git repository at {environment.cwd}", cause="setup_failed")
        self.repository.finds_left_out = False

    async def take_patch(self, environment: Environment) -> str:
        self._patch = await super().take_patch(environment)
        return self._patch

    async def grade(self, environment: Environment, new_sandbox: NewSandbox) -> Grade:
        patch = await self.take_patch(environment) if self._patch is None else self._patch
        verifier = _Verifier(self, self.flags)
        try:
            grade = await verifier.grade_patch(patch, new_sandbox)
        except InconclusiveError as error:
            if patch:
                raise
            await self._check_soundness(error, new_sandbox)
            return Grade(0.0, error.output, error.extra)
        if grade.reward and (unearned := await self._unearned(verifier.verdict, patch, new_sandbox)):
            is_skip = all(statuses <= SKIPS for statuses in unearned.values())
            self.flags.add("tests_skipped" if is_skip else "test_output_contradicted")
            doubts = {test: sorted(statuses) for test, statuses in unearned.items()}
            grade = refused(Grade(grade.reward, grade.output, {**grade.extra, "unearned": doubts}))
        if bool(grade.reward) != verifier.verdict.official:
            self.flags.add("official_verdict_differs")
            grade.extra["official_reward"] = float(verifier.verdict.official)
        return grade

    async def _unearned(
        self, verdict: Verdict, patch: str, new_sandbox: NewSandbox
    ) -> dict[str, frozenset[str]]:
        """The doubts about a pass that the reference, or without one the untouched task, does not raise."""
        reference, fail_to_pass = self._reference_patch, set(self.plan.tests.get(F2P, ()))
        doubts = verdict.doubts
        if not _MAY_SKIP.search(patch):
            # Many tasks list tests that are always skipped. A run of the reference for each would double
            # the cost of grading, so such skips count only if the patch may have caused them.
            must_pass = fail_to_pass if reference else set()
            doubts = {test: said for test, said in doubts.items() if test in must_pass or said - SKIPS}
        if not doubts:
            return {}
        control = _Verifier(self, set())
        try:
            await control.grade_patch(reference, new_sandbox)
        except InconclusiveError as error:
            if reference:
                raise RewardError(f"with the reference patch, {error}", cause=error.cause) from error
            return {test: said for test, said in doubts.items() if test in fail_to_pass}
        return unexcused(doubts, control.verdict, expected_failures=() if reference else fail_to_pass)

    async def _check_soundness(self, untouched: InconclusiveError, new_sandbox: NewSandbox) -> None:
        """Untouched, a sound task's tests may hang or fail at import, just as a broken image's do."""
        if not self._reference_patch:
            if not _IMPORT_FAILURE.search(untouched.output):
                raise untouched
            return
        try:
            await _Verifier(self, set()).grade_patch(self._reference_patch, new_sandbox)
        except InconclusiveError as error:
            message = f"even with the reference patch, {error}"
            raise InconclusiveError(message, cause=error.cause, output=error.output) from error


class _Verifier(Family):
    """The same task in a fresh sandbox, where one patch is tested."""

    protects_tests = True
    repository: Repository
    verdict: Verdict
    """Known once a patch has been graded."""

    def __init__(self, task: Family, flags: set[str]) -> None:
        self._task = task
        super().__init__(task.row, task.config)
        self.flags = flags
        self._kept = steps.KeptTests(self.plan)

    def make_plan(self) -> Plan:
        return self._task.plan

    @property
    def _reference_patch(self) -> str:
        return self._task._reference_patch

    async def prepare(self, environment: Environment) -> None:
        """Gives the baseline that the agent had. The script activates the environment itself."""
        await self._kept.set_aside(environment)
        await steps.make_task(environment, self.plan)

    async def grade_patch(self, patch: str, new_sandbox: NewSandbox) -> Grade:
        script, parsed = EvalScript(self.plan.script), None
        async with freshly_set_up(self, new_sandbox) as sandbox:
            try:
                await sandbox.write_file(_SCRIPT_PATH, script.text.encode(errors="replace"))
            except OSError as error:
                raise InfraError(f"cannot write the eval script: {error}", cause="setup_failed") from error
            modules = self.plan.doctest_modules if self.config.protect_tests else ()
            await apply_keeping_doctests(self.repository, patch, self._reference_patch, modules)
            await self._reset_tests(sandbox, touched_paths(patch))
            await self._kept.put_back(sandbox)
            if self.plan.patch_file:
                await steps.hand_over_patch(self.repository, self.plan.patch_file)
            timeout = self.row.verifier_timeout_sec
            result = await sandbox.execute(f"bash {_SCRIPT_PATH}", timeout=timeout, max_output=_MAX_LOG)
            if isinstance(self.plan.parser, SandboxParser) and result.reason == "ok" and not result.omitted:
                log, exit_code = script.split(result.output)
                parsed = None if exit_code is None else await steps.parse(sandbox, self.plan.parser, log)
        return await asyncio.to_thread(self._read, script, result, parsed)

    async def _reset_tests(self, sandbox: Environment, changed: list[str]) -> None:
        tests = list(self.plan.test_paths)
        await self.protect_tests(sandbox, [*tests, *self.plan.fetched])
        runners = set(self.plan.runner_files).intersection(changed)
        runners.difference_update(tests, touched_paths(self._reference_patch))
        if runners and self.config.protect_tests:
            self.flags.add("test_runner_changed")
            tests += runners
        await self.repository.restore(tests)

    def _read(self, script: EvalScript, result: CommandResult, parsed: list[Result] | None) -> Grade:
        output = result.output
        log, exit_code = script.split(output)
        strict = self.config.protect_tests
        self.verdict = verdict = judge(self.plan, log, exit_code, strict=strict, parsed=parsed)
        output = _shorten(output)
        extra = {
            "resolved": verdict.resolved,
            "tests_status": verdict.tests_status,
            "test_exit_code": exit_code,
        }
        if problem := self._why_no_verdict(result, exit_code, ran=verdict.ran):
            cause, message = problem
            raise InconclusiveError(message, cause=cause, output=output, extra={**extra, "resolved": False})
        if verdict.contradiction:
            self.flags.add("test_output_contradicted")
            return Grade(0.0, output, {**extra, "contradiction": verdict.contradiction})
        return Grade(float(verdict.resolved), output, extra)

    def _why_no_verdict(
        self, result: CommandResult, exit_code: int | None, *, ran: bool
    ) -> tuple[str, str] | None:
        if result.reason == "timeout":
            return "verifier_timeout", f"the tests did not end in {self.row.verifier_timeout_sec:g} s"
        if result.omitted:
            return "verifier_output_too_large", f"the tests printed over {_MAX_LOG >> 20} MiB"
        if exit_code is None:
            return "eval_script_failed", "the eval script failed before the tests ended"
        return None if ran else ("tests_did_not_run", "none of the listed tests ran")


def _shorten(output: str) -> str:
    if len(output) <= _MAX_KEPT_OUTPUT:
        return output
    half = _MAX_KEPT_OUTPUT // 2
    return f"{output[:half]}\n[... {len(output) - 2 * half} characters omitted ...]\n{output[-half:]}"
