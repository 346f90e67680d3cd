"""Tells from a sandbox's changes, with no script, when a scan would find the same as an earlier one."""

import re
from collections.abc import Hashable
from fnmatch import translate

from mimoagent.environments.base import Environment
from mimoagent.environments.changes import Change
from mimoagent.grading.protection.scan import NAMES

_IS_LOOKED_FOR = re.compile("|".join(map(translate, NAMES))).match


async def view_of(environment: Environment, root: str) -> Hashable | None:
    """All that a scan of `root` depends on. None if the backend cannot tell."""
    if (changes := await environment._changes()) is None:
        return None
    user = environment.spec.user
    variables = frozenset(environment._variables_of(user).items())
    return (
        changes.image,
        frozenset(filter(may_be_seen, changes.entries)),
        root,
        environment.cwd,
        user,
        variables,
    )


def may_be_seen(change: Change) -> bool:
    """A directory, a symlink or a deletion may, whatever its name, as it decides where the scan looks."""
    if "/.git/objects/" in change.path:
        return False
    return not change.is_plain or any(map(_IS_LOOKED_FOR, change.path.split("/")))
