"""A snapshot is a copy of a sandbox's upper layer. A sandbox that starts from it gets a copy in turn.

As a further layer it would need no second copy, but its directories could not be renamed and its hard links
would part at the first write.

    scratch/NAME/  one that ends with its owner
    kept/NAME/     one that stays until `gc`
"""

import os
import re
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec

from mimoagent.environments.daemonless.programs import bare_environment, failure_of
from mimoagent.environments.daemonless.store import Image, Store
from mimoagent.environments.daemonless.users import UserNamespace
from mimoagent.environments.owner import is_dead, owner_of
from mimoagent.environments.snapshots import SNAPSHOT_MISSING
from mimoagent.environments.spec import Leftover
from mimoagent.errors import InfraError, SnapshotError

HOSTS_PROGRAMS = ("/bin", "/lib", "/lib64", "/usr", "/nix")
_ID = re.compile(r"(scratch|kept)/mimoagent-[0-9a-f]{12}")
_FILES, _FACTS = "files", "snapshot.json"
_TIMEOUT = 1800
# Naming the attributes makes their loss an error. They mark the directories that hide the image's.
_COPY = "cp -a --preserve=xattr --reflink=auto /from/. /to"
_CHECK_SIZE = """size=$(du -sk /from) && size=$((${size%%[!0-9]*} * 1024)) || exit
[ $size -le "$1" ] ||
  { echo "its changes take $size bytes, more than environment.max_snapshot_size" >&2; exit 1; }
"""

_owned: dict[str, AsyncExitStack] = {}


class _Facts(msgspec.Struct):
    layers: list[str]
    run: str
    owner: str


async def save(
    store: Store, users: UserNamespace, upper: Path, image: Image, run: str, *, kept: bool, max_bytes: int
) -> str:
    """Raises `SnapshotError` or `OSError`."""
    async with AsyncExitStack() as held:
        scratch = await held.enter_async_context(store.scratch.directory(run))
        (saved := scratch / "snapshot").mkdir()
        (saved / _FILES).mkdir()
        (saved / _FACTS).write_bytes(msgspec.json.encode(_Facts(image.layers, run, owner_of(os.getpid()))))
        if complaint := await _copy(users, upper, saved / _FILES, _CHECK_SIZE, str(max_bytes)):
            raise SnapshotError(complaint)
        if kept:
            (store.root / "kept").mkdir(exist_ok=True)
            saved.rename(store.root / "kept" / scratch.name)
            return f"kept/{scratch.name}"
        _owned[snapshot_id := f"scratch/{scratch.name}"] = held.pop_all()
        return snapshot_id


async def restore(store: Store, users: UserNamespace, snapshot_id: str, image: Image, upper: Path) -> None:
    """Fills the upper layer of a sandbox that has not started yet."""
    saved = _directory(store, snapshot_id)
    if not (saved and (facts := _read(saved))):
        complaint: str | None = "it is gone"
    elif facts.layers != image.layers:
        complaint = "the image has changed since"
    else:
        complaint = await _copy(users, saved / _FILES, upper)
        # `cp` reports no error for the files that `gc` removed before it had listed them.
        complaint = complaint if saved.exists() else "it was removed meanwhile"
    if complaint:
        raise InfraError(f"cannot restore the snapshot {snapshot_id}: {complaint}", cause=SNAPSHOT_MISSING)


async def remove(store: Store, snapshot_id: str) -> None:
    if held := _owned.pop(snapshot_id, None):
        await held.aclose()
    elif (saved := _directory(store, snapshot_id)) and saved.exists():
        # It is moved first, so that nobody finds half of it.
        async with store.scratch.directory() as trash:
            saved.rename(trash / "snapshot")


def kept_by_the_dead(store: Store) -> list[Leftover]:
    found = {f"kept/{path.name}": _read(path) for path in store.root.glob("kept/mimoagent-*")}
    return [
        Leftover(name, name, facts.run or None)
        for name, facts in found.items()
        if facts and is_dead(facts.owner)
    ]


def _directory(store: Store, snapshot_id: str) -> Path | None:
    """An id may come from a run's files, so it is checked."""
    if not (match := _ID.fullmatch(snapshot_id)):
        return None
    return store.root / snapshot_id / ("snapshot" if match[1] == "scratch" else "")


def _read(saved: Path) -> _Facts | None:
    try:
        return msgspec.json.decode((saved / _FACTS).read_bytes(), type=_Facts)
    except (OSError, msgspec.DecodeError):
        return None


async def _copy(users: UserNamespace, source: Path, target: Path, check: str = "", *words: str) -> str | None:
    """The complaint, if it fails. `cp` sees nothing else of the host but its programs, since a process in the
    sandbox may swap a directory for a symlink meanwhile."""
    view = [word for path in HOSTS_PROGRAMS for word in ("--ro-bind-try", path, path)]
    view += ["--ro-bind", str(source), "/from", "--bind", str(target), "/to"]
    argv = [*users.as_owner, "bwrap", *view, "--cap-add", "ALL", "--die-with-parent", "--"]
    return await failure_of(
        [*argv, "/bin/sh", "-c", check + _COPY, "sh", *words], _TIMEOUT, bare_environment()
    )
