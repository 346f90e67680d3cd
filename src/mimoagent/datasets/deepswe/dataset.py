"""`deepswe`: the agent's patch is graded in a second, fresh sandbox, and nothing else of its work crosses."""

import asyncio
from dataclasses import replace
from functools import partial

from mimoagent.datasets.base import Dataset, NewSandbox
from mimoagent.datasets.config import GradingConfig, LeakPrevention
from mimoagent.datasets.deepswe import grading
from mimoagent.datasets.deepswe.checkout import REPOSITORY, prepare_checkout
from mimoagent.datasets.deepswe.row import DeepSWERow
from mimoagent.datasets.fresh import fresh_verifier
from mimoagent.environments.base import Environment
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InputError
from mimoagent.grading.grade import Grade
from mimoagent.grading.report import check_verifier
from mimoagent.grading.verifier import ROLE_LABEL, resolve_variables
from mimoagent.worktree.patches import touched_paths


class DeepSWE(Dataset):
    Row = DeepSWERow
    needs_isolation = True
    protects_tests = False  # The tests run in the verifier's sandbox, so they are protected there.
    row: DeepSWERow

    def __init__(self, row: DeepSWERow, config: GradingConfig) -> None:
        super().__init__(row, config)
        if config.committed_only and config.git_leak_prevention == "hide":
            raise InputError(
                "with environment.git_leak_prevention: hide the agent cannot commit, "
                "so environment.committed_only would give every rollout 0"
            )
        self._env = resolve_variables(row.env or {}, config.task_env_allowlist)
        self._verifier_env = resolve_variables(row.verifier_env or {}, config.task_env_allowlist)
        self._committed_only = config.committed_only
        self._patch: str | None = None

    @property
    def time_limit(self) -> float | None:
        return self.row.agent_timeout_sec

    @property
    def default_leak_prevention(self) -> LeakPrevention:
        # v1.1 tells the agent to branch, and stripping would take the branches away.
        return "none" if self.row.has_grader else "strip"

    def sandbox(self) -> SandboxSpec:
        row = self.row
        return SandboxSpec(
            image=row.docker_image,
            cwd=REPOSITORY,
            env=self._env,
            user=row.user,
            cpus=row.cpus,
            memory_mb=row.memory_mb,
            block_network=not row.allow_internet,
        )

    async def prepare(self, environment: Environment) -> None:
        await prepare_checkout(environment, self.row)

    async def apply_patch(self, environment: Environment, patch: str) -> None:
        self._committed_only = False  # A patch is finished work, so it needs no commit.
        await super().apply_patch(environment, patch)

    async def take_patch(self, environment: Environment) -> str:
        """Exactly what is graded, so that grading the saved patch again gives the same reward."""
        if self.repository:
            self.repository.finds_left_out = False
        patch = await super().take_patch(environment)
        if self._committed_only and (repository := self.repository):
            # From the baseline, since a commit may include what the image's build had changed.
            paths = touched_paths(await repository.diff(committed_only=True))
            patch = await repository.diff(against=repository.baseline, paths=paths, committed_only=True)
        self._patch = patch
        return patch

    async def grade(self, environment: Environment, new_sandbox: NewSandbox) -> Grade:
        patch = await self.take_patch(environment) if self._patch is None else self._patch
        strip, kind = self._leak_prevention != "none", grading.Submission
        start = partial(kind.start, row=self.row, config=self.config, strip=strip)
        spec = self._verifier_sandbox()
        async with fresh_verifier(new_sandbox, spec, kind, start, kind.take_over) as (_, submission):
            self.flags |= await submission.bring_in(patch)
            grade = await submission.grade()
        if self.row.has_grader:  # It looks each test up by name.
            return grade
        return await asyncio.to_thread(
            check_verifier, grade, self.row.test_sh, self.flags, strict=self.config.protect_tests
        )

    def _verifier_sandbox(self) -> SandboxSpec:
        row = self.row
        online = row.allow_internet if row.verifier_allow_internet is None else row.verifier_allow_internet
        return replace(
            self.sandbox(),
            env=self._verifier_env,
            user=row.verifier_user,
            cpus=row.verifier_cpus or row.cpus,
            memory_mb=row.verifier_memory_mb or row.memory_mb,
            block_network=not online,
            labels={ROLE_LABEL: "deepswe-eval"},
        )
