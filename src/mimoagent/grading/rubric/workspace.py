"""The judge's directory, and the copy from which the task's files are put back after it."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from mimoagent.environments.base import Environment
from mimoagent.worktree.script import TEMP_PREFIX, decode, join_paths, run_script, split_paths

_CAUSE = "judge_workspace_failed"

_CREATE = """
mkdir -p "${STEM%/*}/"
DIRECTORY=$(mktemp -d "$STEM.XXXXXXXXXX")
cp "$T"/files/* "$DIRECTORY"
printf %s "$DIRECTORY" >"$T/out/directory"
"""
_LIST = """
mkdir -p "$ROOT"; cd "$ROOT"
find . -type d -print0 >"$T/out/directories"
find . ! -type d ! -type s -print0 >"$T/out/files"
"""
# A copy, since git knows nothing of ignored build output, of .git itself, or of a plain directory.
_COPY = f"""
COPY=$(mktemp -d "${{T%/*}}/{TEMP_PREFIX}XXXXXX")
printf %s "$COPY" >"$T/out/copy"
cp -a "$ROOT/." "$COPY/tree" || {{ rm -rf "$COPY"; exit 1; }}
: >"$COPY/time"
"""
_CHANGED = """
find . ! -type d ! -type s -cnewer "$COPY/time" -print0 >"$T/out/changed" 2>/dev/null ||
  find . ! -type d ! -type s -newer "$COPY/time" -print0 >"$T/out/changed"
"""
_RESTORE = """
cd "$ROOT"
[ ! -s "$T/paths" ] || xargs -0 sh -c 'for path; do
    rm -rf "$path" || exit
    if [ -L "$0/$path" ] || [ -e "$0/$path" ]; then cp -a "$0/$path" "$path" || exit; fi
  done' "$COPY/tree" <"$T/paths"
"""


@dataclass(frozen=True, slots=True)
class Workspace:
    """Its methods raise `InconclusiveError`."""

    environment: Environment
    directory: str
    _variables: dict[str, str]
    _entries: set[tuple[str, str]]

    @classmethod
    async def create(cls, environment: Environment, stem: str, root: str, files: Mapping[str, bytes]) -> Self:
        """The directory's name is drawn now, after the agent has ended, so it cannot have prepared it."""
        variables, entries = {}, set[tuple[str, str]]()
        if root != "/":
            found = await run_script(
                environment, _LIST + _COPY, variables={"ROOT": root}, as_root=True, cause=_CAUSE
            )
            variables, entries = {"ROOT": root, "COPY": decode(found["copy"])}, _entries(found)
        inputs = {f"files/{name}": data for name, data in files.items()}
        made = await run_script(
            environment, _CREATE, inputs=inputs, variables={"STEM": stem.rstrip("/")}, cause=_CAUSE
        )
        return cls(environment, decode(made["directory"]), variables, entries)

    async def restore(self) -> None:
        """Puts back only what changed, so that a running service keeps the files that it has open."""
        if not self._variables:
            return
        found = await self._run(_LIST + _CHANGED)
        paths = {path for _, path in self._entries ^ _entries(found)} | set(split_paths(found["changed"]))
        outermost = sorted(path for path in paths if posixpath.dirname(path) not in paths)
        await self._run(_RESTORE, paths=join_paths(outermost))

    async def remove(self) -> None:
        await self._run('rm -rf "$DIRECTORY" ${COPY:+"$COPY"}')

    async def _run(self, script: str, **inputs: bytes) -> dict[str, bytes]:
        variables = {"COPY": "", **self._variables, "DIRECTORY": self.directory}
        return await run_script(
            self.environment, script, inputs=inputs, variables=variables, as_root=True, cause=_CAUSE
        )


def _entries(found: Mapping[str, bytes]) -> set[tuple[str, str]]:
    return {(kind, path) for kind in ("directories", "files") for path in split_paths(found[kind])}
