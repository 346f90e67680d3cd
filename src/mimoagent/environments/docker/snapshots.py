"""A snapshot is an image that was committed from a container, and has its labels."""

import asyncio
import json
import re
import secrets
from contextlib import suppress
from typing import Any

from mimoagent.environments.base import RUN_LABEL
from mimoagent.environments.docker.engine import Engine
from mimoagent.environments.docker.new_files import CAN_LIST
from mimoagent.environments.owner import OWNER_LABEL
from mimoagent.environments.snapshots import SNAPSHOT_MISSING
from mimoagent.environments.spec import Leftover
from mimoagent.environments.waiting import uninterrupted
from mimoagent.environments.watchdog import CleanUp
from mimoagent.errors import InfraError, MimoagentError, SnapshotError

OWNED, KEPT = "mimoagent-snapshot", "mimoagent-kept"
NAME = re.compile(rf"({OWNED}|{KEPT}):[0-9a-f]{{16}}")
_BASE_LABEL = "mimoagent-image"
"""The id of the task's image, on which the snapshot lies."""
# Unlike a label, an image's comment is not handed on to the images that others make from it.
_COMMENT = "A snapshot of a mimoagent sandbox"
# Others, such as gVisor, may keep a container's changes to themselves, and a commit would lose them unseen.
_RUNTIMES = ("runc", "crun", "nvidia", "io.containerd.runc.v2")
# Pruning would take along the task's own image, if that has no tag.
_REMOVE = ["rmi", "--no-prune", "--"]
# The engine refuses until it has removed the dead owner's containers.
_KEEP_TRYING = 'for try in 1 2 3 4 5; do "$@" && break; sleep 2; done'
_TIMEOUT = 1800
# It prints what a commit may lose, going by the tools that would make or need it.
LOST_IN_A_COMMIT = f"""has() {{ command -v "$1" >/dev/null || command -v "$2" >/dev/null; }}
if has setfacl setfattr; then echo 'files may have access lists or extended attributes'
elif has make ninja && ! {CAN_LIST}; then echo 'a build may need exact file times, and find cannot list them'
fi"""

_clean_ups: dict[str, CleanUp] = {}


async def check(engine: Engine, container: str, max_bytes: int) -> str:
    """Gives the id of the task's image. Raises `SnapshotError` if the container is not to be committed."""
    reply = await engine.call("container", "inspect", "--size", container, timeout=_TIMEOUT)
    if not reply.ok:
        raise SnapshotError(f"cannot measure the sandbox: {reply.complaint}")
    [facts] = json.loads(reply.stdout)
    if (runtime := facts.get("OCIRuntime") or facts["HostConfig"]["Runtime"]) not in _RUNTIMES:
        raise SnapshotError(f"the runtime {runtime} may hide a container's changes from the engine")
    if (size := facts.get("SizeRw") or 0) > max_bytes:
        raise SnapshotError(f"its changes take {size:,} bytes, more than environment.max_snapshot_size")
    is_a_copy = NAME.search(facts["Config"]["Image"])
    return str(facts["Config"]["Labels"][_BASE_LABEL] if is_a_copy else facts["Image"])


async def check_base(engine: Engine, name: str, image: str) -> None:
    """Raises unless the snapshot lies on `image` as that is now, which newer tests may count on."""
    saved, current = await asyncio.gather(_inspect(engine, name), _inspect(engine, image))
    if not saved:
        raise InfraError(f"the engine has no snapshot {name}", cause=SNAPSHOT_MISSING)
    if not current or (saved[0]["Config"]["Labels"] or {}).get(_BASE_LABEL) != current[0]["Id"]:
        raise InfraError(f"the image has changed since {name} was saved", cause=SNAPSHOT_MISSING)


async def commit(engine: Engine, container: str, base: str, *, kept: bool) -> str:
    # The engine would finish a cancelled commit without us, and nobody would know of the image.
    saving = asyncio.create_task(_commit(engine, container, base, kept))
    try:
        return await asyncio.shield(saving)
    except asyncio.CancelledError:
        await uninterrupted(_discard(engine, saving))
        raise


async def _discard(engine: Engine, saving: asyncio.Task[str]) -> None:
    with suppress(MimoagentError):
        await remove(engine, await saving)


async def _commit(engine: Engine, container: str, base: str, kept: bool) -> str:
    name = f"{KEPT if kept else OWNED}:{secrets.token_hex(8)}"
    if not kept:
        argv = ["/bin/sh", "-c", _KEEP_TRYING, "sh", engine.client.executable, *_REMOVE]
        _clean_ups[name] = CleanUp(argv, name, engine.variables)
    # A pause could upset the services that the tests are about to use.
    options = ["--pause=false", f"--message={_COMMENT}", f"--change=LABEL {_BASE_LABEL}={base}"]
    reply = await engine.call("commit", *options, container, name, timeout=_TIMEOUT)
    if not reply.ok:
        await remove(engine, name)
        raise SnapshotError(f"cannot commit the container: {reply.complaint}")
    return name


async def exists(engine: Engine, name: str) -> bool:
    return bool(NAME.fullmatch(name) and await _inspect(engine, name))


async def remove(engine: Engine, name: str) -> None:
    if not NAME.fullmatch(name):
        return
    below = [image["Parent"] for image in await _inspect(engine, name)] if name.startswith(KEPT) else []
    reply = await engine.call(*_REMOVE, name, timeout=_TIMEOUT)
    if not reply.ok and await exists(engine, name):
        raise InfraError(f"cannot remove the snapshot {name}: {reply.complaint}", cause="engine_failed")
    if clean_up := _clean_ups.pop(name, None):
        clean_up.cancel()
    # A removed snapshot of the set-up loses only its name while kept sandboxes lie on top of it.
    for image in await _inspect(engine, *filter(None, below)):
        if image["Comment"] == _COMMENT and not image["RepoTags"]:
            await engine.call(*_REMOVE, image["Id"], timeout=_TIMEOUT)


async def owners(engine: Engine, repository: str) -> dict[Leftover, str]:
    """Of all snapshots of one kind: `OWNED` or `KEPT`."""
    reply = await engine.call("images", "--format={{.Tag}}", repository)
    if not reply.ok:
        raise InfraError(f"cannot list snapshots: {reply.complaint}", cause="engine_failed")
    names = list(filter(NAME.fullmatch, (f"{repository}:{tag}" for tag in reply.stdout.split())))
    found = {}
    for start in range(0, len(names), 200):  # Each answer has to fit into a reply.
        for image in await _inspect(engine, *names[start : start + 200]):
            labels = image["Config"]["Labels"] or {}
            for name in NAME.finditer(" ".join(image["RepoTags"])):
                found[Leftover(name[0], name[0], labels.get(RUN_LABEL))] = labels.get(OWNER_LABEL, "")
    return found


async def _inspect(engine: Engine, *images: str) -> list[dict[str, Any]]:
    """Those that exist."""
    if not images:
        return []
    return list(json.loads((await engine.call("image", "inspect", "--", *images)).stdout or "[]"))
