"""A task's git repository and its baseline: the tree as set-up left it, committed or not.

Each call builds a git directory of its own from what the host remembers, and borrows only the repository's
objects. So no hook, config, attribute, ignore rule, index flag or ref of the agent's runs or hides a change.
Paths are relative to `root`. A call is one round trip, and raises `InconclusiveError` if it fails.
"""

import asyncio
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from mimoagent.environments.base import Environment
from mimoagent.environments.changes import Changes
from mimoagent.errors import InconclusiveError
from mimoagent.worktree.files import clearing, need_own_directory, overwriting
from mimoagent.worktree.patches import split_by_file, touched_paths
from mimoagent.worktree.paths import inner_path, is_inside
from mimoagent.worktree.repository import ignore, left_out, scripts
from mimoagent.worktree.script import decode, encode, join_paths, run_script, split_paths

__all__ = ["Repository", "apply_patch", "commit_baseline", "run_in_repository", "touched_paths", "work_root"]

_LITTER = {"litter": ignore.LITTER_RULES.encode()}
_CAPTURE_FAILED = "model_patch_capture_failed"
_RISKY_CONFIG = re.compile(rb"fsmonitor|hookspath|worktree|^\[(filter|diff|include)", re.IGNORECASE)


@dataclass(slots=True)
class Repository:
    environment: Environment
    root: str
    """The top of the working tree: the working directory, or one above it."""
    prefix: str
    """The way from `root` to the working directory, empty if they are the same."""
    git_dir: str
    objects: str
    """The object stores of the repository and of its submodules, one to a line."""
    scope: str
    """The part of the tree that we look at: all of it, but on `local` only the working directory."""
    head: str
    """The commit at set-up, empty if there was none."""
    baseline: str
    """The id of the baseline's tree."""
    _fingerprint: list[bytes]
    _inputs: dict[str, bytes] = field(repr=False)
    _noted_at: str
    _changes: Changes | None = field(repr=False)
    """The sandbox's at the baseline. While they stay so, the patch is empty."""
    has_new_index: bool
    """Whether git's index was written in this sandbox, and did not just come with the image."""
    tampered: bool = False
    """Whether `diff` found hooks, or config that could run code or hide changes, changed since set-up."""
    finds_left_out: bool = True
    """False saves the search, for a type that grades nothing but the patch."""
    left_out: list[str] = field(default_factory=list)
    """Samples of what the last whole `diff` could not carry: ignored files, empty directories and odd modes
    by their path from `root`, and what is outside the repository by its absolute path."""

    @classmethod
    async def find(cls, environment: Environment) -> Self | None:
        """Notes the baseline of the working directory's repository. None without one, or without git."""
        return await cls._note(environment, scripts.BASELINE, _LITTER | scripts.PRIVATE_INPUTS)

    @classmethod
    async def create(cls, environment: Environment, files: Mapping[str, str]) -> Self | None:
        """`commit_baseline`, unless a repository is in or around the directory: that is a `FileExistsError`.

        If the commit is all of the tree, the same call notes the baseline. None leaves that to `find`.
        """
        script, inputs = _committing(environment, files)
        # Attributes can convert a file as it is committed.
        if not any(path.endswith(".gitattributes") for path in files):
            script, inputs = script + scripts.BASELINE_IF_WAS_EMPTY, inputs | scripts.PRIVATE_INPUTS
        return await cls._note(environment, scripts.LOOK_AROUND + script, inputs)

    @classmethod
    async def _note(cls, environment: Environment, script: str, files: Mapping[str, bytes]) -> Self | None:
        host_time = left_out.host_time()
        found = await run_in_repository(environment, script, inputs=files, cause="baseline_failed")
        if "stopped" in found:
            raise FileExistsError(f"a repository is in or around {environment.cwd}")
        if "facts" not in found:
            return None
        root, prefix, git_dir, scope, head, baseline = split_paths(found["facts"])
        objects, noted_at = (decode(found[name]).removesuffix("\n") for name in ("objects", "time"))
        if "foreign" in found and environment.isolated:
            # Git refuses to work for the agent in a repository that belongs to another user.
            script = 'git config --system --add safe.directory "$ROOT" || :'
            await run_script(
                environment, script, variables={"ROOT": root}, as_root=True, cause="baseline_failed"
            )
        inputs = await asyncio.to_thread(_remembered, found)
        facts = root, prefix, git_dir, objects, scope, head, baseline
        notes = _fingerprint(found), inputs, noted_at or host_time, await environment._changes()
        return cls(environment, *facts, *notes, "new_index" in found)

    async def refresh_index(self) -> None:
        """For a sandbox that has started from a snapshot, in which the saved files have other inodes.

        Without it, `git diff-index` would list them as changed, and `git apply --index` would refuse them.
        """
        if self.has_new_index:
            await run_script(
                self.environment,
                scripts.ISOLATE + scripts.REFRESH_INDEX,
                inputs=scripts.PRIVATE_INPUTS,
                variables=self._places(),
                cause="baseline_failed",
            )

    async def note_time(self) -> None:
        """For a sandbox that has started from a snapshot, in which set-up's files all look newly changed."""
        if self.finds_left_out:
            found = await run_script(
                self.environment, left_out.NOTE_TIME, variables={"ISOLATED": "1"}, cause="baseline_failed"
            )
            self._noted_at = decode(found["time"]).removesuffix("\n") or left_out.host_time()

    async def diff(
        self, *, against: str | None = None, paths: Iterable[str] | None = None, committed_only: bool = False
    ) -> str:
        """A patch from the baseline, or the commit `against`, to the working tree. It is whole and UTF-8.

        `paths` limits it. With `committed_only` it ends at HEAD, and by default starts at set-up's HEAD.
        """
        paths = None if paths is None else sorted(paths)
        if paths == []:
            return ""
        is_usual = paths is None and not (against or committed_only)
        if is_usual and self._changes and self._changes == await self.environment._changes():
            self.left_out = []
            return ""
        script = scripts.RESOLVE + ("TREE=$(resolve HEAD)\n" if committed_only else scripts.SNAPSHOT)
        script += 'FROM=$(resolve "$FROM")\n' if against else ""
        start = against or (committed_only and self.head) or self.baseline
        searches = self.finds_left_out and paths is None and not committed_only
        patch = await self._diff(script + left_out.FIND * searches, start, paths, binary=False)
        if not _is_text(patch):
            parts = await asyncio.to_thread(split_by_file, patch)
            unreadable = [path for path, part in parts.items() if not _is_text(part)]
            parts |= split_by_file(await self._diff(script, start, unreadable, binary=True))
            patch = b"".join(parts.values())
        if not _is_text(patch):
            raise InconclusiveError("the files changed while the patch was taken", cause=_CAPTURE_FAILED)
        return patch.decode()

    async def changed_paths(self) -> list[str]:
        """The paths that `diff()` would touch."""
        found = await self._run(scripts.SNAPSHOT + scripts.CHANGED_PATHS, {}, _CAPTURE_FAILED)
        return split_paths(found["paths"])

    async def apply(self, patch: str, *, cause: str = "model_patch_apply_failed") -> None:
        """Applies all of `patch` to the working tree, or nothing and raises."""
        self.check_paths(touched_paths(patch), cause)
        await apply_patch(self.environment, patch, root=self.root, cause=cause)

    async def apply_with_rejects(self, patch: str) -> bool:
        """Applies the hunks that fit, and says whether all did."""
        self.check_paths(touched_paths(patch), "model_patch_apply_failed")
        return await apply_patch(self.environment, patch, root=self.root, partly=True)

    async def restore(self, paths: Iterable[str], *, cause: str = "reset_tests_failed") -> None:
        """Gives `paths` their baseline state, deleting those that it lacks. Follows no symlink."""
        need_own_directory(self.environment, "Restoring the tests")
        if paths := list(paths):
            self.check_paths(paths, cause)
            await self._run(clearing(paths) + scripts.RESTORE, {"paths": join_paths(paths)}, cause)

    def check_paths(self, paths: Iterable[str], cause: str) -> None:
        """Raises unless all `paths` are in the part of the tree that we may change."""
        for path in paths:
            try:
                if not is_inside(inner_path(path), self.scope) and self.scope != ".":
                    raise ValueError(f"{path!r} is outside the working directory")
            except ValueError as error:
                raise InconclusiveError(f"{cause}: {error}", cause=cause) from None

    async def _diff(self, script: str, start: str, paths: list[str] | None, *, binary: bool) -> bytes:
        found = await self._run(
            script + scripts.DIFF + scripts.FINGERPRINT,
            {} if paths is None else {"paths": join_paths(paths)},
            _CAPTURE_FAILED,
            FROM=start,
            BINARY="true" if binary else "auto",
            SINCE=self._noted_at,
            ISOLATED=_switch(self.environment.isolated),
        )
        if "left_out" in found:
            listed = (path.removeprefix("./") for path in split_paths(found["left_out"]))
            readable = (encode(path).decode(errors="replace") for path in dict.fromkeys(listed))
            self.left_out = list(readable)[: left_out.SAMPLES]
        self.tampered |= _fingerprint(found) != self._fingerprint
        return found["patch"]

    async def _run(
        self, script: str, inputs: Mapping[str, bytes], cause: str, **variables: str
    ) -> dict[str, bytes]:
        variables |= {**self._places(), "SCOPE": self.scope}
        script = scripts.ISOLATE + scripts.PRIVATE + script
        return await run_script(
            self.environment, script, inputs={**self._inputs, **inputs}, cause=cause, variables=variables
        )

    def _places(self) -> dict[str, str]:
        return {"ROOT": self.root, "REAL": self.git_dir, "OBJECTS": self.objects, "BASE": self.baseline}


