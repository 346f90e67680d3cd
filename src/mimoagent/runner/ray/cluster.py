"""All that touches Ray: the connection, and calls to an actor."""

import asyncio
import logging
import math
import os
import socket
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlsplit

from mimoagent.config import extras
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InfraError, InputError
from mimoagent.rollout.outcome import Failure
from mimoagent.runner.options import require_at_least
from mimoagent.runner.ray.actor import RolloutActor
from mimoagent.runner.ray.messages import stopping

log = logging.getLogger(__name__)

_PORT = 6379
_ACTORS = 8
_CONNECT_TIMEOUT = 10
_CALLS_BESIDE_ROLLOUTS = 8


class ActorLostError(Exception):
    """Its process or its node has died, or can no longer be reached."""


@dataclass(frozen=True, slots=True)
class Cluster:
    address: str
    actors: int
    cpus_per_actor: float

    @classmethod
    def of(cls, address: str | None, actors: int | None, cpus: float | None) -> Self | None:
        """From the options as a user gives them. None without an address."""
        require_at_least(1, num_actors=actors)
        if address is not None:
            return cls(address, actors or _ACTORS, 1 if cpus is None else cpus)
        if actors is not None or cpus is not None:
            raise InputError("--num-actors and --actor-num-cpus need --ray-address")
        return None

    def __post_init__(self) -> None:
        if not 0 <= self.cpus_per_actor < math.inf or (self.cpus_per_actor > 1 and self.cpus_per_actor % 1):
            raise InputError(f"--actor-num-cpus must be from 0 to 1, or whole, not {self.cpus_per_actor}")
        self._head()
        _ray()

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """A connection that the caller's program has made already is used, and left open."""
        ray, loop = _ray(), asyncio.get_running_loop()
        if ray.is_initialized():
            yield
            return
        # In the main thread Ray would take over SIGTERM. A private instance dies with its thread.
        with ThreadPoolExecutor(1, "ray") as thread:

            async def disconnect() -> None:
                await loop.run_in_executor(thread, ray.shutdown)

            try:
                await loop.run_in_executor(thread, self._connect)
                yield
            finally:
                await uninterrupted(disconnect())

    def _connect(self) -> None:
        ray, address, wanted = _ray(), self.address, self.actors * self.cpus_per_actor
        private = {"num_cpus": math.ceil(wanted), "include_dashboard": False} if address == "local" else {}
        try:
            # Try the head first, because Ray itself would go on trying for many minutes.
            if head := self._head():
                socket.create_connection(head, _CONNECT_TIMEOUT).close()
                address = f"[{head[0]}]:{head[1]}" if ":" in head[0] else f"{head[0]}:{head[1]}"
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **private)
        except Exception as error:  # noqa: BLE001 (Ray raises many kinds)
            raise InfraError(
                f"cannot connect to Ray at {self.address}: {error}\n"
                "Run this on a node of a running cluster, or give `--ray-address local` for a private one.",
                cause="ray_unreachable",
                fatal=True,
            ) from None
        if (cpus := ray.cluster_resources().get("CPU", 0)) < wanted:
            log.warning(
                "%d actors need %g CPUs, and the cluster has %g. Those that do not fit wait for more; "
                "or lower --num-actors or --actor-num-cpus.",
                *(self.actors, wanted, cpus),
            )

    def _head(self) -> tuple[str, int] | None:
        if self.address in ("auto", "local"):
            return None
        try:
            parts = urlsplit(f"//{self.address}")
            if parts.hostname and parts.netloc == self.address:
                return parts.hostname, parts.port or _PORT
        except ValueError:
            pass
        raise InputError(f"--ray-address must be auto, local, HOST or HOST:PORT, not {self.address!r}")


class Remote:
    """A `RolloutActor` somewhere in the cluster. It starts when there is room, and dies with the driver."""

    def __init__(self, cluster: Cluster, name: str, capacity: int) -> None:
        self.name = name
        self._ray = ray = _ray()
        self._handle = ray.remote(
            num_cpus=cluster.cpus_per_actor,
            # Beside those that run, as many requests may be on their way out, each with a call to cancel it.
            max_concurrency=3 * capacity + _CALLS_BESIDE_ROLLOUTS,
            scheduling_strategy="SPREAD",
        )(RolloutActor).remote()

    async def call(self, method: str, *arguments: object) -> Any:
        """Raises `ActorLostError`, or the error that stops the run."""
        errors = self._ray.exceptions
        try:
            answer = await getattr(self._handle, method).remote(*arguments)
        except errors.RayTaskError as error:
            raise InfraError(f"{self.name} failed: {error}", cause="actor_failed", fatal=True) from None
        except errors.RayError as error:
            raise ActorLostError(str(error)) from None
        if isinstance(answer, Failure):
            raise stopping(answer, self.name)
        return answer

    def kill(self) -> None:
        self._ray.kill(self._handle)


def pickled(value: object) -> bytes:
    """By value where a class cannot be imported. The actor unpickles it, so that it can say what it lacks."""
    try:
        data: bytes = _ray().cloudpickle.dumps(value)
    except Exception as error:  # noqa: BLE001
        raise InputError(f"a plug-in or a row cannot be sent to Ray's actors: {error}") from None
    return data


def _ray() -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Under `uv run`, Ray would upload the current directory, with its runs and keys, to every node.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    # Its handler would abort the driver on SIGTERM, while that removes the sandboxes.
    os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")
    with extras.required("ray", "--ray-address"):
        import ray
        import ray.cloudpickle
    return ray
