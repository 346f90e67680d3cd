"""What an engine says of itself and of a container's end. Docker and Podman say it in different forms."""

import json
import logging
import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mimoagent.environments.docker.config import DockerConfig
from mimoagent.environments.docker.engine import Address, Engine
from mimoagent.errors import InfraError

log = logging.getLogger(__name__)

_AS_JSON = "--format={{json .}}"
_CONTAINERD_ROOT = Path("/var/lib/containerd")
_LIMITS_IN_DOCKER = {"memory": "MemoryLimit", "cpu": "CpuCfsQuota", "pids": "PidsLimit"}


@dataclass(frozen=True, slots=True)
class Facts:
    is_podman: bool
    is_local: bool
    """Whether it sees our files: it is not on another machine, nor outside our own container."""
    roots: list[Path]
    unenforced: list[str]
    """The limits that it takes and ignores."""
    keeps_events: bool = True


@dataclass(frozen=True, slots=True)
class Ending:
    status: int | None = None
    killed: bool = False
    """By a call of the engine's API, which nothing in the container can make."""
    out_of_memory: bool = False


_known: dict[Address, Facts] = {}


async def of(engine: Engine) -> Facts:
    for _ in range(2):
        if engine.address in _known:
            break
        reply = await engine.client.call("info", _AS_JSON)
        try:
            _known[engine.address] = _read_info(json.loads(reply.stdout))
            engine.note_life()
        except (ValueError, LookupError, TypeError):
            await engine.require()
    if engine.address not in _known:
        raise _unfit(engine, f"its `info` is neither Docker's nor Podman's: {reply.complaint[-200:]}")
    return _known[engine.address]


def is_docker(engine: Engine) -> bool:
    """False for Podman, and for an engine that has not been asked yet."""
    return engine.address in _known and not _known[engine.address].is_podman


async def check(engine: Engine, config: DockerConfig) -> None:
    """Refuses an engine that lacks what rewards or the config rest on."""
    facts = await of(engine)
    window = "--stream=false" if facts.is_podman else "--until=2"
    if not (facts.keeps_events and (await engine.call("events", "--since=1", window, _AS_JSON)).ok):
        why = "its `events` cannot be read, so a wrecked sandbox could not be told from a lost one"
        raise _unfit(engine, why + ('. Set events_logger = "file" in containers.conf' * facts.is_podman))
    for name, asked in [("memory", config.memory_limit), ("cpu", config.cpu_limit)]:
        if asked and name in facts.unenforced:
            raise _unfit(engine, f"it has no {name} cgroup, and would ignore environment.{name}_limit")
    if facts.unenforced:
        log.warning("The engine lacks cgroups, so it ignores limits on: %s.", ", ".join(facts.unenforced))


async def storage(engine: Engine) -> list[Path]:
    """The directories that hold images and containers. For one that we may not see, its nearest parent."""
    facts = await of(engine)
    roots = facts.roots if facts.is_local else []
    return [next(filter(os.path.exists, [root, *root.parents])) for root in roots]


async def ending(engine: Engine, container: str) -> Ending | None:
    """What the engine recorded of a container's end, or None if its record cannot be read."""
    window = "--stream=false"
    if not (await of(engine)).is_podman:
        window = f"--until={(await engine.call('info', '--format={{.SystemTime}}')).stdout}"
    if window == "--until=":
        return None
    options = ["--since=1", window, f"--filter=container={container}", _AS_JSON]
    reply = await engine.call("events", *options)
    try:
        return _read_events(list(map(json.loads, reply.stdout.splitlines()))) if reply.ok else None
    except (ValueError, LookupError, TypeError):
        return None


def _read_info(info: dict[str, Any]) -> Facts:
    if host := info.get("host"):
        return Facts(
            is_podman=True,
            is_local=host["hostname"] == socket.gethostname(),
            roots=[Path(info["store"]["graphRoot"])],
            unenforced=[name for name in _LIMITS_IN_DOCKER if name not in (host["cgroupControllers"] or [])],
            keeps_events=host["eventLogger"] != "none",
        )
    if not info["ServerVersion"]:
        raise ValueError("only the client's half is filled in")
    # On containerd's image store the layers are not under Docker's root, and `data-root` does not move them.
    on_containerd = ["driver-type", "io.containerd.snapshotter.v1"] in (info.get("DriverStatus") or [])
    return Facts(
        is_podman=False,
        is_local=info["Name"] == socket.gethostname(),
        roots=[Path(info["DockerRootDir"]), *[_CONTAINERD_ROOT] * on_containerd],
        unenforced=[name for name, key in _LIMITS_IN_DOCKER.items() if info.get(key) is False],
    )


def _read_events(events: list[dict[str, Any]]) -> Ending:
    by_action = {event.get("Action") or event["Status"]: event for event in events}
    status = None
    if death := by_action.get("die"):
        status = int(death["Actor"]["Attributes"]["exitCode"])
    elif death := by_action.get("died"):
        status = death.get("ContainerExitCode", 0)
    out_of_memory = "oom" in by_action or bool(death and death.get("OOMKilled"))
    return Ending(status, "kill" in by_action or "stop" in by_action, out_of_memory)


def _unfit(engine: Engine, why: str) -> InfraError:
    return InfraError(f"{engine.client.executable} cannot be used: {why}.", cause="engine_unfit", fatal=True)
