"""Runs commands over a backend's streams: one channel per command in flight, kept open for the next."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from typing import ClassVar, Protocol

from mimoagent.environments.channel import Channel, Shell, Targets
from mimoagent.environments.commands import Command, CommandRunner, Tags
from mimoagent.environments.spec import CommandResult
from mimoagent.environments.stream import Stream
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import InfraError, MimoagentError, SandboxWreckedError

SHELL = "/bin/sh"
_PATIENCE = 0.1
"""A call waits this long for a busy channel, about what a new one costs, before it opens another."""
_MAX_IDLE = 4
_ATTEMPTS = 2
_START_TIMEOUT = 600
_OPEN_TIMEOUT = 60
_SWEEP_TIMEOUT = 30


class Backend(Protocol):
    isolated: ClassVar[bool]

    async def open_shell(self, user: str | None) -> Stream: ...

    async def rule_out_host(self) -> bool: ...

    async def explain_loss(self, detail: str) -> MimoagentError: ...


class ChannelPool(CommandRunner):
    first: Shell
    """The shell of the image's own user."""

    def __init__(self, backend: Backend) -> None:
        self.exclusive = False
        """Whether every process that the sandbox can see is its own."""
        self.spare_untagged = False
        """Whether processes that no command started are left alone, whatever their session."""
        self._backend = backend
        self._channels: set[Channel] = set()
        self._idle: defaultdict[str | None, list[Channel]] = defaultdict(list)
        self._busy: Counter[str | None] = Counter()
        self._released: defaultdict[str | None, asyncio.Event] = defaultdict(asyncio.Event)
        self._sessions: set[int] = set()
        self._closing: set[asyncio.Task[None]] = set()
        self._sweeping = asyncio.Lock()
        self._closed = False

    @property
    def busy(self) -> bool:
        return any(self._busy.values())

    async def connect(self, stream: Stream | None = None) -> None:
        """Opens the first channel, on `stream` if starting the sandbox gave one to a shell."""
        try:
            channel = await self._greet(None, stream, _START_TIMEOUT)
        except OSError as error:
            raise InfraError(f"the sandbox did not start: {error}", cause="sandbox_start_failed") from None
        self.first = channel.shell
        self.tags = Tags(channel.shell.lock_limit)
        self._idle[None].append(channel)

    async def run(self, command: Command) -> CommandResult:
        channel = await self._acquire(self.identify(command.user))
        tag = self.tags.take()
        result = None
        try:
            result = await channel.run(command, tag, own_home=channel.shell.uid != self.first.uid)
        finally:
            outage = channel.outage
            self._release(channel)
            if result is None or result.reason != "ok":
                killing = uninterrupted(self._kill(Targets(range(tag, tag + 1), root=channel.shell.pid)))
                # A cancelled call stays cancelled, whatever has become of the sandbox.
                with contextlib.suppress(*([] if result else [MimoagentError])):
                    await killing
        if result.reason == "timeout" and channel.outage > outage and not channel.reopens:
            # The outage had begun unnoticed, so the command may well have ended in time.
            raise InfraError("a command's time ran out in an outage", cause="sandbox_lost")
        return result

    async def sweep(self, *, kill: bool) -> int:
        targets = Targets(self.tags.kept, inverse=True) if self.exclusive else Targets(self.tags.unkept)
        return await self._sweep(targets, kill=kill)

    async def count_all(self) -> int:
        """All processes but our own shells, kept ones too. It needs an `exclusive` sandbox."""
        return await self._sweep(Targets(range(0), inverse=True), kill=False)

    async def close(self) -> None:
        if self._sessions and not (self._closed or self._backend.isolated):
            with contextlib.suppress(MimoagentError):  # no container's end will take these with it
                await self._sweep(Targets(self.tags.all), kill=True)
        self._closed = True
        for channel in list(self._channels):
            self._discard(channel)
        await asyncio.gather(*self._closing, return_exceptions=True)

    def spare_session(self, session: int) -> None:
        """Takes the processes in it that no command started for ours, like those of our shells."""
        self._sessions.add(session)

    def identify(self, user: str | None) -> str | None:
        """None for the image's own user, by whatever name, so that it needs no second stream."""
        user = "0" if user == "root" else user
        return None if not user or user == str(self.first.uid) else user

    async def _kill(self, targets: Targets) -> None:
        """Ends a command and its shell. What hit that shell may have hit the idle ones, so they go too."""
        for idle in self._idle.values():
            while idle:
                self._discard(idle.pop())
        await self._sweep(targets, kill=True)

    async def _sweep(self, targets: Targets, *, kill: bool) -> int:
        async with self._sweeping:  # two at once could freeze each other
            found, refused = await self._sweep_as(self.identify("root"), targets, kill)
            for user in list(self._idle):  # root may have been denied the right to kill
                if refused:
                    _, refused = await self._sweep_as(user, targets, kill)
        if refused:
            raise SandboxWreckedError(f"{refused} processes in the sandbox cannot be killed")
        return found

    async def _sweep_as(self, user: str | None, targets: Targets, kill: bool) -> tuple[int, int]:
        attempt = 0
        while await self._may_try(attempt):
            channel = await self._acquire(user, fresh=attempt > 0)
            ours: list[int | str] = [*self._sessions, *(["untagged"] if self.spare_untagged else [])]
            try:
                counts = await channel.sweep(
                    targets, kill=kill, ours=ours, exclusive=self.exclusive, timeout=_SWEEP_TIMEOUT
                )
            finally:
                self._release(channel)
            if counts:
                return counts
            attempt += 1
        raise await self._backend.explain_loss("its processes cannot be stopped")

    async def _acquire(self, user: str | None, *, fresh: bool = False) -> Channel:
        channel = None if fresh else await self._wait_for_idle(user)
        self._busy[user] += 1
        try:
            return channel or await self._open(user)
        except BaseException:
            self._busy[user] -= 1
            raise

    async def _wait_for_idle(self, user: str | None) -> Channel | None:
        idle = self._idle[user]
        while True:
            while idle:
                if (channel := idle.pop()).usable:
                    return channel
                self._discard(channel)
            if not self._busy[user]:
                return None
            try:
                async with asyncio.timeout(_PATIENCE):
                    await self._released[user].wait()
            except TimeoutError:
                if not idle:
                    return None

    def _release(self, channel: Channel) -> None:
        self._busy[channel.user] -= 1
        if channel.usable and len(self._idle[channel.user]) < _MAX_IDLE:
            self._idle[channel.user].append(channel)
        else:
            self._discard(channel)
        if released := self._released.pop(channel.user, None):
            released.set()

    def _discard(self, channel: Channel) -> None:
        if channel in self._channels:
            self._channels.remove(channel)
            channel.usable = False
            closing = asyncio.create_task(channel.close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)

    async def _open(self, user: str | None) -> Channel:
        attempt = 0
        while await self._may_try(attempt):
            if self._closed:
                raise InfraError("the sandbox has been stopped", cause="sandbox_stopped")
            try:
                return await self._greet(user, None, _OPEN_TIMEOUT)
            except OSError as error:
                detail = f"no shell starts in it{f' as user {user}' if user else ''}: {error}"
            attempt += 1
        raise await self._backend.explain_loss(detail)

    async def _may_try(self, failures: int) -> bool:
        """The last try comes once the host is known to be well, so that its failure is the sandbox's."""
        if failures == _ATTEMPTS:
            return not self._closed and await self._backend.rule_out_host()
        return failures < _ATTEMPTS

    async def _greet(self, user: str | None, stream: Stream | None, timeout: float) -> Channel:
        channel = Channel(stream or await self._backend.open_shell(user), user)
        self._channels.add(channel)
        try:
            if not await channel.greet(timeout) or self._closed:
                await channel.close()
                raise ConnectionError(channel.complaint)
        except BaseException:
            self._discard(channel)
            raise
        self._sessions.add(channel.shell.session)
        return channel
