"""What the sandboxes in one namespace of one cluster share: a client, a watch, and the pace of creation."""

import asyncio
import contextlib
import functools
import logging
import random
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from mimoagent import clock
from mimoagent.environments.kubernetes.api import Api, Json, RefusalError
from mimoagent.errors import InfraError

log = logging.getLogger(__name__)
T = TypeVar("T")

CLIENT_LABEL = "mimoagent-client"
_WATCH_SECONDS = 60
_LINGER = 30
_PAGE = 500
_LONGEST_PAUSE = 10

_Key = tuple[asyncio.AbstractEventLoop, str | None, str]
_clusters: dict[_Key, "Cluster"] = {}


class Cluster:
    api: Api

    def __init__(self, key: _Key) -> None:
        _, kubeconfig, self.namespace = self._key = key
        self.pods = f"/api/v1/namespaces/{self.namespace}/pods"
        self.id = secrets.token_hex(8)
        """The value of `CLIENT_LABEL` on the pods that we watch."""
        self.has_network_policy = False
        self.warn_once = functools.cache(log.warning)
        self._users = 0
        self._idle_since = 0.0
        self._next_turn = 0.0
        self._observers: dict[str, Callable[[Json | None], None]] = {}
        self._existing: set[str] = set()
        self._watching: asyncio.Task[None] | None = None
        self._connecting = asyncio.create_task(Api.connect(kubeconfig))

    @classmethod
    @contextlib.asynccontextmanager
    async def use(cls, kubeconfig: str | None, namespace: str) -> AsyncIterator["Cluster"]:
        key = (asyncio.get_running_loop(), kubeconfig, namespace)
        if not (self := _clusters.get(key)):
            self = _clusters[key] = cls(key)
        self._users += 1
        try:
            self.api = await asyncio.shield(self._connecting)
            yield self
        finally:
            self._users -= 1
            self._idle_since = time.monotonic()
            if not self._watching:
                await self._close_if_unused()

    def observe(self, name: str, observer: Callable[[Json | None], None]) -> None:
        """From before a pod is made, `observer` gets each state of it, and then None when it is gone."""
        self._observers[name] = observer
        self._watching = self._watching or asyncio.create_task(self._watch())

    def expect(self, name: str) -> None:
        """Says that the pod was made, so that its absence from a later list means something."""
        self._existing.add(name)

    def forget(self, name: str) -> None:
        self._observers.pop(name, None)
        self._existing.discard(name)

    async def take_turn(self, per_second: float) -> None:
        now = time.monotonic()
        turn = max(now, self._next_turn)
        self._next_turn = turn + 1 / per_second
        await asyncio.sleep(turn - now)

    async def persist(self, attempt: Callable[[], Awaitable[T]], seconds: float) -> T:
        """Waits out an outage of up to `seconds`. Raises `RefusalError` or `InfraError`."""
        deadline, pause = clock.now() + seconds, 0.2
        while True:
            try:
                return await attempt()
            except OSError as error:
                if clock.now() >= deadline:
                    message = f"the Kubernetes API at {self.api.host} cannot be used: {error}"
                    raise InfraError(message, cause="engine_lost", fatal=True) from None
            pause = await back_off(pause)

    async def list_pods(self, selector: str, take: Callable[[Json], None]) -> str:
        """Gives each pod to `take`, a page at a time, and returns the version of the list."""
        query = {"labelSelector": selector, "limit": str(_PAGE)}
        while True:
            page = await self.api.call("GET", self.pods, query=list(query.items()))
            for pod in page["items"]:
                take(pod)
            if not page["metadata"].get("continue"):
                return str(page["metadata"]["resourceVersion"])
            query["continue"] = page["metadata"]["continue"]

    async def _watch(self) -> None:
        """Goes on a little after the last sandbox, for the next. The end of the event loop ends it too."""
        following = asyncio.create_task(self._follow())
        try:
            while self._users or time.monotonic() - self._idle_since < _LINGER:
                await asyncio.sleep(_LINGER)
        finally:
            following.cancel()
            self._watching = None
            await self._close_if_unused()

    async def _follow(self) -> None:
        pause = 0.2
        while True:
            try:
                version = await self._catch_up()
                pause = 0.2
                while True:
                    version = await self._watch_from(version)
            except (OSError, RefusalError, InfraError) as error:
                log.debug("The watch of pods broke: %s", error)
            pause = await back_off(pause)

    async def _catch_up(self) -> str:
        missing = set(self._existing)

        def take(pod: Json) -> None:
            missing.discard(pod["metadata"]["name"])
            self._tell(pod["metadata"]["name"], pod)

        version = await self.list_pods(f"{CLIENT_LABEL}={self.id}", take)
        for name in missing:
            self._tell(name, None)
        return version

    async def _watch_from(self, version: str) -> str:
        query = [("labelSelector", f"{CLIENT_LABEL}={self.id}"), ("resourceVersion", version)]
        async for event in self.api.watch(self.pods, query, _WATCH_SECONDS):
            kind, pod = event["type"], event["object"]
            if kind == "ERROR":
                raise ConnectionError(pod.get("message"))
            version = pod["metadata"]["resourceVersion"]
            if kind != "BOOKMARK":
                self._tell(pod["metadata"]["name"], pod)
            if kind == "DELETED":
                self._tell(pod["metadata"]["name"], None)
        await asyncio.sleep(0.2)  # Pause, because a proxy may end every watch at once.
        return version

    def _tell(self, name: str, pod: Json | None) -> None:
        if observer := self._observers.get(name):
            observer(pod)

    async def _close_if_unused(self) -> None:
        if self._users or _clusters.get(self._key) is not self:
            return
        del _clusters[self._key]
        if not self._connecting.cancel() and not self._connecting.cancelled():
            with contextlib.suppress(InfraError):
                await self._connecting.result().close()


async def back_off(pause: float) -> float:
    """Sleeps about that long, and returns the next pause."""
    await asyncio.sleep(pause * random.uniform(0.5, 1))
    return min(2 * pause, _LONGEST_PAUSE)
