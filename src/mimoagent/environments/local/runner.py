"""Runs each command as a child of ours: on the host that is cheaper than a stream, and works on macOS."""

import asyncio
import contextlib
import errno
import functools
import shlex
import shutil
import sys
from collections.abc import Mapping
from weakref import WeakSet, WeakValueDictionary

from mimoagent.environments.commands import START_SHELL, Command, CommandRunner, Tags, encode
from mimoagent.environments.framing import Capture
from mimoagent.environments.host import HostProcess, Pipe
from mimoagent.environments.local import processes, sweeper
from mimoagent.environments.spec import CommandResult
from mimoagent.environments.waiting import uninterrupted
from mimoagent.environments.watchdog import CleanUp
from mimoagent.errors import InfraError

_KILLER = [sys.executable, "-I", "-S", processes.__file__]
_READS_AFTER_EXIT = 17  # enough for the largest pipe
_spawning: WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakValueDictionary()


@functools.cache
def _shell() -> str:
    return shutil.which("bash") or "/bin/sh"


class LocalRunner(CommandRunner):
    def __init__(self, host_env: Mapping[bytes, bytes]) -> None:
        self.tags = Tags(processes.own_lock_limit())
        self._host_env = host_env
        self._held_open = WeakSet[Pipe]()
        self._closed = False
        processes.note_strangers()
        self._clean_ups = [CleanUp(_KILLER, f"{self.tags.all.start}:{self.tags.all.stop}")]

    async def run(self, command: Command) -> CommandResult:
        await _turn_to_spawn()
        if self._closed:
            raise InfraError("the sandbox has been stopped", cause="sandbox_stopped")
        tag = self.tags.take()
        try:
            process = self._spawn(command, tag)
        except OSError as error:
            if error.errno == errno.E2BIG:
                return CommandResult(f"{error.strerror}\n".encode(), 126)
            raise InfraError(f"cannot start a command: {error}", cause="spawn_failed") from error
        capture = Capture(command.max_output)
        output = process.pipes[1]
        output.pour_into(capture.add)
        feeding = asyncio.create_task(_feed(process.pipes[0], command.stdin)) if command.stdin else None
        status = None
        try:
            status = await process.wait(command.timeout)
        finally:
            if feeding:
                feeding.cancel()
                process.pipes[0].close()
            self._finish_reading(output, capture)
            if status is None:
                await uninterrupted(_kill(process, tag))
            elif processes.note_group(process.pid, tag):
                self._clean_ups.append(CleanUp(_KILLER, str(process.pid)))
        if status is None:
            return capture.result(None, "timeout")
        return capture.result(status if status >= 0 else 128 - status)

    async def sweep(self, *, kill: bool) -> int:
        return await sweeper.sweep(self.tags.unkept, kill=kill)

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        await sweeper.sweep(self.tags.all)
        for clean_up in self._clean_ups:
            clean_up.cancel()
        for pipe in self._held_open:
            pipe.close()

    def _spawn(self, command: Command, tag: int) -> HostProcess:
        launcher = (
            f"ulimit -x {tag} || ulimit -w {tag}; exec 2>&1; {command.enter_cwd()}; "  # dash calls it -w
            + (
                'eval "$1"'
                if command.internal
                else f"_m_setsid= _m_shell={shlex.quote(_shell())}{START_SHELL}"
            )
        )
        variables = {**command.env, processes.TAG_VARIABLE: str(tag)}
        return HostProcess(
            ["/bin/sh", "-c", encode(launcher), "sh", encode(command.text)],
            pipes=(0, 1) if command.stdin else (1,),
            env={**self._host_env, **{encode(name): encode(value) for name, value in variables.items()}},
        )

    def _finish_reading(self, output: Pipe, capture: Capture) -> None:
        """Takes what is in the pipe. If a background child still holds it, drops the rest as it comes."""
        for _ in range(_READS_AFTER_EXIT):
            if not output.pour_now(capture.add):
                break
        if not output.closed:
            output.pour_into(lambda _: None)
            self._held_open.add(output)


async def _turn_to_spawn() -> None:
    """Waits only if this pass of the event loop has had its one: each takes a millisecond or two."""
    loop = asyncio.get_running_loop()
    turn = _spawning.setdefault(loop, asyncio.Lock())
    await turn.acquire()
    loop.call_soon(turn.release)


async def _feed(pipe: Pipe, data: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):
        await pipe.write(data)
    pipe.close()


async def _kill(process: HostProcess, tag: int) -> None:
    root = None if process.exited.done() else process.pid
    await asyncio.to_thread(processes.sweep, [processes.Target(range(tag, tag + 1), root)])
    await process.wait(5)
