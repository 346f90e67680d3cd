"""Finds and removes what our processes have made on an engine."""

import asyncio

from mimoagent.environments.base import RUN_LABEL
from mimoagent.environments.docker import compose, facts, snapshots
from mimoagent.environments.docker.engine import Engine
from mimoagent.environments.owner import OWNER_LABEL
from mimoagent.environments.spec import Leftover
from mimoagent.errors import InfraError


async def owners(engine: Engine) -> dict[Leftover, str]:
    """The owner of each container and Compose project, and of each snapshot that ends with its owner."""
    listings = _containers(engine), compose.owners(engine), snapshots.owners(engine, snapshots.OWNED)
    containers, projects, saved = await asyncio.gather(*listings)
    return containers | projects | saved


async def _containers(engine: Engine) -> dict[Leftover, str]:
    """The owner of each of ours."""
    # Older Podmans have no `.Label`, and Docker's `.Labels` is one string.
    label = "index .Labels" if (await facts.of(engine)).is_podman else ".Label"
    columns = ["{{.ID}}", "{{.Names}}", *(f'{{{{{label} "{key}"}}}}' for key in (OWNER_LABEL, RUN_LABEL))]
    listing = ["ps", "--all", f"--filter=label={OWNER_LABEL}", "--format=" + "|".join(columns)]
    if not (reply := await engine.call(*listing)).ok:
        raise InfraError(f"cannot list containers: {reply.complaint}", cause="engine_failed")
    rows = [row for line in reply.stdout.splitlines() if len(row := line.split("|", 3)) == 4]
    # An image committed from one of ours hands the label on to containers that are not ours.
    rows = [row for row in rows if row[1].startswith("mimoagent-")]
    return {Leftover(short_id, name, run or None): owner for short_id, name, owner, run in rows}


async def remove(engine: Engine, ids: set[str]) -> None:
    saved = set(filter(snapshots.NAME.fullmatch, ids))
    projects = set(filter(compose.PROJECT_NAME.fullmatch, ids))
    if containers := ids - saved - projects:
        await _remove_containers(engine, containers)
    for project in projects:
        await compose.remove(engine, project)
    for snapshot_id in saved:
        await snapshots.remove(engine, snapshot_id)


async def _remove_containers(engine: Engine, ids: set[str]) -> None:
    for _ in range(5):  # the engine refuses while it is removing one by itself
        reply = await engine.call("rm", "--force", "--volumes", *ids, timeout=60 + len(ids))
        if reply.ok or not (ids := ids & {leftover.id for leftover in await _containers(engine)}):
            return
        await asyncio.sleep(1)
    raise InfraError(f"cannot remove containers: {reply.complaint}", cause="engine_failed")
