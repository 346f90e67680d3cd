"""Runs the host's programs, each with a deadline."""

import os
import shutil
from collections.abc import Mapping, Sequence

from mimoagent import clock
from mimoagent.environments.host import HostProcess
from mimoagent.errors import InfraError

_KEPT_COMPLAINT = 1500


def require(program: str, remedy: str) -> None:
    if not shutil.which(program):
        raise InfraError(f"{program} is not installed. {remedy}", cause="engine_missing", fatal=True)


def bare_environment(*kept: str) -> dict[bytes, bytes]:
    """Only what a program needs to start, for one that a sandbox might come to see."""
    names = map(os.fsencode, ["PATH", "LD_LIBRARY_PATH", *kept])
    return {b"LC_ALL": b"C", **{name: os.environb[name] for name in names if name in os.environb}}


async def failure_of(
    argv: Sequence[str], timeout: float, env: Mapping[bytes, bytes] | None = None
) -> str | None:
    """Runs `argv`, and gives its complaint if it fails. Cancelling the call kills it."""
    try:
        process = HostProcess(argv, pipes=(2,), env=env)
    except OSError as error:
        return f"cannot run {argv[0]}: {error.strerror}"
    said = b""
    try:
        async with clock.timeout(timeout):
            while data := await process.pipes[2].read():
                said = (said + data)[-_KEPT_COMPLAINT:]
            status = await process.wait()
    except TimeoutError:
        return f"{argv[0]} took more than {timeout:g} s"
    finally:
        process.kill()
        process.close_pipes()
        await process.wait(5)
    return (said.decode(errors="replace").strip() or f"exit status {status}") if status else None
