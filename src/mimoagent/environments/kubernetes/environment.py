"""A sandbox that is a Kubernetes pod."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from mimoagent import clock
from mimoagent.config.block import describe
from mimoagent.environments.base import EnvironmentConfig
from mimoagent.environments.gpus import warn_of_gpu_types
from mimoagent.environments.kubernetes import network, upkeep
from mimoagent.environments.kubernetes.cluster import Cluster
from mimoagent.environments.kubernetes.config import KubernetesConfig, Routing
from mimoagent.environments.kubernetes.manifest import ImageUser, describe_pod
from mimoagent.environments.kubernetes.pod import Pod
from mimoagent.environments.pool import SHELL
from mimoagent.environments.remote import RemoteEnvironment, as_user, scripts
from mimoagent.environments.spec import CommandResult, Leftover, SandboxSpec
from mimoagent.environments.stream import Stream
from mimoagent.errors import InfraError, InputError, LimitExceededError, MimoagentError, SandboxWreckedError

log = logging.getLogger(__name__)

_WHO = """printf '%s %s %s\\n.' "$(id -u)" "$(id -g)" "$HOME" """
_image_users: dict[tuple[str, str | None], ImageUser] = {}


class KubernetesEnvironment(RemoteEnvironment):
    Config = KubernetesConfig
    gives_gpus = True
    own_processes = True
    config: KubernetesConfig

    def __init__(self, config: EnvironmentConfig, spec: SandboxSpec | None = None) -> None:
        super().__init__(config, spec)
        self._held = contextlib.AsyncExitStack()
        self._pod: Pod | None = None
        self._image_user: ImageUser | None = None
        self._exec_seconds: float | None = None
        """What the agent's commands have taken, while it is at work."""

    @property
    def pod_name(self) -> str:
        return self._running().name

    @classmethod
    def check_spec(cls, config: EnvironmentConfig, spec: SandboxSpec) -> None:
        super().check_spec(config := _own(config), spec)
        if spec.build and not spec.image:
            raise InputError(
                "the task has a Dockerfile, which the kubernetes backend cannot build: push the image and "
                "name it in the task, or pass --environment-class docker"
            )
        if not config.image_for(spec):
            raise InputError(
                "no image to run in a pod: give the task a docker_image or set environment.image, or pass "
                "--environment-class local"
            )
        warn_of_gpu_types(spec, "set environment.node_selector, or the row's routing.node_selector")
        if config.host_network and (config.block_network or spec.block_network):
            raise InputError("the network cannot be blocked for a pod with host_network")
        try:
            Routing.model_validate(spec.routing)
        except ValidationError as error:
            raise InputError(f"routing: {describe(error.errors()[0])}") from None

    @classmethod
    async def check_engine(cls, config: EnvironmentConfig) -> None:
        config = _own(config)
        pod = describe_pod(config, SandboxSpec(), [], None)
        changed = {name for name, value in config.pod_spec.items() if pod["spec"][name] != value}
        if overruled := sorted(changed - {"volumes"}):
            log.warning("environment.pod_spec cannot set %s; ignored", ", ".join(overruled))
        if not config.skip_precheck:
            await upkeep.check_access(config)

    @classmethod
    async def leftovers(cls, config: EnvironmentConfig) -> list[Leftover]:
        return await upkeep.find_leftovers(_own(config))

    @classmethod
    async def sandboxes_of(cls, config: EnvironmentConfig, run: str) -> list[Leftover]:
        return await upkeep.find_leftovers(_own(config), run)

    @classmethod
    async def remove_leftovers(cls, config: EnvironmentConfig, leftovers: Iterable[Leftover]) -> None:
        await upkeep.remove_leftovers(_own(config), leftovers)

    async def start(self) -> None:
        try:
            await super().start()
            if self._blocks_network:
                await network.check_blocked(self, self.config.network_probe)
        except SandboxWreckedError as error:
            raise InfraError(f"the sandbox did not start: {error}", cause="sandbox_start_failed") from None
        except InfraError as error:
            # One row's cluster being down is no reason to stop the others.
            error.fatal &= not self.spec.routing.get("kubeconfig")
            raise

    async def create(self) -> None:
        """An exec cannot choose its user, and set-up needs root. So an image with another USER, which shows
        only once it runs, is started again as root."""
        kubeconfig = Routing.model_validate(self.spec.routing).kubeconfig or self.config.kubeconfig
        cluster = await self._held.enter_async_context(Cluster.use(kubeconfig, self.config.namespace))
        if self._blocks_network:
            await network.ensure_policy(cluster, self.config.lease)
        image = (cluster.api.host, self.config.image_for(self.spec))
        self._image_user = _image_users.get(image)
        pod = await self._start_pod(cluster)
        if not self._image_user:
            self._image_user = _image_users[image] = await self._ask_for_user(cluster, pod)
            if self._image_user.uid:
                await pod.delete()
                await self._start_pod(cluster)

    async def destroy(self) -> None:
        pod, self._pod = self._pod, None
        async with self._held:
            if pod:
                await pod.delete()

    async def open_stream(self, argv: Sequence[str], user: str | None = None) -> Stream:
        if user in ("root", "0"):
            user = None
        elif not user and (own := self._image_user) and own.uid:
            user = f"{own.uid}:{own.gid}"
        return await self._running().exec(as_user(argv, user))

    async def explain_loss(self, detail: str) -> MimoagentError:
        return self.lease.verdict() or self.lease.blame(await self._running().explain_loss(detail))

    @property
    def agent_user(self) -> str | None:
        return self.spec.user or self.config.exec_user

    @contextlib.contextmanager
    def agent_at_work(self) -> Iterator[None]:
        spec, self._exec_seconds = self.spec, 0
        self.spec = dataclasses.replace(spec, user=self.agent_user)
        try:
            with super().agent_at_work():
                yield
        finally:
            self.spec, self._exec_seconds = spec, None

    async def execute(self, command: str, **options: Any) -> CommandResult:
        if (
            self._exec_seconds is not None
            and 0 < (budget := self.config.max_exec_budget) <= self._exec_seconds
        ):
            raise LimitExceededError(f"commands have used their {budget:g} s", stop_reason="exec_budget")
        began = clock.now()
        try:
            return await super().execute(command, **options)
        finally:
            if self._exec_seconds is not None:
                self._exec_seconds += clock.now() - began

    @property
    def _blocks_network(self) -> bool:
        return self.config.block_network or self.spec.block_network

    async def _start_pod(self, cluster: Cluster) -> Pod:
        self._pod = pod = Pod(cluster, self.config)
        await pod.start(describe_pod(self.config, self.spec, self.main_argv, self._image_user))
        return pod

    async def _ask_for_user(self, cluster: Cluster, pod: Pod) -> ImageUser:
        async def ask() -> ImageUser:
            try:
                stream, answer, _ = await scripts.start(lambda: pod.exec([SHELL]), _WHO, b"\n.")
                await stream.close()
                uid, gid, home = answer.decode(errors="replace").split(" ", 2)
                return ImageUser(int(uid), int(gid), home)
            except (scripts.RefusedError, ValueError) as error:
                raise await pod.explain_loss(f"`id` does not run in it: {error}") from None

        try:
            return await cluster.persist(ask, self.config.lease)
        except InfraError as error:
            # Perhaps only this node is out of reach, so a lost engine does not stop the run here.
            error.fatal &= error.cause != "engine_lost"
            raise

    def _running(self) -> Pod:
        if self._pod is None:
            raise InfraError("the sandbox has been stopped", cause="sandbox_stopped")
        return self._pod


def _own(config: EnvironmentConfig) -> KubernetesConfig:
    if isinstance(config, KubernetesConfig):
        return config
    return KubernetesConfig(**config.model_dump(exclude_unset=True))
