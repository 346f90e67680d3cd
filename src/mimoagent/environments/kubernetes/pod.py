"""One pod, from the request for it to the proof that it is gone."""

import asyncio
import contextlib
import dataclasses
import logging
import secrets
from collections.abc import Callable, Sequence

from mimoagent import clock
from mimoagent.environments.kubernetes import status
from mimoagent.environments.kubernetes.api import Json, RefusalError
from mimoagent.environments.kubernetes.cluster import CLIENT_LABEL, Cluster, back_off
from mimoagent.environments.kubernetes.config import KubernetesConfig
from mimoagent.environments.kubernetes.exec_stream import ExecStream
from mimoagent.environments.kubernetes.manifest import CONTAINER, undone_safeguards
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InfraError, MimoagentError, SandboxWreckedError

log = logging.getLogger(__name__)

PULL_RETRIES = 120
"""Seconds for the kubelet's first four tries: a busy node or registry often fails the first."""
_PULL_ADVICE = "Log in with environment.image_pull_secrets, or name a mirror in environment.image_prefix."
STATUS_LAG = 10
_END_LAG = 60
DELETION_CHECKS = 3
_DELETION_WAIT = 20
# The status and reason are those of any other refusal.
_QUOTA_MESSAGES = ("exceeded quota", "status unknown for quota")


