"""`harbor`: the task's own `test.sh` gives the reward, in the agent's sandbox or in a separate one."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Any

from mimoagent.datasets.base import Dataset, NewSandbox
from mimoagent.datasets.config import GradingConfig
from mimoagent.datasets.harbor import sandboxes, tree
from mimoagent.datasets.harbor.collection import collect
from mimoagent.datasets.harbor.reward import read_grade
from mimoagent.datasets.harbor.row import HarborRow
from mimoagent.environments.base import Environment
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InconclusiveError, InfraError
from mimoagent.grading.grade import Grade
from mimoagent.grading.protection import Protection
from mimoagent.grading.report import check_verifier
from mimoagent.grading.verifier import (
    RESULTS,
    before_the_agent,
    resolve_variables,
    run_tests,
    separate_verifier,
)
from mimoagent.worktree import artifacts, leaks
from mimoagent.worktree.overwrites import forgetting_overwrites
from mimoagent.worktree.script import decode, run_script

log = logging.getLogger(__name__)

_SOLUTION_TIMEOUT = 6 * 3600
"""For a task that sets no limit: every wait needs a deadline."""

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


class Harbor(Dataset):
    Row = HarborRow
    needs_isolation = True
    protects_tests = False  # which sandbox to protect depends on the task
    row: HarborRow

    def __init__(self, row: HarborRow, config: GradingConfig) -> None:
        super().__init__(row, config)
        allowed = config.task_env_allowlist
        self._verifier = row.manifest.verifier
        self._spec = sandboxes.agent_spec(row, allowed)
        self._verifier_spec = sandboxes.verifier_spec(row, allowed) if self._verifier.separate else None
        self._verifier_env = resolve_variables(self._verifier.env, allowed)
        self._image_user: str | None = None
        self._image_tests = artifacts.Parcel("/tests")
        self._steering: Protection | None = None
        self._extra: dict[str, Any] = {}

    @property
    def time_limit(self) -> float | None:
        return self.row.manifest.agent.timeout_sec

    @property
    def has_reference(self) -> bool:
        return "solution/solve.sh" in self.row.present

    @property
    def keeps_processes(self) -> bool:
        """Collect hooks may ask a service for its state, so the processes are stopped only after them."""
        return not self._verifier.separate or bool(self._verifier.collect)

    def sandbox(self) -> SandboxSpec:
        return self._spec

    async def prepare(self, environment: Environment) -> None:
        self._image_user = await sandboxes.image_user(environment)
        await sandboxes.make_logs(environment)
        if self.row.has_loose_files:
            prevention = self.config.git_leak_prevention
            async with forgetting_overwrites(environment, prevention, spare_checkouts=True):
                await sandboxes.copy_files_in(environment, self.row)
        if check := self.row.manifest.environment.healthcheck:
            await sandboxes.wait_until_healthy(environment, check, self._image_user)

    async def setup(self, environment: Environment) -> None:
        try:
            await super().setup(environment)
        except InfraError as error:
            # To mend a broken repository may be the task, and no reward here depends on a patch.
            if error.cause != "baseline_failed" or self.config.git_leak_prevention in ("strip", "hide"):
                raise
            log.info("There will be no patch: %s", error)
            if self.config.answer_leak_blocklist:
                with before_the_agent():
                    await leaks.block_hosts(environment, self.config.answer_leak_blocklist)
        with before_the_agent():
            if self.config.anti_hack_cleanup:
                await sandboxes.make_logs(environment)
            if not self._verifier.separate:
                await self._note_what_to_protect(environment)

    async def apply_reference(self, environment: Environment) -> None:
        variables = resolve_variables(self.row.manifest.solution.env, self.config.task_env_allowlist)
        with before_the_agent():
            await tree.upload(
                environment, self.row.task_dir, "solution", "/solution", user="root", script="solve.sh"
            )
        result = await environment.execute(
            "/solution/solve.sh",
            env={"DEBIAN_FRONTEND": "noninteractive", **variables},
            timeout=self.time_limit or _SOLUTION_TIMEOUT,
        )
        if not result.ok:
            self.flags.add("reference_failed")
            self._extra["reference_output"] = result.output[-5000:]

    async def take_patch(self, environment: Environment) -> str:
        try:
            return await super().take_patch(environment)
        except InconclusiveError as error:  # to rewrite or remove the repository may be the task
            self._extra["model_patch_error"] = str(error)
            return ""

    async def grade(self, environment: Environment, new_sandbox: NewSandbox) -> Grade:
        return await self._unless_a_sidecar_failed(environment, self._grade(environment, new_sandbox))

    async def _unless_a_sidecar_failed(self, environment: Environment, grading: Awaitable[Grade]) -> Grade:
        """Tests that fail without their database say nothing of the work, so they give no reward."""
        try:
            grade = await grading
        except InconclusiveError:
            await environment.check_sidecars()
            raise
        if grade.reward < self.config.pass_threshold:
            await environment.check_sidecars()
        return grade

    async def _grade(self, environment: Environment, new_sandbox: NewSandbox) -> Grade:
        parcels = await collect(environment, self.row, self._image_user, self.flags)
        if not self._verifier_spec:
            return await self._verify(environment, self._verifier.user or self._image_user)
        async with separate_verifier(new_sandbox(self._verifier_spec)) as verifier:
            with before_the_agent():
                await sandboxes.make_logs(verifier)
                if not self.row.has_bundled_tests:
                    await sandboxes.copy_files_in(verifier, self.row)
                owner = (await verifier.execute('echo "$(id -u):$(id -g)"', timeout=120)).output.strip()
                await self._note_what_to_protect(verifier)
            for parcel in parcels:
                await artifacts.unpack(verifier, parcel, owner)
            return await self._unless_a_sidecar_failed(verifier, self._verify(verifier, None))

    async def _note_what_to_protect(self, environment: Environment) -> None:
        if not self.config.protect_tests:
            return
        # A fresh sandbox's /tests can change only if the task lists it as an artifact.
        if not self._verifier.separate:
            self._image_tests = await artifacts.pack(environment, "/tests")
        if not self.row.is_about_the_runner:
            noted = await Protection.note(environment, environment.cwd)
            # Harbor's tasks often are about a build, so another runner counts only if test.sh names it.
            self._steering = noted.only_for(f"pytest {self._test_script()}", self.row.problem_statement)

    def _test_script(self) -> str:
        """Empty where only the verifier's image holds it."""
        path = "tests/test.sh"
        return decode((self.row.task_dir / path).read_bytes()) if path in self.row.present else ""

    async def _verify(self, environment: Environment, user: str | None) -> Grade:
        if self._steering:
            self.flags |= await self._steering.enforce(environment)
        if not self.row.has_bundled_tests:
            await self._install_tests(environment)
        # Last, to leave as little time as can be for planting a reward again.
        if "planted" in await self._clear(environment, _CLEAR_RESULTS, self.config.protect_tests):
            self.flags.add("reward_file_planted")
            if self.config.protect_tests and not self._verifier.separate:
                await environment.stop_processes()  # one of them may plant it again
                await self._clear(environment, _CLEAR_RESULTS, wipe=True)
        output, status = await run_tests(
            environment,
            "/tests/test.sh",
            env=self._verifier_env,
            user=user,
            timeout=self._verifier.timeout_sec,
        )
        grade = await read_grade(environment, output, {**self._extra, "verifier_returncode": status})
        return await asyncio.to_thread(
            check_verifier, grade, self._test_script(), self.flags, strict=self.config.protect_tests
        )

    async def _install_tests(self, environment: Environment) -> None:
        await self._clear(
            environment, _CLEAR_TESTS, self.config.protect_tests and not self._verifier.separate
        )
        await artifacts.unpack(environment, self._image_tests)
        try:
            await tree.upload(
                environment, self.row.task_dir, "tests", "/tests", user="root", script="test.sh"
            )
        except OSError as error:
            raise InconclusiveError(f"cannot write /tests: {error}", cause="reset_tests_failed") from error

    async def _clear(self, environment: Environment, script: str, wipe: bool) -> dict[str, bytes]:
        variables = {"WIPE": "1" if wipe else ""}
        return await run_script(
            environment, script, variables=variables, as_root=True, cause="reset_tests_failed"
        )
