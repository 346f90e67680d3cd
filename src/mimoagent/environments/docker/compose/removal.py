"""Removes projects by their label, so that it needs neither Compose nor the file."""

import asyncio
import re

from mimoagent.environments.base import RUN_LABEL
from mimoagent.environments.docker import facts
from mimoagent.environments.docker.client import Client
from mimoagent.environments.docker.engine import Engine
from mimoagent.environments.owner import OWNER_LABEL
from mimoagent.environments.pool import SHELL
from mimoagent.environments.spec import Leftover
from mimoagent.environments.watchdog import CleanUp
from mimoagent.errors import InfraError

PREFIX = "mimoagent-compose-"
PROJECT_NAME = re.compile(f"{PREFIX}[0-9a-f]+")
_PROJECT_LABEL = "com.docker.compose.project"
# $0 is the client, and the arguments are projects.
_REMOVE = f"""status=0
for project; do
  ours="--quiet --filter=label={_PROJECT_LABEL}=$project"
  ids=$("$0" ps --all $ours) && {{ [ -z "$ids" ] || "$0" rm --force --volumes $ids; }} || status=1
  for kind in volume network; do
    ids=$("$0" $kind ls $ours) && {{ [ -z "$ids" ] || "$0" $kind rm $ids; }} || status=1
  done
done"""
# An owner that is killed may leave calls under way, which make something after the first pass.
_REMOVE_TWICE = f"{_REMOVE}\nsleep 3\n{_REMOVE}"


def when_the_owner_dies(engine: Engine, project: str) -> CleanUp:
    return CleanUp([SHELL, "-c", _REMOVE_TWICE, engine.client.executable], project, engine.variables)


async def remove(engine: Engine, project: str) -> None:
    """Raises `InfraError`."""
    for pause in range(4):  # The engine refuses while it is still making or removing a container.
        await asyncio.sleep(pause)
        script = f"{_REMOVE}\nexit $status"
        if (
            reply := await Client(SHELL).call("-c", script, engine.client.executable, project, timeout=300)
        ).ok:
            return
    raise InfraError(f"cannot remove the project {project}: {reply.complaint}", cause="engine_failed")


async def owners(engine: Engine) -> dict[Leftover, str]:
    """Of our projects that still have a network or a volume. Their containers are listed like any other."""
    if (await facts.of(engine)).is_podman:
        return {}
    columns = "|".join(f'{{{{.Label "{key}"}}}}' for key in (_PROJECT_LABEL, OWNER_LABEL, RUN_LABEL))
    options = ["ls", f"--filter=label={OWNER_LABEL}", f"--format={columns}"]
    replies = await asyncio.gather(engine.call("network", *options), engine.call("volume", *options))
    if failed := next((reply for reply in replies if not reply.ok), None):
        raise InfraError(f"cannot list networks and volumes: {failed.complaint}", cause="engine_failed")
    rows = [line.split("|", 2) for reply in replies for line in reply.stdout.splitlines()]
    return {
        Leftover(row[0], row[0], row[2] or None): row[1] for row in rows if PROJECT_NAME.fullmatch(row[0])
    }
