"""Runs a script of ours on a raw stream. It goes on stdin, so that `ps` in the sandbox shows none of it."""

from collections.abc import Awaitable, Callable

from mimoagent import clock
from mimoagent.environments.stream import Stream

OpenShell = Callable[[], Awaitable[Stream]]

_SILENCE = 60


class RefusedError(OSError):
    """The connection held, and the script did not run to its answer: the sandbox is at fault."""


async def start(open_shell: OpenShell, script: str, until: bytes) -> tuple[Stream, bytes, bytes]:
    """The open stream, and its output before and after `until`. Raises `OSError`."""
    async with clock.timeout(_SILENCE):
        stream = await open_shell()
    try:
        async with clock.timeout(_SILENCE):
            # The braces make the shell read all of it first, and run nothing of a part.
            await stream.write(f"{{\n{script}\nexit; }}\n".encode())
    except OSError:
        pass  # Reading the stream will show why the write failed.
    except BaseException:
        await stream.close()
        raise
    return stream, *await read_until(stream, until)


async def read_until(stream: Stream, until: bytes, already: bytes = b"") -> tuple[bytes, bytes]:
    """The output before and after `until`. If that never comes, it closes the stream and raises `OSError`."""
    output, searched = bytearray(already), 0
    try:
        while (found := output.find(until, searched)) < 0:
            searched = max(len(output) - len(until), 0)
            try:
                async with clock.timeout(_SILENCE):
                    data = await stream.read()
            except TimeoutError:
                kind = RefusedError if stream.has_heartbeat else ConnectionError
                raise kind(f"no answer in {_SILENCE} s") from None
            if not data:
                kind = ConnectionError if stream.broken else RefusedError
                raise kind(stream.stderr or output[-500:].decode(errors="replace").strip() or "no answer")
            output += data
    except BaseException:
        await stream.close()
        raise
    return bytes(output[:found]), bytes(output[found + len(until) :])


async def run(open_shell: OpenShell, script: str) -> None:
    """Runs a script in the sandbox. Raises `OSError` unless it succeeds."""
    stream, _, _ = await start(open_shell, f"{script} && echo succeeded", b"succeeded\n")
    await stream.close()