def work_root(repository: Repository | None, environment: Environment) -> str:
    """The top of what the task's work may change. On `local` that is only the working directory."""
    return repository.root if repository and environment.isolated else environment.cwd


async def commit_baseline(environment: Environment, files: Mapping[str, str] | None = None) -> None:
    """Makes the working directory a repository with one commit, unless it is in one or git is missing.

    `files` are first written into the working directory, and committed in either case, even if ignored.
    """
    script, inputs = _committing(environment, files or {})
    variables = {"WAS_EMPTY": ""}
    await run_in_repository(environment, script, inputs=inputs, variables=variables, cause="baseline_failed")


def _committing(environment: Environment, files: Mapping[str, str]) -> tuple[str, dict[str, bytes]]:
    need_own_directory(environment, "Committing a baseline")
    write, inputs = overwriting(files)
    inputs |= {**_LITTER, "paths": join_paths(files)}
    return write + scripts.AS_BASELINE_AUTHOR + scripts.COMMIT, inputs


async def apply_patch(
    environment: Environment,
    patch: str,
    *,
    root: str | None = None,
    partly: bool = False,
    cause: str = "model_patch_apply_failed",
) -> bool:
    """Applies `patch` in `root` or the working directory, which needs no repository, and says if all fitted.

    Unless `partly` is set, a patch that does not fit changes nothing and raises.
    """
    if not patch.strip():
        return True
    inputs = {
        **scripts.PRIVATE_INPUTS,
        "patch": encode(patch if patch.endswith("\n") else f"{patch}\n"),
        "rejects": join_paths(f"{path}.rej" for path in touched_paths(patch)),
    }
    variables = {"ROOT": root or environment.cwd, "OBJECTS": "", "BASE": "", "PARTLY": _switch(partly)}
    script = scripts.ISOLATE + scripts.PRIVATE + scripts.APPLY
    found = await run_script(environment, script, inputs=inputs, cause=cause, variables=variables)
    if "applied" not in found and not partly:
        said = found["log"][-4000:].decode(errors="replace").strip()
        raise InconclusiveError(f"the patch does not apply: {said}", cause=cause, output=said)
    return "applied" in found


