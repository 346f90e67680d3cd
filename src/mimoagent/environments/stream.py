"""A byte stream to a process in a sandbox: all that a backend has to provide to run commands."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from mimoagent.environments.host import HostProcess

_KEPT_STDERR = 2000
_EXIT_GRACE = 2


class Stream(ABC):
    """The stdin and stdout of one process, with one reader and one writer at a time."""

    broken = False
    """Whether it ended because its connection did, so that the process may still be running."""
    has_heartbeat = False
    """Whether a dead connection breaks within seconds, so that a longer silence is the process's own."""

    reopens = False
    """True if it opens again whenever it ends. Then even killing its process counts as a short outage."""

    @abstractmethod
    async def read(self) -> bytes:
        """The next bytes of stdout, or none when the stream has ended or broken."""

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Sends all of `data` to stdin. Raises `OSError` if the stream has broken."""

    @abstractmethod
    async def close(self) -> None:
        """Ends stdin and frees the stream, within seconds. May be called twice."""

    @property
    def stderr(self) -> str:
        """The end of what the process or the transport complained of, for error messages."""
        return ""

    @property
    def outage(self) -> float:
        """Seconds that it has spent mending its connection. They do not count towards a timeout."""
        return 0

    def acknowledge(self) -> None:
        """Says that the process has read all that was written, so none of it need be sent again."""
        return


class ProcessStream(Stream):
    """A stream through a host process, such as `docker exec -i` or `ssh`. Raises `OSError`."""

    def __init__(self, argv: Sequence[str], *, env: Mapping[bytes, bytes] | None = None) -> None:
        self.process = HostProcess(argv, env=env)
        self._stderr = b""
        self._listener = asyncio.create_task(self._listen())

    async def read(self) -> bytes:
        return await self.process.pipes[1].read()

    async def write(self, data: bytes) -> None:
        await self.process.pipes[0].write(data)

    async def close(self) -> None:
        self.process.pipes[0].close()
        try:
            await self.process.wait(_EXIT_GRACE)
        finally:
            # The rest of the group may still be draining the output of earlier commands' background jobs.
            self.process.kill(group=False)
            self._on_stderr(self.process.pipes[2].read_now() or b"")
            self.process.close_pipes()
        await self.process.wait(_EXIT_GRACE)

    @property
    def stderr(self) -> str:
        return self._stderr.decode(errors="replace").strip()

    async def _listen(self) -> None:
        while data := await self.process.pipes[2].read():
            self._on_stderr(data)

    def _on_stderr(self, data: bytes) -> None:
        self._stderr = (self._stderr + data)[-_KEPT_STDERR:]
