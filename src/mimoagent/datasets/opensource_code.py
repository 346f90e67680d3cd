"""`opensource-code`: an image with a project, a patch that adds the tests, and a command that runs them."""

from contextlib import suppress
from typing import Annotated, ClassVar

from pydantic import PositiveFloat, StringConstraints, field_validator

from mimoagent.datasets.command import CommandGraded
from mimoagent.datasets.config import LeakPrevention
from mimoagent.datasets.hidden import GIVEAWAYS
from mimoagent.datasets.task import Row
from mimoagent.environments.base import Environment
from mimoagent.errors import InconclusiveError, InfraError
from mimoagent.grading.grade import Grade
from mimoagent.worktree.patches import touched_paths
from mimoagent.worktree.paths import inner_path
from mimoagent.worktree.repository import commit_baseline

_Text = Annotated[str, StringConstraints(pattern=r"\S")]


class OpenSourceCodeRow(Row):
    hidden_fields: ClassVar[frozenset[str]] = GIVEAWAYS

    cwd: _Text
    test_patch: str
    """Applied at grading, after each path that it touches has been restored."""
    test_command: _Text
    """Its exit status 0 is a reward of 1, unless the runner's report denies it."""
    verifier_timeout_sec: PositiveFloat
    """Seconds for `test_command`."""

    @field_validator("test_patch")
    @classmethod
    def _check_paths(cls, patch: str) -> str:
        if not [inner_path(path) for path in touched_paths(patch)] and patch.strip():
            raise ValueError("not a patch: it names no file")
        return patch


class OpenSourceCode(CommandGraded):
    Row = OpenSourceCodeRow
    needs_isolation = True
    row: OpenSourceCodeRow

    @property
    def default_leak_prevention(self) -> LeakPrevention:
        return "strip"

    async def prepare(self, environment: Environment) -> None:
        await commit_baseline(environment)

    async def setup(self, environment: Environment) -> None:
        await super().setup(environment)
        if not self.repository:
            raise InfraError("an opensource-code task needs git in its image", cause="git_missing")

    async def _test(self, environment: Environment) -> Grade:
        assert self.repository
        paths = touched_paths(self.row.test_patch)
        self._protect_only_for(*paths)
        await self.protect_tests(environment, paths)
        await self.repository.restore(paths)
        await self.repository.apply(self.row.test_patch, cause="apply_test_patch_failed")
        grade = await self._run_command(environment)
        with suppress(InconclusiveError):  # the grade stands whatever the tests did to the repository
            await self.repository.restore(paths)
        return grade
