"""Runs a step's `test.sh` in one sandbox, with nothing there that the agent could have planted for it."""

import asyncio
from dataclasses import replace
from typing import Any

from mimoagent.datasets.config import GradingConfig
from mimoagent.datasets.harbor import tree
from mimoagent.datasets.harbor.reward import read_grade
from mimoagent.datasets.harbor.row import HarborRow
from mimoagent.datasets.harbor.steps import Step
from mimoagent.environments.base import Environment
from mimoagent.errors import InconclusiveError
from mimoagent.grading.grade import Grade
from mimoagent.grading.protection import Protection
from mimoagent.grading.report import check_verifier
from mimoagent.grading.verifier import RESULTS, resolve_variables, run_tests
from mimoagent.worktree import artifacts
from mimoagent.worktree.script import decode, run_script

_CLEAR_TESTS = """if [ "$WIPE" ] || [ -L /tests ] || [ ! -d /tests ]; then rm -rf /tests; fi"""
_CLEAR_RESULTS = f"""
for file in {RESULTS}/reward.txt {RESULTS}/reward.json; do
  if [ -e $file ] || [ -L $file ]; then : >"$T/out/planted"; fi
done
[ -d /logs ] || rm -f /logs
if [ "$WIPE" ] || [ -L {RESULTS} ] || [ ! -d {RESULTS} ]; then
  rm -rf {RESULTS} || [ -z "$(ls -A {RESULTS})" ] # a mount point can only be emptied
fi
mkdir -p {RESULTS}
rm -rf {RESULTS}/reward.txt {RESULTS}/reward.json
chmod 777 {RESULTS}
[ ! -f /tests/test.sh ] || [ -x /tests/test.sh ] || chmod +x /tests/test.sh
"""


class Verifier:
    def __init__(self, row: HarborRow, config: GradingConfig, *, is_shared: bool) -> None:
        self._row, self._config, self._is_shared = row, config, is_shared
        self._image_tests = artifacts.Parcel("/tests")
        self._steering: Protection | None = None

    async def note_what_to_protect(self, environment: Environment) -> None:
        # A fresh sandbox's /tests can change only if the task lists it as an artifact.
        if self._config.protect_tests and self._is_shared:
            self._image_tests = await artifacts.pack(environment, "/tests")
        await self.note_steering(environment)

    async def note_steering(self, environment: Environment) -> None:
        if self._config.protect_tests and not self._row.is_about_the_runner:
            self._steering = await Protection.note(environment, environment.cwd)

    async def run(
        self, environment: Environment, step: Step, user: str | None, flags: set[str], extra: dict[str, Any]
    ) -> Grade:
        settings, protects, script = step.manifest.verifier, self._config.protect_tests, self._script(step)
        if self._steering:
            # Harbor's tasks often are about a build, so another runner counts only if test.sh names it.
            flags |= await self._steering.only_for(f"pytest {script}", step.instruction).enforce(environment)
        if not step.bundle:
            await self._install_tests(environment, step)
        # Last, to leave as little time as can be for planting a reward again.
        if "planted" in await _clear(environment, _CLEAR_RESULTS, protects):
            flags.add("reward_file_planted")
            if protects and self._is_shared:
                await environment.stop_processes()  # one of them may plant it again
                await _clear(environment, _CLEAR_RESULTS, wipe=True)
        variables = resolve_variables(settings.env, self._config.task_env_allowlist)
        output, status = await run_tests(
            environment, "/tests/test.sh", env=variables, user=user, timeout=settings.timeout_sec
        )
        grade = await read_grade(environment, output, {**extra, "verifier_returncode": status})
        checked = await asyncio.to_thread(check_verifier, grade, script, flags, strict=protects)
        if step.name and checked.reward != grade.reward:  # Steps are combined by their named scores.
            return replace(checked, extra={**checked.extra, "rewards": {"reward": checked.reward}})
        return checked

    async def clear_away(self, environment: Environment) -> None:
        """The next step's agent must see neither these tests nor what they printed."""
        await _clear(environment, f"{_CLEAR_TESTS}\n{_CLEAR_RESULTS}", wipe=True)

    def _script(self, step: Step) -> str:
        """Empty where only the verifier's image holds it."""
        path = self._row.test_script(step)
        return decode((self._row.task_dir / path).read_bytes()) if path else ""

    async def _install_tests(self, environment: Environment, step: Step) -> None:
        await _clear(environment, _CLEAR_TESTS, self._config.protect_tests and self._is_shared)
        await artifacts.unpack(environment, self._image_tests)
        try:
            for part in step.tests:
                await tree.upload(
                    environment, self._row.task_dir, part, "/tests", user="root", script="test.sh"
                )
        except OSError as error:
            raise InconclusiveError(f"cannot write /tests: {error}", cause="reset_tests_failed") from error


async def _clear(environment: Environment, script: str, wipe: bool) -> dict[str, bytes]:
    variables = {"WIPE": "1" if wipe else ""}
    return await run_script(
        environment, script, variables=variables, as_root=True, cause="reset_tests_failed"
    )
