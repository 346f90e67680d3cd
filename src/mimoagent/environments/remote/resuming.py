"""The host's end of a shell that outlasts its connections; keeper.sh is the other.

Every byte arrives once, in both directions. After a break, the output that was in flight is read from a
spool in the sandbox, and the sandbox says how much input it got, so that only the rest is sent again.
"""

import asyncio
import contextlib
import logging
import secrets
from collections import deque
from collections.abc import Callable
from importlib import resources

from mimoagent import clock
from mimoagent.environments.remote import scripts
from mimoagent.environments.remote.lease import Lease, Outages
from mimoagent.environments.remote.notes import Notes
from mimoagent.environments.stream import Stream
from mimoagent.errors import MimoagentError

log = logging.getLogger(__name__)

_KEEPER = resources.files(__package__).joinpath("keeper.sh").read_text()
_SPOOLS = (5, 6)
_SPOOL_SIZE = 16 << 20
_PIECE = 1 << 18
_RELEASE_TIMEOUT = 5


class _Input:
    """What was written and may have to be sent again. It holds the writer's bytes, and copies none."""

    def __init__(self) -> None:
        self.sent = self.size = 0
        self._pieces: deque[tuple[int, bytes]] = deque()

    def add(self, data: bytes) -> None:
        self._pieces.append((self.size, data))
        self.size += len(data)

    def take(self) -> bytes:
        for start, data in self._pieces:
            if 0 <= (offset := self.sent - start) < len(data):
                self.sent += len(piece := data[offset : offset + _PIECE])
                return piece
        return b""

    def forget(self) -> None:
        self.sent = self.size
        self._pieces.clear()


class ResumingShell(Stream):
    """It mends its connection within `read`, so somebody must be reading, as a channel always is."""

    reopens = True

    def __init__(self, open_shell: scripts.OpenShell, lease: Lease, stopping: Callable[[], bool]) -> None:
        self._open_shell = open_shell
        self._lease = lease
        self._stopping = stopping
        self._notes = Notes(secrets.token_hex(12))
        self._keeper = 0
        self._connection: Stream | None = None
        self._number = 0
        """Of the latest connection."""
        self._ended = False
        self._unread = b""
        self._outages = Outages()

        self._anchor, self._spool = 0, _SPOOLS[0]
        """The last anchor that we saw, and the spool that holds all since."""
        self._next_anchor = 0
        self._recycling: asyncio.Task[None] | None = None

        self._input = _Input()
        self._fed = 0
        self._uncounted: set[int] = set()
        """Connections that carried input and have not said how much."""
        self._sending: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Raises `OSError`, or the error of a lost sandbox."""
        self._connection, keeper, self._unread = await self._lease.persist(
            lambda: scripts.start(self._open_shell, self._script("begin"), self._notes.encode("attached"))
        )
        if not (words := keeper.split()) or not words[-1].isdigit():
            await self.close()
            raise scripts.RefusedError("its shell ended at once")
        self._keeper = int(words[-1])

    @property
    def outage(self) -> float:
        return self._outages.seconds

    async def read(self) -> bytes:
        while not self._ended:
            data, self._unread = self._unread, b""
            if not data and self._connection:
                data = await self._connection.read()
            if not data:
                await self._resume()
            elif output := self._take(data):
                return output
        return b""

    async def write(self, data: bytes) -> None:
        if self._ended:
            raise BrokenPipeError("the stream has ended")
        self._input.add(data)
        self._send()

    def acknowledge(self) -> None:
        self._input.forget()

    async def close(self) -> None:
        was_open, self._ended = not self._ended, True
        if self._recycling:
            self._recycling.cancel()
        await self._disconnect()
        if was_open and self._keeper and not self._stopping():
            with contextlib.suppress(OSError, MimoagentError):
                async with clock.timeout(_RELEASE_TIMEOUT):
                    await scripts.run(self._open_shell, self._script("release"))

    def _script(self, call: str) -> str:
        return f"token={self._notes.token} keeper={self._keeper}\n{_KEEPER}\n{call}"

    def _take(self, data: bytes) -> bytes:
        output, notes = self._notes.split(data)
        for note, end in notes:
            match note:
                case ("anchor", number) if number == self._next_anchor:
                    if number != self._anchor:
                        self._anchor, self._spool = self._next_anchor, self._other_spool
                    self._notes.count_from(end)
                case ("fed", int(number), int(size)) if number in self._uncounted:
                    self._uncounted.remove(number)
                    self._input.sent = self._fed = self._fed + size
        if notes:
            self._send()
        if self._notes.position > _SPOOL_SIZE and not self._recycling:
            self._next_anchor += 1
            self._recycling = asyncio.create_task(self._recycle())
        elif self._recycling and self._recycling.done() and self._anchor == self._next_anchor:
            self._recycling = None
        return output

    @property
    def _other_spool(self) -> int:
        return sum(_SPOOLS) - self._spool

    async def _recycle(self) -> None:
        script = self._script(f"recycle {self._other_spool} {self._next_anchor}")
        try:
            await scripts.run(self._open_shell, script)
        except (OSError, MimoagentError):
            await asyncio.sleep(1)
            self._recycling = None

    def _send(self) -> None:
        if self._connection and self._uncounted <= {self._number} and not self._sending:
            self._sending = asyncio.create_task(self._send_all(self._connection))

    async def _send_all(self, connection: Stream) -> None:
        try:
            while piece := self._input.take():
                self._uncounted.add(self._number)
                await connection.write(piece)
        except OSError:
            await connection.close()  # The reader notices the closed connection, and opens a new one.
        else:
            self._sending = None

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if sending := self._sending:
            sending.cancel()
            self._sending = None
        if connection:
            await connection.close()

    async def _resume(self) -> None:
        try:
            with self._outages.counting(), self._lease.outages.counting():
                await self._disconnect()
                await self._lease.persist(self._reconnect)
        except (OSError, MimoagentError) as error:
            log.debug("A shell in the sandbox is lost: %s", error)
        if self._ended or not self._connection:
            self._ended = True
            await self._disconnect()
        self._send()

    async def _reconnect(self) -> None:
        """Opens a new connection to the shell. If the shell has ended, there is none afterwards."""
        if self._ended:
            return
        self._number += 1
        encode = self._notes.encode
        resumed = encode(f"resumed {self._number}")
        script = self._script(f"attach {self._number}")
        connection, keeper, live = await scripts.start(self._open_shell, script, encode("attached"))
        try:
            if not keeper.endswith(str(self._keeper).encode()):
                return
            # What comes before that note has a gap before it, so it is taken from the spool too.
            _, live = await scripts.read_until(connection, resumed, live)
            script = self._script(f"replay {self._spool}")
            replay, spool, _ = await scripts.start(self._open_shell, script, encode("replayed"))
            await replay.close()
            since_anchor = spool.partition(encode(f"anchor {self._anchor}"))[2]
            missed, whole, _ = since_anchor[self._notes.position :].partition(resumed)
            if whole:
                self._connection, self._unread = connection, missed + resumed + live
                log.info("The connection to the sandbox broke and was mended.")
        finally:
            if self._connection is not connection:
                await connection.close()
