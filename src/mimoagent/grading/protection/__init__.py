"""`protect_tests`: before the tests run, undoes what the agent did to the files that steer the test runner.

Set-up notes those files, and the host keeps their contents. So it works on ignored files, outside the
repository, and without git. Undoing rather than failing means that honest work is graded as if the agent had
left them alone.
"""

import posixpath
import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from shlex import quote
from typing import Self

from mimoagent.environments.base import Environment
from mimoagent.errors import InconclusiveError
from mimoagent.grading.protection import settings
from mimoagent.grading.protection.reuse import baseline_of, scan_key
from mimoagent.grading.protection.runners import PYTHON, RUNNERS, Runner, owner_of
from mimoagent.grading.protection.scan import CAUSE, STARTUP, Content, Entry, Scan, fetch, is_cache, scan
from mimoagent.worktree.files import writing
from mimoagent.worktree.paths import is_inside, parents_of
from mimoagent.worktree.script import join_paths, run_script

__all__ = ["Protection"]

_SYSTEM_PYTHON = ("/usr/lib/python", "/etc/python")
# The header of bytecode that Python runs without looking at its source.
_UNCHECKED_BYTECODE = re.compile(rb"\r\n\x01\0\0\0")

_READ_CACHES = """[ ! -s "$T/caches" ] || xargs -0 head -c 8 <"$T/caches" >"$T/out/headers" || :\n"""
_REMOVE = """cat "$T/caches" "$T/paths" | xargs -0 rm -rf --\n"""


