"""Processes on the host, with no thread each.

asyncio's own subprocesses cost a thread on Python 3.11 and a full fork on uvloop, and they wait for the pipes
to close, which a background child prevents.
"""

import asyncio
import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

from mimoagent.environments.waiting import wait_at_most

CHUNK = 1 << 16
_IGNORED_IN_BACKGROUND = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


class Pipe:
    """Our end of a pipe, for one reader or one writer at a time."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._is_poured = False
        self.closed = False

    async def read(self) -> bytes:
        """The next bytes, or none at the end. It always yields, so a flood starves nobody."""
        while True:
            await self.ready()
            if (data := self.read_now()) is not None:
                return data

    def read_now(self) -> bytes | None:
        try:
            return b"" if self.closed else os.read(self._descriptor, CHUNK)
        except BlockingIOError:
            return None

    def pour_into(self, take: Callable[[bytes], object]) -> None:
        """From now on gives `take` what `read` would return, which is cheaper than a task that calls it."""
        self._is_poured = True
        self._loop.add_reader(self._descriptor, self.pour_now, take)

    def pour_now(self, take: Callable[[bytes], object]) -> bool:
        """Gives `take` the next bytes, and says whether there were any. At the end it closes the pipe."""
        if (data := self.read_now()) is not None:
            take(data)
        if data == b"":
            self.close()
        return bool(data)

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            if self.closed:
                raise BrokenPipeError("the pipe is closed")
            with contextlib.suppress(BlockingIOError):
                rest = rest[os.write(self._descriptor, rest[:CHUNK]) :]
            if rest:
                await self.ready(writing=True)

    async def ready(self, *, writing: bool = False) -> None:
        if self.closed:
            return
        self._waiter = waiter = self._loop.create_future()
        self._unwatch = self._loop.remove_writer if writing else self._loop.remove_reader
        (self._loop.add_writer if writing else self._loop.add_reader)(self._descriptor, self._wake)
        try:
            await waiter
        finally:
            if self._waiter is waiter:
                self._wake()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._wake()
            if self._is_poured:
                self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)

    def _wake(self) -> None:
        if waiter := self._waiter:
            self._waiter = None
            self._unwatch(self._descriptor)
            if not waiter.done():
                waiter.set_result(None)


class HostProcess:
    """A child in a session of its own, so that Ctrl-C reaches only us. Raises `OSError` if it cannot start.

    `pipes` names the descriptors (0, 1, 2) that lead to us; the others are /dev/null.
    """

    def __init__(
        self,
        argv: Sequence[str | bytes],
        *,
        pipes: Sequence[int] = (0, 1, 2),
        env: Mapping[bytes, bytes] | None = None,
    ) -> None:
        self.pipes: dict[int, Pipe] = {}
        theirs: dict[int, int] = {}
        try:
            for number in pipes:
                reading, writing = os.pipe()
                theirs[number], ours = (reading, writing) if number == 0 else (writing, reading)
                self.pipes[number] = Pipe(ours)
            stdin, stdout, stderr = (theirs.get(number, subprocess.DEVNULL) for number in range(3))
            with _default_signals_for_children():
                self._child = subprocess.Popen(
                    argv, stdin=stdin, stdout=stdout, stderr=stderr, env=env, start_new_session=True
                )
        except BaseException:
            self.close_pipes()
            raise
        finally:
            for descriptor in theirs.values():
                os.close(descriptor)
        self.pid = self._child.pid
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[int] = self._loop.create_future()
        """The return code. Wait for it with `wait` or `asyncio.wait`, which never cancel it."""
        self._watch()

    async def wait(self, timeout: float | None = None) -> int | None:
        """The return code, or None if the process is still running after `timeout`."""
        await wait_at_most(timeout, self.exited)
        return self.exited.result() if self.exited.done() else None

    def kill(self, *, group: bool = True) -> None:
        """Kills it or its process group, unless it has exited and the id may be another's."""
        if self._child.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                (os.killpg if group else os.kill)(self.pid, signal.SIGKILL)

    def close_pipes(self) -> None:
        for pipe in self.pipes.values():
            pipe.close()

    def _watch(self) -> None:
        try:
            handle = os.pidfd_open(self.pid)
        except (AttributeError, OSError):
            threading.Thread(target=self._reap_in_thread, daemon=True).start()
        else:
            self._loop.add_reader(handle, self._reap, handle)

    def _reap(self, handle: int) -> None:
        self._loop.remove_reader(handle)
        os.close(handle)
        self.exited.set_result(self._child.wait())

    def _reap_in_thread(self) -> None:
        returncode = self._child.wait()
        with contextlib.suppress(RuntimeError):  # This error means that the loop has closed.
            self._loop.call_soon_threadsafe(self.exited.set_result, returncode)


@contextlib.contextmanager
def _default_signals_for_children() -> Iterator[None]:
    """A child inherits what `nohup` or `&` has us ignore, which no shell can undo, but not a handler."""
    settable = _IGNORED_IN_BACKGROUND if threading.current_thread() is threading.main_thread() else ()
    ignored = [number for number in settable if signal.getsignal(number) is signal.SIG_IGN]
    for number in ignored:
        signal.signal(number, lambda *_: None)
    try:
        yield
    finally:
        for number in ignored:
            signal.signal(number, signal.SIG_IGN)
