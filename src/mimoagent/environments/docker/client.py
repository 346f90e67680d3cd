"""Calls of the `docker` client, each with a deadline."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from mimoagent import clock
from mimoagent.environments.framing import Capture
from mimoagent.environments.host import HostProcess, Pipe
from mimoagent.errors import InfraError

_MAX_REPLY = 16 << 20


@dataclass(frozen=True, slots=True)
class Reply:
    ok: bool
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        return (self.stderr or self.stdout)[-1500:]


@dataclass(frozen=True, slots=True)
class Client:
    executable: str

    async def call(
        self,
        *arguments: str,
        timeout: float = 60,
        progress: Callable[[bytes], None] | None = None,
        stdin: bytes = b"",
    ) -> Reply:
        try:
            process = HostProcess([self.executable, *arguments], pipes=(0, 1, 2) if stdin else (1, 2))
        except OSError as error:
            raise self.cannot_run(error) from None
        try:
            async with clock.timeout(timeout):
                if stdin:
                    with suppress(OSError):  # Its output says why it would not read.
                        await process.pipes[0].write(stdin)
                    process.pipes[0].close()
                stdout, stderr = await asyncio.gather(
                    _read(process.pipes[1], progress), _read(process.pipes[2], None)
                )
                return Reply(await process.wait() == 0, stdout, stderr)
        except TimeoutError:
            return Reply(False, "", f"`{self.executable} {arguments[0]}` took more than {timeout:g} s")
        finally:
            process.kill()
            process.close_pipes()
            await process.wait(5)

    def cannot_run(self, error: OSError) -> InfraError:
        if not isinstance(error, FileNotFoundError | PermissionError):
            return InfraError(f"cannot run {self.executable}: {error}", cause="spawn_failed")
        return InfraError(
            f"cannot run {self.executable}: {error.strerror}. Install Docker, or set environment.executable.",
            cause="engine_missing",
            fatal=True,
        )


async def _read(pipe: Pipe, progress: Callable[[bytes], None] | None) -> str:
    capture = Capture(_MAX_REPLY)
    while data := await pipe.read():
        capture.add(data)
        if progress:
            progress(data)
    return capture.result(0).output.strip()
