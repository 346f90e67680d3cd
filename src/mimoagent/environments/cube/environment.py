"""A sandbox that is a CubeSandbox microVM, with snapshots of its disk and memory."""

import contextlib
import copy
import dataclasses
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Self, TypeVar

from mimoagent.config import extras
from mimoagent.environments.base import RUN_LABEL, EnvironmentConfig
from mimoagent.environments.cube.config import CubeConfig
from mimoagent.environments.cube.envd import Envd, NoDaemonError
from mimoagent.environments.pool import ChannelPool
from mimoagent.environments.remote import RemoteEnvironment, as_user
from mimoagent.environments.remote.starting import BRIEFLY, Creation, wait_out
from mimoagent.environments.snapshots import Snapshot
from mimoagent.environments.spec import Leftover, SandboxSpec
from mimoagent.environments.stream import Stream
from mimoagent.errors import InfraError, InputError, MimoagentError, SandboxWreckedError

if TYPE_CHECKING:
    from mimoagent.environments.cube.api import Api, Created

log = logging.getLogger(__name__)
_warn_once = cache(log.warning)
T = TypeVar("T")


class CubeEnvironment(RemoteEnvironment):
    Config = CubeConfig
    own_processes = True
    config: CubeConfig

    def __init__(self, config: EnvironmentConfig, spec: SandboxSpec | None = None) -> None:
        super().__init__(config, spec)
        self._creation: Creation[Created] = Creation()
        self._envd: Envd | None = None
        self._failure: OSError | None = None

    @property
    def sandbox_id(self) -> str:
        return self._creation.made.id

    @classmethod
    def check_spec(cls, config: EnvironmentConfig, spec: SandboxSpec) -> None:
        super().check_spec(config, spec)
        if spec.build and not spec.image:
            raise InputError("the task has only a Dockerfile, and the cube backend runs only templates")
        needs = {"image": config.image_for(spec), "CPUs": spec.cpus, "memory": spec.memory_mb}
        for name in filter(needs.get, needs):
            _warn_once(f"On cube the template decides, and a task's {name} will not be as it asks")

    @classmethod
    async def check_engine(cls, config: EnvironmentConfig) -> None:
        # Listing tries the key, which the service's health check would not.
        await cls.sandboxes_of(config, "")

    @classmethod
    async def sandboxes_of(cls, config: EnvironmentConfig, run: str) -> list[Leftover]:
        api = cls(config)._api()
        ids = await wait_out("CubeSandbox", BRIEFLY, lambda: api.find(RUN_LABEL, run))
        return [Leftover(sandbox_id, sandbox_id, run) for sandbox_id in ids]

    @classmethod
    async def remove_leftovers(cls, config: EnvironmentConfig, leftovers: Iterable[Leftover]) -> None:
        for leftover in leftovers:
            await wait_out("CubeSandbox", BRIEFLY, partial(cls(config)._api().kill, leftover.id))

    async def create(self) -> None:
        api, origin = self._api(), self.spec.snapshot
        template = origin.id if origin else self.config.template_id or ""
        sandbox = await self._insist(lambda: self._creation.run(api.create(template, self.spec)))
        if not sandbox.is_guarded:
            _warn_once("CubeSandbox gave no access token, so whoever reaches its proxy can run commands")
        self._envd = Envd(sandbox.envd)

    async def destroy(self) -> None:
        envd, self._envd = self._envd, None
        if envd:
            await envd.close()
        if sandbox := await self._creation.settle():
            try:
                await self._api().kill(sandbox.id)
            except (OSError, InfraError) as error:
                log.warning("%s is left to its lease: %s", sandbox.id, error)

    async def renew_lease(self) -> None:
        await self._api().renew(self.sandbox_id)

    async def open_stream(self, argv: Sequence[str], user: str | None = None) -> Stream:
        if self._envd is None:
            raise InfraError("the sandbox is not running", cause="sandbox_stopped")
        # The lease does not bound this wait: the API renews it, while streams go through the proxy.
        if self._envd.trying_for >= self.config.lease:
            raise await self._give_up()
        try:
            stream = await self._envd.start(as_user(argv, user))
        except OSError as failure:
            self._failure = failure
            with contextlib.suppress(OSError):
                await self._state()  # This raises if the sandbox is gone.
            raise
        self._failure = None
        return stream

    async def explain_loss(self, detail: str) -> MimoagentError:
        if verdict := self.lease.verdict():
            return verdict
        try:
            state = await self.lease.persist(self._state)
        except MimoagentError as error:
            return error
        if state == "running":
            return SandboxWreckedError(f"the sandbox is broken: {detail}")
        return InfraError(f"the sandbox {self.sandbox_id} was lost: it is {state}", cause="sandbox_lost")

    async def snapshot(self) -> Snapshot:
        """Saves the disk and the memory, background processes included. Call it between commands."""
        async with self._detached():
            snapshot_id = await self._insist(lambda: self._api().snapshot(self.sandbox_id))
        return self.as_snapshot(snapshot_id)

    async def rollback(self, snapshot: Snapshot) -> None:
        """Puts this sandbox back as it was. Call it between commands."""
        async with self._detached():
            await self._insist(lambda: self._api().rollback(self.sandbox_id, snapshot.id))
        await self._resume(snapshot)

    def clone(self, snapshot: Snapshot) -> Self:
        """A new sandbox in that state, for `async with`. It has this one's network policy and labels."""
        return type(self)(self.config, dataclasses.replace(self.spec, cwd=snapshot.cwd, snapshot=snapshot))

    async def delete_snapshot(self, snapshot: Snapshot) -> None:
        await self._insist(lambda: self._api().delete_snapshot(snapshot.id))

    @contextlib.asynccontextmanager
    async def _detached(self) -> AsyncIterator[None]:
        """Ends our shells meanwhile, since every restored copy of them would stay for good."""
        old = self._started()
        assert isinstance(old, ChannelPool)
        if old.busy:
            raise RuntimeError("a command is still running in the sandbox")
        await old.close()
        try:
            yield
        finally:
            self._runner = new = ChannelPool(self)
            new.exclusive, new.spare_untagged = old.exclusive, old.spare_untagged
            await new.connect()
            new.tags = old.tags

    async def _resume(self, snapshot: Snapshot) -> None:
        """Here a snapshot holds the processes and the mounts too."""
        await super()._resume(snapshot)
        self._provided, self._started().tags = dict(snapshot.provided), copy.copy(snapshot.tags)

    async def _give_up(self) -> MimoagentError:
        detail = f"no stream to it worked for {self.config.lease} s: {self._failure or 'each broke at once'}"
        if isinstance(self._failure, NoDaemonError):
            return await self.explain_loss(detail)
        return InfraError(f"the sandbox {self.sandbox_id} was lost: {detail}", cause="sandbox_lost")

    async def _state(self) -> str:
        """Raises `InfraError` if the sandbox is gone."""
        return await self._api().state(self.sandbox_id)

    async def _insist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        return await wait_out("CubeSandbox", self.config.lease, attempt)

    def _api(self) -> "Api":
        with extras.required("cube", "environment_class: cube"):
            from mimoagent.environments.cube.api import Api
        return Api(self.config)