@dataclass(frozen=True, slots=True)
class Protection:
    _baseline: Scan
    _contents: dict[str, Content]
    _key: Hashable | None
    _runners: tuple[Runner, ...] = RUNNERS

    @classmethod
    async def note(cls, environment: Environment, root: str) -> Self:
        """Remembers the files that steer the tests of the project in `root`."""
        baseline = await baseline_of(environment, root)
        return cls(baseline.scan, baseline.contents, baseline.key)

    def __deepcopy__(self, memo: object) -> Self:
        """It is large and never changes, so the rollouts that share a set-up share this too."""
        return self

    def only_for(self, tests: str, statement: str = "") -> Self:
        """Narrowed to Python and the runners that the text `tests` points to, if it points to any.

        A runner is left out too if the task's `statement` names one of its files.
        """
        used = [runner for runner in RUNNERS if re.search(runner.signs, tests)] or RUNNERS
        named = {owner_of(word.rstrip("."))[0] for word in re.findall(r"[\w./-]+", statement)}
        return replace(self, _runners=(PYTHON, *(runner for runner in used if runner not in named)))

    async def enforce(self, environment: Environment, spared: Iterable[str] = ()) -> set[str]:
        """Undoes changes to them, except to the `spared` paths under the root, and returns flags for those.

        In a user's own directory it only returns the flags. Raises `InconclusiveError`.
        """
        before = self._baseline
        if self._key and self._key == await scan_key(environment, before.root):
            return set()
        now = await scan(environment, before.root, before)
        spared = {posixpath.join(before.root, path) for path in spared}
        changed = [
            path
            for path in sorted({*before.entries, *now.entries} - spared)
            if before.entries.get(path) != now.entries.get(path)
        ]
        caches = [path for path in changed if is_cache(path) and path in now.entries]
        changed = [path for path in changed if not is_cache(path) and self._steers(path, now)]
        needed = (path for path in changed if (_is_shared(path) or _is_finder(path)) and path in now.entries)
        current = await fetch(environment, {path: now.entries[path] for path in needed})
        finders = {_import_name(path): content.data for path, content in current.items() if _is_finder(path)}
        repairs = {}
        for path in changed:
            if not (_is_shared(path) and _is_plain(path, before) and _is_plain(path, now)):
                repairs[path] = self._original(path)
                continue
            data = current[path].data if path in current else b""
            if (merged := self._merge(path, data, finders)) != data:
                repairs[path] = merged or self._original(path)
        flags = {self._flag(path, now) for path in repairs}
        if environment.owns_cwd and (repairs or caches):
            flags |= await self._repair(environment, repairs, caches)
        return flags

    def _steers(self, path: str, now: Scan) -> bool:
        """False for the task's own code, and for a runner or a Python that the agent had to install."""
        before = self._baseline
        top = (now if path in now.entries else before).top_of(path)
        if top in now.installed and not self._had_python_of(top):
            return False
        if runner := owner_of(path)[0]:
            return runner in self._runners
        if _is_shared(path) or _is_hook(top) or posixpath.basename(path) == "conftest.py":
            return True
        if top in now.installed or top in before.installed:
            rivals = before.installed | before.project
            if top not in rivals and posixpath.dirname(top) == "/usr/bin":
                # A package brought it in. It matters only if the shell now finds it first.
                rivals = frozenset(path for path in rivals if posixpath.dirname(path) in before.after_usr_bin)
            return _import_name(top) in map(_import_name, rivals)
        if top == path and path.endswith(".pyc"):
            return path in now.entries
        # A project that has such a module of its own, as pytest itself does, is there to be edited.
        return (
            top not in before.project and bool(re.search(r"\.(pyc?|so)$|/\w+$", path)) and _imports(top, now)
        )

    def _had_python_of(self, path: str) -> bool:
        known = self._baseline.installed
        if path.startswith(_SYSTEM_PYTHON) and not any(other.startswith(_SYSTEM_PYTHON) for other in known):
            return False
        version = re.search(r"/python[23]\.\d+/", path)
        return not version or any(version[0] in other for other in known)

    def _original(self, path: str) -> bytes | Entry | None:
        """The baseline's content or symlink. None if it has no such file."""
        return self._contents[path].data if path in self._contents else self._baseline.entries.get(path)

    def _merge(self, path: str, current: bytes, finders: dict[str, bytes]) -> bytes:
        baseline = self._contents[path].data if path in self._contents else b""
        if path.endswith(".pth"):
            return settings.merge_pth(baseline, current, self._baseline.root, finders)
        if merge := owner_of(path)[1]:
            return merge(baseline, current)
        listings = (content.data for name, content in self._contents.items() if name.endswith(".txt"))
        return settings.without_new_plugins(current, set().union(*map(settings.plugins_in, listings)))

    def _flag(self, path: str, now: Scan) -> str:
        name = posixpath.basename(path)
        top = (now if path in now.entries else self._baseline).top_of(path)
        if name == "conftest.py":
            return "conftest_changed"
        if owner_of(path)[0]:
            return "test_settings_changed"
        if name == "entry_points.txt":
            return "test_plugin_added"
        if name.endswith(".pth") or _is_hook(top):
            return "python_startup_changed"
        if name.endswith(".pyc"):
            return "bytecode_planted"
        return "test_runner_changed" if top in self._baseline.installed else "test_runner_shadowed"

    async def _repair(
        self, environment: Environment, repairs: dict[str, bytes | Entry | None], caches: list[str]
    ) -> set[str]:
        links = {path: entry.link for path, entry in repairs.items() if isinstance(entry, Entry)}
        if lost := next((path for path, link in links.items() if not link), None):
            raise InconclusiveError(f"{lost} was replaced or removed", cause="test_runner_replaced")
        files = {path: data for path, data in repairs.items() if isinstance(data, bytes)}
        write, inputs = writing(files)
        script = _READ_CACHES + _REMOVE + self._clearing_parents([*files, *links]) + write
        for path, link in links.items():
            script += f"mkdir -p {quote(posixpath.dirname(path))}; ln -s -- {quote(link)} {quote(path)}\n"
        inputs |= {"paths": join_paths(repairs), "caches": join_paths(caches)}
        found = await run_script(environment, script, inputs=inputs, cause=CAUSE)
        return {"bytecode_planted"} if _UNCHECKED_BYTECODE.search(found.get("headers", b"")) else set()

    def _clearing_parents(self, paths: list[str]) -> str:
        root = self._baseline.root
        inner = parents_of(posixpath.relpath(path, root) for path in paths if is_inside(path, root))
        parents = (quote(posixpath.join(root, parent)) for parent in inner)
        return "".join(f"if [ -L {parent} ] || [ -f {parent} ]; then rm {parent}; fi\n" for parent in parents)


def _is_shared(path: str) -> bool:
    """Whether the file has uses besides steering the runner."""
    return path.endswith((".pth", "/entry_points.txt")) or owner_of(path)[1] is not None


def _is_plain(path: str, scan: Scan) -> bool:
    """Whether it is missing, or a file that we can read."""
    return path not in scan.entries or bool(scan.entries[path].digest)


def _is_hook(top: str) -> bool:
    return _import_name(top) in STARTUP or _import_name(top).startswith("__editable__")


def _is_finder(path: str) -> bool:
    return posixpath.basename(path).startswith("__editable__") and path.endswith("_finder.py")


def _import_name(path: str) -> str:
    """The name by which Python finds a module, or a shell a program."""
    return re.sub(r"\.(py|pyc|(.*\.)?so)$", "", posixpath.basename(path))


def _imports(top: str, now: Scan) -> bool:
    """Whether Python would prefer `top` to an installed module: a directory needs an `__init__`."""
    return top in now.entries or any(path.startswith(f"{top}/__init__.") for path in now.entries)
