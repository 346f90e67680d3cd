"""`harbor`: the task's own `test.sh` gives the reward, in the agent's sandbox or in a separate one."""

import logging
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from mimoagent.agents.skills import USUAL_FOLDERS, find_skills
from mimoagent.datasets.base import Dataset, NewSandbox
from mimoagent.datasets.config import GradingConfig
from mimoagent.datasets.harbor import sandboxes, steps, tree
from mimoagent.datasets.harbor.collection import collect
from mimoagent.datasets.harbor.row import HarborRow
from mimoagent.datasets.harbor.verifier import Verifier
from mimoagent.environments.base import Environment
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InconclusiveError, InfraError
from mimoagent.grading.grade import Grade
from mimoagent.grading.verifier import before_the_agent, resolve_variables, separate_verifier
from mimoagent.worktree import artifacts, leaks
from mimoagent.worktree.overwrites import forgetting_overwrites

log = logging.getLogger(__name__)
T = TypeVar("T")

_SOLUTION_TIMEOUT = 6 * 3600
"""For a task that sets no limit: every wait needs a deadline."""


class Harbor(Dataset):
    Row = HarborRow
    needs_isolation = True
    protects_tests = False  # which sandbox to protect depends on the task
    row: HarborRow

    def __init__(self, row: HarborRow, config: GradingConfig) -> None:
        super().__init__(row, config)
        allowed = config.task_env_allowlist
        self._spec = sandboxes.agent_spec(row, allowed)
        self._verifier_specs = {
            step.name: sandboxes.verifier_spec(row, step, allowed)
            for step in row.task_steps
            if step.manifest.verifier.separate
        }
        for step in row.task_steps:  # A variable that is missing is refused now, and not at grading.
            resolve_variables(step.manifest.verifier.env, allowed)
        self._shared_verifier = Verifier(row, config, is_shared=True)
        self._image_user: str | None = None
        self._extra: dict[str, Any] = {}
        self._grades: dict[int, Grade] = {}

    @property
    def _step(self) -> steps.Step:
        return self.row.task_steps[self.task_step]

    @property
    def task_step_count(self) -> int:
        return len(self.row.task_steps)

    @property
    def time_limit(self) -> float | None:
        return self._step.manifest.agent.timeout_sec

    @property
    def shares_set_up(self) -> bool:
        return super().shares_set_up and not self._spec.compose

    @property
    def skill_folders(self) -> Sequence[str]:
        return [*filter(None, [self.row.manifest.environment.skills_dir]), *USUAL_FOLDERS]

    @property
    def has_reference(self) -> bool:
        return all(f"{step.solution}/solve.sh" in self.row.present for step in self.row.task_steps)

    @property
    def keeps_processes(self) -> bool:
        """Collect hooks may ask a service for its state, so the processes are stopped only after them."""
        verifier = self._step.manifest.verifier
        return not verifier.separate or bool(verifier.collect) or not self._is_last_step

    @property
    def _is_last_step(self) -> bool:
        return self.task_step + 1 == self.task_step_count

    def sandbox(self) -> SandboxSpec:
        return self._spec

    def user_turns(self) -> list[str | dict[str, Any]]:
        return [self._step.instruction] if self.task_step else super().user_turns()

    async def prepare(self, environment: Environment) -> None:
        if any(step.manifest.agent.user for step in self.row.task_steps):
            self._image_user = await sandboxes.image_user(environment)
        await sandboxes.make_logs(environment)
        writes = self.row.has_loose_files or self._step.workdir
        prevention = self.config.git_leak_prevention if writes else "none"
        async with forgetting_overwrites(environment, prevention, spare_checkouts=True):
            await sandboxes.copy_files_in(environment, self.row)
            if check := self.row.manifest.environment.healthcheck:
                await sandboxes.wait_until_healthy(environment, check, self._image_user)
            await sandboxes.set_step_up(environment, self.row, self._step)
        if (folder := self.row.manifest.environment.skills_dir) and not await find_skills(
            environment, [folder]
        ):
            log.warning("%s: skills_dir is %s, which holds no NAME/SKILL.md", self.row.instance_id, folder)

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
            if len(self._verifier_specs) < self.task_step_count:
                await self._shared_verifier.note_what_to_protect(environment)

    def _set_up_inputs(self) -> object:
        folder = self.row.task_dir
        parts = ["environment"] if self.row.has_loose_files else []
        parts += [step.workdir for step in self.row.task_steps if step.workdir]
        return tree.digest(folder, (node for part in parts for node in tree.walk(folder, part)))

    async def earns_next_step(self, environment: Environment, new_sandbox: NewSandbox) -> bool:
        await self.grade(environment, new_sandbox)
        return self._step.is_passed(self._grades[self.task_step].extra["rewards"])

    async def begin_step(self, environment: Environment) -> None:
        if (
            self.task_step - 1 in self._grades
            and self.row.task_steps[self.task_step - 1].name not in self._verifier_specs
        ):
            await self._shared_verifier.clear_away(environment)
        environment.spec = replace(environment.spec, user=self._step.manifest.agent.user)
        await self._judged(environment, sandboxes.set_step_up(environment, self.row, self._step))
        # The step's own files may steer the tests, and must not be undone as if they were the agent's.
        if self._step.workdir and len(self._verifier_specs) < self.task_step_count:
            await self._shared_verifier.note_steering(environment)

    async def apply_reference(self, environment: Environment) -> None:
        variables = resolve_variables(self.row.manifest.solution.env, self.config.task_env_allowlist)
        with before_the_agent():
            await tree.upload(
                environment,
                self.row.task_dir,
                self._step.solution,
                "/solution",
                user="root",
                script="solve.sh",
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
        """Of all steps so far. The tests of each run only once."""
        if self.task_step not in self._grades or self.task_step_count == 1:
            self._grades[self.task_step] = await self._judged(
                environment, self._grade_step(environment, new_sandbox)
            )
        return steps.combine(self.row.manifest.multi_step_reward_strategy, self._graded())

    def _graded(self) -> list[tuple[steps.Step, Grade]]:
        return [(self.row.task_steps[number], grade) for number, grade in self._grades.items()]

    async def _judged(self, environment: Environment, work: Awaitable[T]) -> T:
        """If `work` fails and a sidecar has too, the sidecar's failure is the one to be settled."""
        try:
            result = await work
        except InconclusiveError as error:
            await self._check_sidecars(environment, error.output)
            error.extra |= self._steps_so_far()
            raise
        if isinstance(result, Grade) and result.reward < self.config.pass_threshold:
            await self._check_sidecars(environment, result.output)
        return result

    async def _check_sidecars(self, environment: Environment, test_output: str) -> None:
        try:
            await environment.check_sidecars()
        except InconclusiveError as error:
            error.output = f"{test_output}\n{error}".lstrip()
            error.extra |= self._steps_so_far()
            raise

    def _steps_so_far(self) -> dict[str, object]:
        return {"steps": steps.summary(self._graded())} if self._step.name else {}

    async def _grade_step(self, environment: Environment, new_sandbox: NewSandbox) -> Grade:
        step = self._step
        parcels = await collect(environment, self.row, step, self._image_user, self.flags)
        if not (spec := self._verifier_specs.get(step.name)):
            user = step.manifest.verifier.user or self._image_user
            return await self._shared_verifier.run(environment, step, user, self.flags, self._extra)
        verifier = Verifier(self.row, self.config, is_shared=False)
        async with separate_verifier(new_sandbox(spec)) as sandbox:
            with before_the_agent():
                await sandboxes.make_logs(sandbox)
                if not step.bundle:
                    await sandboxes.copy_files_in(sandbox, self.row)
                owner = (await sandbox.execute('echo "$(id -u):$(id -g)"', timeout=120)).output.strip()
                await verifier.note_what_to_protect(sandbox)
            for parcel in parcels:
                await artifacts.unpack(sandbox, parcel, owner)
            return await self._judged(sandbox, verifier.run(sandbox, step, None, self.flags, self._extra))
