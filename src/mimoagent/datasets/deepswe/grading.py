"""What happens in the verifier's sandbox: the agent's patch is put into DeepSWE's form, and the tests run."""

from dataclasses import dataclass
from typing import Self

from mimoagent.datasets.config import GradingConfig
from mimoagent.datasets.deepswe.checkout import prepare_checkout, put_back
from mimoagent.datasets.deepswe.results import read_grade
from mimoagent.datasets.deepswe.row import DeepSWERow
from mimoagent.environments.base import Environment
from mimoagent.grading.grade import Grade
from mimoagent.grading.protection import Protection
from mimoagent.grading.verifier import RESULTS, before_the_agent, run_tests
from mimoagent.worktree import leaks
from mimoagent.worktree.patches import split_by_file, touched_paths
from mimoagent.worktree.repository import Repository
from mimoagent.worktree.script import encode, run_script

SHORTEST_TIMEOUT = 3200
"""The 1,800 s that the tasks state is too short on a busy machine, where a timeout would fail right work."""

_INSTALL = f"""
rm -rf {RESULTS}
mkdir -p /tests /logs/artifacts {RESULTS}
chmod 777 /logs/artifacts {RESULTS}
umask 022
for name in test.sh test.patch grader.py config.json; do
  [ ! -f "$T/$name" ] || cat "$T/$name" >"/tests/$name"
done
cat "$T/model.patch" >/logs/artifacts/model.patch
chmod 666 /logs/artifacts/model.patch
"""
# A proxy breaks suites that talk to their own servers.
_RUN = """unset http_proxy https_proxy all_proxy no_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY
bash /tests/test.sh"""


@dataclass(frozen=True, slots=True)
class Submission:
    environment: Environment
    row: DeepSWERow
    base_commit: str
    repository: Repository
    protection: Protection | None

    @classmethod
    async def start(
        cls, environment: Environment, row: DeepSWERow, config: GradingConfig, *, strip: bool
    ) -> Self:
        """The patch's code runs here, so the answer is kept from this sandbox as from the agent's."""
        with before_the_agent():
            base_commit = await prepare_checkout(environment, row)
            if strip:
                await leaks.strip_history(environment)
            if config.answer_leak_blocklist:
                await leaks.block_hosts(environment, config.answer_leak_blocklist)
            repository = await Repository.find(environment)
            assert repository
            protection = await Protection.note(environment, repository.root) if config.protect_tests else None
        return cls(environment, row, base_commit, repository, protection)

    async def take_over(self) -> None:
        """In place of `start`, in a sandbox that has started from a snapshot."""
        await self.repository.refresh_index()

    async def bring_in(self, patch: str) -> set[str]:
        """Takes a patch from the baseline, and returns flags for what of it was kept out.

        The verifier wants a diff from the base commit, from which the image's tree may differ. So the patch
        is applied and the files that it changed are compared with that commit. For v1.1, which applies the
        diff itself, they are then put back to the commit. All other files keep what the build did to them.
        """
        flags: set[str] = set()
        diff = ""
        if patch:
            # The image may hold such a file already, ignored by git or cleaned away in the agent's sandbox.
            created = _created_paths(patch)
            self.repository.check_paths(created, "model_patch_apply_failed")
            await put_back(self.environment, created, None)
            await self.repository.apply(patch)
            flags = await self._protect(touched_paths(patch))
            paths = await self.repository.changed_paths()
            diff = await self.repository.diff(against=self.base_commit, paths=paths)
            if self.row.has_grader:
                await put_back(self.environment, paths, self.base_commit)
        await self._install(diff)
        return flags

    async def grade(self) -> Grade:
        timeout = max(self.row.verifier_timeout_sec or 0, SHORTEST_TIMEOUT)
        output, status = await run_tests(self.environment, _RUN, timeout=timeout)
        return await read_grade(self.environment, output, status, has_grader=self.row.has_grader)

    async def _protect(self, changed: list[str]) -> set[str]:
        if not self.protection:
            return set()
        tests, reference = set(touched_paths(self.row.test_patch)), set(touched_paths(self.row.patch))
        await self.repository.restore(sorted(tests.intersection(changed) - reference))
        return await self.protection.enforce(self.environment, tests | reference)

    async def _install(self, diff: str) -> None:
        row = self.row
        files = {"test.sh": row.test_sh, "test.patch": row.test_patch, "model.patch": diff}
        if row.has_grader:
            files |= {"grader.py": row.grader_py, "config.json": row.config_json}
        inputs = {name: encode(text) for name, text in files.items()}
        await run_script(self.environment, _INSTALL, inputs=inputs, as_root=True, cause="eval_env_error")


def _created_paths(patch: str) -> list[str]:
    """A change of type has two parts under one path, and the first deletes."""
    parts = split_by_file(encode(patch))
    return [path for path, part in parts.items() if part.startswith(b"new file mode", part.find(b"\n") + 1)]