class Pod:
    def __init__(self, cluster: Cluster, config: KubernetesConfig) -> None:
        self.name = f"mimoagent-{secrets.token_hex(8)}"
        self._cluster = cluster
        self._config = config
        self._path = f"{cluster.pods}/{self.name}"
        self._status = status.Status()
        self._may_exist = self._gone = False
        self._changed = asyncio.Event()

    async def start(self, manifest: Json) -> None:
        config = self._config
        manifest["metadata"]["name"] = self.name
        manifest["metadata"]["labels"][CLIENT_LABEL] = self._cluster.id
        self._cluster.observe(self.name, self._take)
        admitted = await self._create(manifest)
        self._cluster.expect(self.name)
        if undone := undone_safeguards(manifest, admitted):
            message = f"the cluster changes {', '.join(undone)} in our pods; exempt them from that policy"
            raise InfraError(message, cause="pod_refused", fatal=True)
        if not await self._reaches(lambda: self._status.scheduled, config.schedule_timeout):
            raise self._held_up(f"found no node in {config.schedule_timeout} s", "pod_unschedulable")
        await self._reaches(lambda: self._status.running or self._status.pull_failing, config.pull_timeout)
        if self._status.pull_failing:
            await self._wait_for_retried_pull()
        if not self._status.running:
            raise self._held_up(f"did not start in {config.pull_timeout} s", "sandbox_start_failed")

    async def exec(self, argv: Sequence[str]) -> ExecStream:
        """Raises `OSError`, or the error of a pod that has ended."""
        if self._status.end:
            raise self._status.end
        query = [("container", CONTAINER), *((name, "true") for name in ("stdin", "stdout", "stderr"))]
        query += [("command", word) for word in argv]
        try:
            return ExecStream(await self._cluster.api.open_socket(f"{self._path}/exec", query))
        except RefusalError as refusal:
            if refusal.status == 403:
                message = f"we may not exec in {self.name}; see deploy/kubernetes-rbac.yaml"
                raise InfraError(message, cause="engine_refused", fatal=True) from None
            with contextlib.suppress(RefusalError):
                await self._refresh()
            raise self._status.end or ConnectionError(f"exec was refused with {refusal}") from None

    async def explain_loss(self, detail: str) -> MimoagentError:
        """A pod that the cluster still vouches for, and in which nothing runs, was broken from inside."""
        if not await self._wait(lambda: self._status.end is not None, STATUS_LAG):
            try:
                await self._cluster.persist(self._refresh, self._config.lease)
            except (RefusalError, InfraError) as error:
                return InfraError(f"the pod {self.name} was lost: {detail}; {error}", cause="sandbox_lost")
        # A container's end shows before the pod's, and the pod's may name another cause.
        await self._wait(lambda: self._status.running or self._status.end is not None, _END_LAG)
        if self._status.end:
            return self._status.end
        if not self._status.ready:
            return InfraError(f"the pod {self.name} or its node was lost: {detail}", cause="sandbox_lost")
        return SandboxWreckedError(f"the sandbox is broken: {detail}")

    async def delete(self) -> None:
        """Never raises: a rollout's result must not be lost over what the lease and `gc` will mend."""
        try:
            if self._may_exist and not self._gone:
                await delete_pod(self._cluster, self.name)
                for _ in range(DELETION_CHECKS):
                    if not await self._wait(lambda: self._gone, _DELETION_WAIT):
                        await self._refresh()  # Ask directly, since the watch may have gone silent.
                if not self._gone:
                    log.warning("The pod %s is still terminating", self.name)
        except RefusalError as refusal:
            if refusal.status != 404:
                log.warning("Deleting the pod %s: %s", self.name, refusal)
        except (OSError, InfraError) as error:
            log.warning("Deleting the pod %s: %s", self.name, error)
        finally:
            self._cluster.forget(self.name)

    async def _create(self, manifest: Json) -> Json:
        """The pod as the cluster admitted it."""
        cluster, config = self._cluster, self._config

        async def post() -> Json:
            await cluster.take_turn(config.pods_per_second)
            self._may_exist = True
            try:
                # If it were cut short, the pod could appear after we have deleted it.
                return await uninterrupted(cluster.api.call("POST", cluster.pods, manifest))
            except RefusalError as refusal:
                if refusal.reason != "AlreadyExists":
                    raise
            return await cluster.api.call("GET", self._path)  # The answer to an earlier try was lost.

        deadline, pause = clock.now() + config.schedule_timeout, 1.0
        while True:
            try:
                return await cluster.persist(post, config.lease)
            except RefusalError as refusal:
                if refusal.status != 403 or not any(text in str(refusal) for text in _QUOTA_MESSAGES):
                    message = f"the cluster refuses the pod: {refusal}"
                    raise InfraError(
                        message, cause="pod_refused", fatal=refusal.status in (401, 404)
                    ) from None
                if clock.now() >= deadline:
                    message = f"no room in the quota for {config.schedule_timeout} s: {refusal}"
                    raise InfraError(message, cause="quota_exceeded") from None
            pause = await back_off(pause)

    async def _wait_for_retried_pull(self) -> None:
        """A pod shows the last failure while its next pull is under way, so a slow one is given up too."""
        timeout = self._config.pull_timeout
        await self._reaches(lambda: self._status.running, retries := min(PULL_RETRIES, timeout))
        if self._status.pull_throttled:
            # While it waits the pod keeps its place among those that start, which holds further pulls back.
            self._cluster.warn_once(f"Image pulls have met a rate limit, so pods wait. {_PULL_ADVICE}")
            await self._reaches(lambda: not self._status.pull_throttled, timeout - retries)
            if self._status.pull_throttled:
                message = f"pulls met a rate limit for {timeout} s: {self._status.hindrance}. {_PULL_ADVICE}"
                raise InfraError(message, cause="pull_rate_limited", fatal=True)
            await self._reaches(lambda: self._status.running, retries)
        if not self._status.running:
            raise self._held_up("cannot pull its image", "image_pull_failed")

    def _held_up(self, what: str, cause: str) -> InfraError:
        return InfraError(
            f"the pod {self.name} {what}: {self._status.hindrance or 'no reason given'}", cause=cause
        )

    async def _reaches(self, condition: Callable[[], bool], seconds: float) -> bool:
        reached = await self._wait(lambda: condition() or self._status.end is not None, seconds)
        if self._status.end:
            raise self._status.end
        return reached

    async def _wait(self, condition: Callable[[], bool], seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with clock.timeout(seconds):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()
        return condition()

    async def _refresh(self) -> None:
        try:
            self._take(await self._cluster.api.call("GET", self._path))
        except RefusalError as refusal:
            if refusal.status != 404:
                raise
            self._take(None)

    def _take(self, pod: Json | None) -> None:
        self._gone |= pod is None
        # The first cause of the pod's end is kept, even if the pod is deleted afterwards.
        if not self._status.end:
            self._status = (
                status.read_status(pod, self._status)
                if pod
                else dataclasses.replace(self._status, end=status.deleted(self.name))
            )
        self._changed.set()


async def delete_pod(cluster: Cluster, name: str) -> None:
    await cluster.persist(lambda: cluster.api.call("DELETE", f"{cluster.pods}/{name}"), 30)
