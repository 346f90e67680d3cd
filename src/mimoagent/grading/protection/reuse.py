"""Tells from a sandbox's changes, with no script, when a scan would find the same as an earlier one."""

import asyncio
import functools
import re
from collections.abc import Hashable
from dataclasses import dataclass
from fnmatch import translate

from mimoagent.environments.base import Environment
from mimoagent.environments.changes import Change
from mimoagent.environments.waiting import wait_at_most
from mimoagent.grading.protection.scan import NAMES, Content, Scan, fetch, is_cache, scan

_PATIENCE = 3
"""Seconds to wait for another sandbox's scan, which may have stalled."""
# Another `find` or C library could give another scan.
_PROGRAMS_AND_LIBRARIES = ("bin", "sbin", "*.so", "*.so.*")
_MATTERS = re.compile("|".join(map(translate, (*NAMES, *_PROGRAMS_AND_LIBRARIES)))).match


@dataclass(frozen=True, slots=True)
class Baseline:
    scan: Scan
    contents: dict[str, Content]
    key: Hashable | None
    """While `scan_key` gives this, another scan would find the same. None if that cannot be told."""


@dataclass(slots=True)
class _Shared:
    first_has_ended: asyncio.Future[None] | None = None
    baseline: Baseline | None = None


async def baseline_of(environment: Environment, root: str) -> Baseline:
    """Of the sandboxes that have one key, as many tasks on one image do, only the first is scanned."""
    key, loop = await scan_key(environment, root), asyncio.get_running_loop()
    if key is None:
        return await _take(environment, root, key)
    shared, has_ended = _shared_by(loop, key), loop.create_future()
    if shared.first_has_ended:
        await wait_at_most(_PATIENCE, shared.first_has_ended)
    else:
        shared.first_has_ended = has_ended
    try:
        baseline = shared.baseline or await _take(environment, root, key)
        if baseline.key:
            shared.baseline = baseline
        return baseline
    finally:
        has_ended.set_result(None)


async def scan_key(environment: Environment, root: str) -> Hashable | None:
    """All that a scan of `root` depends on. None if the backend cannot tell."""
    if (changes := await environment._changes()) is None:
        return None
    user, entries = environment.spec.user, frozenset(filter(may_matter, changes.entries))
    variables = frozenset(environment._variables_of(user).items())
    return changes.image, entries, root, environment.cwd, user, variables


def may_matter(change: Change) -> bool:
    """A directory, a symlink or a deletion may, whatever its name, as it decides where the scan looks."""
    # No scan enters git's objects, and their directories differ with each task's files.
    if "/.git/objects/" in change.path:
        return False
    return not change.is_plain or any(map(_MATTERS, change.path.split("/")))


async def _take(environment: Environment, root: str, key: Hashable | None) -> Baseline:
    found = await scan(environment, root)
    sources = {path: entry for path, entry in found.entries.items() if not is_cache(path)}
    contents = await fetch(environment, sources)
    # A service that set-up started may have changed something meanwhile.
    holds = key and found.is_repeatable and key == await scan_key(environment, root)
    return Baseline(found, contents, key if holds else None)


@functools.lru_cache(maxsize=16)
def _shared_by(loop: asyncio.AbstractEventLoop, key: Hashable) -> _Shared:
    """The same object for all who ask with a key, as long as that is among the latest."""
    return _Shared()