async def run_in_repository(
    environment: Environment,
    script: str,
    *,
    cause: str,
    inputs: Mapping[str, bytes] | None = None,
    variables: Mapping[str, str] | None = None,
    as_root: bool = False,
) -> dict[str, bytes]:
    """For set-up: `run_script` with git on the real repository in `$ROOT`, which is empty without one."""
    switches = {
        "ISOLATED": _switch(environment.isolated),
        "OWNED": _switch(environment.owns_cwd),
        # A temporary directory of ours has nothing to do with a repository that it happens to be in.
        "CLIMB": _switch(environment.isolated or not environment.owns_cwd),
    }
    return await run_script(
        environment,
        scripts.ISOLATE + scripts.LOCATE + script,
        cause=cause,
        inputs=inputs,
        variables={**switches, **(variables or {})},
        as_root=as_root,
        timeout=1800,
    )


def _remembered(found: Mapping[str, bytes]) -> dict[str, bytes]:
    """The files that every later call starts from: the baseline's objects and ignore rules."""
    listing = split_paths(found.get("gitignores", b""))
    exclude = decode(found["exclude"])
    return {
        **_LITTER,
        **scripts.PRIVATE_INPUTS,
        **{f"git/objects/pack/{name}": data for name, data in found.items() if name.startswith("pack-")},
        "rules": encode(exclude + ignore.flatten(dict(zip(listing[::2], listing[1::2], strict=True)))),
        "ignored": encode(exclude + ignore.exactly(split_paths(found["ignored"]))),
    }


def _fingerprint(found: Mapping[str, bytes]) -> list[bytes]:
    """Without the files' paths, which differ while the history is hidden."""
    sums = [b" ".join(line.split(b" ")[:2]) for line in found["hooks"].splitlines()]
    return sorted([*sums, *filter(_RISKY_CONFIG.search, found["config"].splitlines())])


def _is_text(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()
    except UnicodeDecodeError:
        return False


def _switch(on: bool) -> str:
    return "1" if on else ""
