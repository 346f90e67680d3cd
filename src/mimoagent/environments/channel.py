"""The host's end of one shell in the sandbox, which runs executor.sh and serves one call at a time."""

import asyncio
import contextlib
import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources

from mimoagent import clock
from mimoagent.environments.commands import START_SHELL, Command, encode
from mimoagent.environments.framing import Frame
from mimoagent.environments.spec import CommandResult
from mimoagent.environments.stream import Stream

_EXECUTOR = resources.files(__package__).joinpath("executor.sh").read_text()
_EXECUTOR += f"_m_exec() {{{START_SHELL}}}\n"
_SHORT_REPLY = 1 << 16
_KEPT_NOISE = 1000


@dataclass(frozen=True, slots=True)
class Shell:
    """What the shell says of itself."""

    pid: int
    session: int
    uid: int
    lock_limit: int | None
    home: str
    directory: str


@dataclass(frozen=True, slots=True)
class Targets:
    """The processes with one of `tags` (if `inverse`, all others but ours), `root`, and their families."""

    tags: range
    inverse: bool = False
    root: int = 0


class Channel:
    shell: Shell

    def __init__(self, stream: Stream, user: str | None) -> None:
        self.user = user
        self.usable = True
        """False once the stream has ended, or a call was given up."""
        self._stream = stream
        self._frame: Frame | None = None
        self._news = asyncio.Event()
        self._noise = b""
        self._may_be_noisy = True
        self._reader = asyncio.create_task(self._read())

    async def greet(self, timeout: float) -> bool:
        """Starts the executor, and says whether it answered."""
        result = await self._call("_m_hello", "", timeout, before=_EXECUTOR)
        try:
            pid, session, uid, limit, home, directory, _ = os.fsdecode(result.data).split("\0")
            lock_limit = int(limit) if limit.isdecimal() else None
            self.shell = Shell(int(pid), int(session), int(uid), lock_limit, home, directory)
        except ValueError:
            return False
        return result.ok

    async def run(self, command: Command, tag: int, *, own_home: bool) -> CommandResult:
        env = {"HOME": self.shell.home, **command.env} if own_home else command.env
        variables = " ".join(f"{name}={shlex.quote(value)}" for name, value in env.items())
        steps = [
            command.enter_cwd(),
            # Where /bin/sh is bash, it complains of a locale that is not installed.
            f"export {variables} 2>&-" if env else ":",
            shlex.join(["eval" if command.internal else "_m_exec", command.text, *command.functions]),
        ]
        return await self._call(
            "_m_run",
            f"{tag} {len(command.stdin)}",
            command.timeout,
            before=f"_m_command() {{ {'; '.join(steps)}; }}; ",
            stdin=command.stdin,
            limit=command.max_output,
        )

    async def sweep(
        self, targets: Targets, *, kill: bool, ours: Iterable[int | str], exclusive: bool, timeout: float
    ) -> tuple[int, int] | None:
        """How many processes it found and how many it may not kill, or None if the channel broke."""
        arguments = (
            f"{9 if kill else 0} {targets.tags.start} {targets.tags.stop - 1} {targets.inverse:d} "
            f"{targets.root} '{' '.join(map(str, ours))}' {exclusive:d}"
        )
        self._may_be_noisy = True
        result = await self._call("_m_sweep", arguments, timeout)
        found, _, refused = result.data.partition(b" ")
        if result.ok and found.isdigit() and refused.isdigit():
            return int(found), int(refused)
        self.usable = False
        return None

    async def close(self) -> None:
        self.usable = False
        try:
            await self._stream.close()
        finally:
            self._reader.cancel()

    @property
    def outage(self) -> float:
        return self._stream.outage

    @property
    def reopens(self) -> bool:
        return self._stream.reopens

    @property
    def complaint(self) -> str:
        """Why the shell may not have answered."""
        return self._stream.stderr or self._noise.decode(errors="replace").strip() or "no answer"

    async def _call(
        self,
        function: str,
        arguments: str,
        timeout: float,
        *,
        before: str = "",
        stdin: bytes = b"",
        limit: int = _SHORT_REPLY,
    ) -> CommandResult:
        # A start marker is one more packet through the engine, so it is asked for only when it is needed.
        self._frame = frame = Frame(limit, announced=self._may_be_noisy or bool(stdin))
        announce = "" if frame.started else f"printf '%s<' {frame.nonce}; "
        self.usable = False
        try:
            async with clock.timeout(timeout, lambda: self._stream.outage):
                with contextlib.suppress(OSError):
                    request = f"{before}{announce}{function} {frame.nonce} {arguments}\n"
                    await self._converse(frame, encode(request), stdin)
        except TimeoutError:
            return frame.result("timeout")
        finally:
            self._frame = None
        return frame.result("stream_lost")

    async def _converse(self, frame: Frame, request: bytes, stdin: bytes) -> None:
        await self._stream.write(request)
        if stdin:
            # The shell reads ahead, so the input must wait until it has read the call.
            while not frame.started:
                await self._wait_for_news()
            await self._send_until_ended(stdin)
        while frame.status is None:
            await self._wait_for_news()
        self._stream.acknowledge()
        self._may_be_noisy = frame.left_processes
        if frame.left_processes:
            await self._stream.write(f"_m_renew_relay {frame.nonce}\n".encode())
        self.usable = not self._reader.done()

    async def _send_until_ended(self, data: bytes) -> None:
        sending = asyncio.create_task(self._stream.write(data))
        try:
            await asyncio.wait([sending, self._reader], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not sending.cancel():
                sending.result()

    async def _wait_for_news(self) -> None:
        if self._reader.done():
            raise BrokenPipeError("the stream has ended")
        self._news.clear()
        await self._news.wait()

    async def _read(self) -> None:
        """Reads between calls too, to drop stray output and to notice the stream's end in time."""
        try:
            while data := await self._stream.read():
                if not (frame := self._frame):
                    continue
                was_started = frame.started
                frame.feed(data)
                if not frame.started:
                    self._noise = (self._noise + data)[-_KEPT_NOISE:]
                elif frame.status is not None or not was_started:
                    self._news.set()
        finally:
            self.usable = False
            self._news.set()
