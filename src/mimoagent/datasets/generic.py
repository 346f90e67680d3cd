"""`generic`: a task from an image, a git URL or files in the row, graded by a command if it has one."""

import asyncio
import functools
import posixpath
import re
from shlex import quote
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field, PositiveFloat, model_validator

from mimoagent.datasets.base import NewSandbox
from mimoagent.datasets.command import CommandGraded
from mimoagent.datasets.config import LeakPrevention
from mimoagent.datasets.hidden import GIVEAWAYS
from mimoagent.datasets.task import Row
from mimoagent.environments.base import Environment
from mimoagent.environments.spec import SandboxSpec
from mimoagent.errors import InconclusiveError, InfraError
from mimoagent.grading import named_tests
from mimoagent.grading.grade import Grade
from mimoagent.worktree import artifacts
from mimoagent.worktree.cleanup import GRADING_LEFTOVERS, remove_paths
from mimoagent.worktree.files import clearing, need_own_directory, overwrite
from mimoagent.worktree.overwrites import forgetting_overwrites
from mimoagent.worktree.paths import inner_path, is_inside, parents_of
from mimoagent.worktree.repository import Repository, commit_baseline, run_in_repository
from mimoagent.worktree.script import decode, run_script

_CLONE_ATTEMPTS = 3
_PLAIN_NAME = re.compile(r"\w[\w.-]*")
_NAMES_TESTS = re.compile(r"""(^|[\s'"=:;&|(<])/tests(?![\w.-])""")

# These two reach a remote, so they run with the task's own credentials and proxies.
_CLONE = """
cd "$CWD"
[ -e .git ] || GIT_TERMINAL_PROMPT=0 git clone -q -- "$URL" .
"""
_FETCH = """
cd "$CWD"
git() { GIT_TERMINAL_PROMPT=0 command git -c safe.directory='*' "$@"; }
git cat-file -e "$COMMIT^{commit}" || git fetch -q origin "$COMMIT" || :
git cat-file -e "$COMMIT^{commit}" || git fetch -q --tags origin || :
"""
_RESET = """
[ "$ROOT" ] || { echo "base_commit is set, but $CWD is not in a git repository"; exit 1; }
git rev-parse -q --verify "$COMMIT^{commit}" || COMMIT=origin/$COMMIT
reset() { git -c core.hooksPath=/dev/null reset -q --hard "$@" "$COMMIT" --; }
# A submodule may lack the commit that the older tree names.
reset --recurse-submodules || reset
"""


def _check_files(files: dict[str, str]) -> dict[str, str]:
    if all(map(_PLAIN_NAME.fullmatch, files)):  # The full check takes a fifth of the time to read a row.
        return files
    checked = {inner_path(path): text for path, text in files.items()}
    if len(checked) < len(files):
        raise ValueError("two paths name the same file")
    if both := sorted(checked.keys() & parents_of(checked)):
        raise ValueError(f"{both[0]!r} is both a file and a directory")
    return checked


_Files = Annotated[dict[str, str], AfterValidator(_check_files)]


class GenericRow(Row):
    hidden_fields: ClassVar[frozenset[str]] = GIVEAWAYS | {
        "test_files",
        "test_report",
        "required_tests",
        "unprotected_files",
        "setup_command",
    }

    git_url: str | None = None
    """A repository to clone into the working directory, in up to three tries."""
    base_commit: str | None = Field(default=None, pattern=r"^[^-]")
    """The commit that the repository is reset to, after a fetch if need be."""
    files: _Files = Field(default_factory=dict)
    """Relative paths with their text. They are written into the working directory and committed as the
    baseline."""
    setup_command: str | None = None
    """Runs after `files` are written. What it makes is part of the baseline, and what it starts keeps
    running. If it fails, the rollout has no reward."""
    setup_timeout_sec: PositiveFloat = 1800
    """Seconds for `setup_command`."""
    test_files: _Files = Field(default_factory=dict)
    """Like `files`, but written only at grading. It needs `test_command`."""
    test_command: str | None = None
    """Its exit status 0 is a reward of 1, unless the runner's report denies it. Without it the reward is
    null."""
    test_report: Annotated[str, AfterValidator(inner_path)] | None = None
    """The file that `test_command` writes its results to, or a shell pattern for several."""
    required_tests: list[str] = Field(default_factory=list)
    """The tests in `test_report` that must pass."""
    partial_credit: bool = False
    """Whether the reward is the share of `required_tests` that passed."""
    verifier_timeout_sec: PositiveFloat = 1800
    """Seconds for `test_command`."""
    unprotected_files: list[Annotated[str, AfterValidator(inner_path)]] = Field(default_factory=list)
    """Files that `protect_tests` leaves alone, because the task is to change them."""

    @model_validator(mode="after")
    def _check_tests(self) -> Self:
        if self.test_files and not self.test_command:
            raise ValueError("test_files needs a test_command that runs them")
        named = self.test_command and self.test_report and self.required_tests
        if (self.test_report or self.required_tests or self.partial_credit) and not named:
            raise ValueError("grading by named tests needs a test_command, a test_report and required_tests")
        return self


@functools.lru_cache(maxsize=256)
def _spec(image: str | None, cwd: str | None, scratch: bool) -> SandboxSpec:
    """Every row's spec is checked before a run starts, and many rows have the same."""
    return SandboxSpec(image=image, cwd=cwd, default_cwd="/testbed", scratch=scratch)


class Generic(CommandGraded):
    Row = GenericRow
    row: GenericRow
    _image_tests: artifacts.Parcel | None = None
    """The image's /tests, kept on the host while the agent works."""

    @property
    def has_verifier(self) -> bool:
        return bool(self.row.test_command)

    @property
    def needs_sandbox(self) -> bool:
        row = self.row
        contents = row.docker_image, row.cwd, row.files, row.git_url, row.base_commit
        return any((*contents, row.setup_command, row.test_command))

    @property
    def default_leak_prevention(self) -> LeakPrevention:
        return "strip" if self.row.base_commit or self.row.git_url else "none"

    def sandbox(self) -> SandboxSpec:
        return _spec(self.row.docker_image, self.row.cwd, bool(self.row.files or self.row.git_url))

    async def prepare(self, environment: Environment) -> None:
        row = self.row
        for name in ("files", "git_url", "base_commit"):
            if getattr(row, name):
                need_own_directory(environment, f"The task's `{name}`")
        if not environment.owns_cwd and row.test_files:
            await self._check_room_for_tests(environment)
        if (
            not environment.owns_cwd
            and row.test_report
            and await named_tests.fetch_reports(environment, row.test_report)
        ):
            need_own_directory(environment, f"The task's `test_report` ({row.test_report})")
        if row.git_url:
            await _clone(environment, row.git_url)
        if row.base_commit:
            variables = {"COMMIT": row.base_commit}
            await run_script(environment, _FETCH, variables=variables, timeout=1800, cause="git_reset_failed")
            await run_in_repository(environment, _RESET, variables=variables, cause="git_reset_failed")
        if environment.isolated:
            if _NAMES_TESTS.search(row.test_command or "") and not is_inside(environment.cwd, "/tests"):
                self._image_tests = await artifacts.pack(environment, "/tests")
            await remove_paths(environment, f'"$CWD/.build_env" {GRADING_LEFTOVERS}')
        prevention = self.config.git_leak_prevention
        try:
            created = await Repository.create(environment, row.files) if row.files else None
        except FileExistsError:
            created = None
            async with forgetting_overwrites(environment, prevention):
                await commit_baseline(environment, row.files)
        if not row.setup_command and type(self).prepare is Generic.prepare:  # Nothing more changes the tree.
            self._created = created
        if row.setup_command:
            was_empty = not (await run_script(environment, 'ls -A "$CWD"', cause="setup_failed"))["log"]
            async with forgetting_overwrites(environment, prevention):
                await _run_setup_command(environment, row.setup_command, row.setup_timeout_sec)
            if was_empty and environment.owns_cwd:
                await commit_baseline(environment)

    async def grade(self, environment: Environment, new_sandbox: NewSandbox) -> Grade:
        row = self.row
        if not row.test_report:
            return await super().grade(environment, new_sandbox)
        await named_tests.remove_reports(environment, row.test_report)
        run = await self._test(environment)
        reports = await named_tests.fetch_reports(environment, row.test_report)
        if not environment.owns_cwd:
            await named_tests.remove_reports(environment, row.test_report)
        grade = await named_tests.grade_by_name(
            run, reports, row.required_tests, partial_credit=row.partial_credit
        )
        if "missing" in grade.extra["tests"].values():
            self.flags.add("required_test_missing")
        return grade

    async def _test(self, environment: Environment) -> Grade:
        row = self.row
        inner = self.repository.prefix if self.repository and environment.isolated else ""
        spared = (posixpath.join(inner, path) for path in (*row.test_files, *row.unprotected_files))
        self._protect_only_for(
            *row.test_files, *(text for text in row.test_files.values() if text[:2] == "#!")
        )
        await self.protect_tests(environment, spared)
        if self._image_tests and self._image_tests.archive is not None:
            await remove_paths(environment, "/tests")
            await artifacts.unpack(environment, self._image_tests)
        if row.test_files:
            await overwrite(environment, row.test_files, cause="write_test_files_failed")
        try:
            return await self._run_command(environment)
        finally:
            if row.test_files and not environment.owns_cwd:
                await run_script(
                    environment, f'cd "$CWD"\n{clearing(row.test_files)}', cause="cleanup_failed"
                )

    def _set_up_inputs(self) -> object:
        return [self.row.files, self.row.setup_command]

    async def _check_room_for_tests(self, environment: Environment) -> None:
        """In a user's own directory, the tests may only be written where nothing of theirs is."""
        script = 'cd "$CWD"\n'
        for path in (quote(f"./{parent}") for parent in parents_of(self.row.test_files)):
            script += f"if [ -L {path} ] || [ -f {path} ]; then echo {path}; fi\n"
        for path in (quote(f"./{path}") for path in self.row.test_files):
            script += f"if [ -L {path} ] || [ -e {path} ]; then echo {path}; fi\n"
        if taken := decode((await run_script(environment, script, cause="setup_failed"))["log"]).splitlines():
            need_own_directory(environment, f"The task's `test_files` ({', '.join(taken)})")


async def _run_setup_command(environment: Environment, command: str, timeout: float) -> None:
    result = await environment.execute(command, timeout=timeout)
    if not result.ok:
        how = {
            "ok": f"exited with {result.returncode}",
            "timeout": f"did not end in {timeout:g} s (setup_timeout_sec)",
        }.get(result.reason, "was cut off")
        message = f"the task's setup_command {how}: {result.output[-4000:].strip()}"
        raise InfraError(message.removesuffix(": "), cause="setup_command_failed")


async def _clone(environment: Environment, url: str) -> None:
    for attempt in range(1, _CLONE_ATTEMPTS + 1):
        try:
            await run_script(
                environment, _CLONE, variables={"URL": url}, timeout=1800, cause="git_clone_failed"
            )
        except InconclusiveError:
            if attempt == _CLONE_ATTEMPTS:
                raise
            await asyncio.sleep(attempt)
        else:
            return
