"""Connects a person at our standard input and output to a shell in a sandbox."""

import asyncio
import contextlib
import os
import secrets
import signal
import subprocess
import termios
import tty
from collections.abc import Iterator, Sequence
from functools import partial
from shlex import quote

from mimoagent.environments.base import Environment
from mimoagent.environments.stream import Stream
from mimoagent.errors import InfraError

_IN, _OUT = 0, 1
# The variables of an agent's command go through a file, since every user of the host can read arguments.
_SAVE_VARIABLES = """file=$(mktemp) && { export -p; [ -z "$BASH_VERSION" ] || export -pf; } >"$file" &&
printf '%s\\n' "$file" "${BASH:-/bin/sh}"
"""
# The start-up files have been read already. A background job may hold the output open, hence the mark.
# The outer shell leaves its stderr open, since containerd closes the input along with it.
_SESSION = """. {file}; rm -f {file}; cd {cwd}
export TERM={term} HISTFILE=; PS1='mimoagent:$PWD$ ' {shell} ${{BASH_VERSION:+--norc}} {options} 2>&1
printf {mark}"""


async def attach(environment: Environment) -> None:
    """Returns when the person leaves the shell. Without a terminal, the input is read as a script."""
    # A command gets the functions of the start-up files, such as `conda`, only if it names one.
    functions = " ".join(name for profile in environment._profiles.values() for name in profile.functions)
    saved = await environment.execute(f"{_SAVE_VARIABLES}# {functions}", cwd="/", user=environment.agent_user)
    if not saved.ok or len(lines := saved.output.splitlines()) != 2:
        raise InfraError(f"no shell starts in the sandbox: {saved.output.strip()}", cause="setup_failed")
    (file, shell), mark, is_typed = lines, secrets.token_hex(8), os.isatty(_IN)
    words = {"file": file, "shell": shell, "cwd": environment.cwd, "term": os.environ.get("TERM", "dumb")}
    quoted = {name: quote(word) for name, word in words.items()}
    script = _SESSION.format(**quoted, options="-i" if is_typed else "-s", mark=mark)
    argv, user = [shell, "-c", script], environment.agent_user
    command = environment.terminal_command(argv, user) if environment.isolated else ["env", "-i", *argv]
    stream = _Pty(command) if is_typed and command else await environment.open_stream(argv, user)
    typing = asyncio.create_task(_pass_input_on(stream))
    try:
        with _passing_keys_on(stream) if isinstance(stream, _Pty) else contextlib.nullcontext():
            await _show_output(stream, mark.encode())
    finally:
        typing.cancel()
        await stream.close()


async def _show_output(stream: Stream, mark: bytes) -> None:
    with open(_OUT, "wb", closefd=False) as screen:
        while data := await stream.read():
            shown, ended, _ = data.partition(mark)
            screen.write(shown)
            screen.flush()
            if ended:
                return


async def _pass_input_on(stream: Stream) -> None:
    with contextlib.suppress(OSError):
        while data := await _read(_IN):
            await stream.write(data)
        await stream.write(b"\nexit\n")


async def _read(descriptor: int) -> bytes:
    """Cancelling it loses no input, which the shell of a task's next step may need."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    with contextlib.suppress(PermissionError):  # A file cannot be waited for, and need not be.
        loop.add_reader(descriptor, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(descriptor)
    return os.read(descriptor, 1 << 16)


@contextlib.contextmanager
def _passing_keys_on(pty: "_Pty") -> Iterator[None]:
    """Ctrl-C and the like then go to the sandbox, and so does a change of the window's size."""
    loop, before = asyncio.get_running_loop(), termios.tcgetattr(_IN)
    loop.add_signal_handler(signal.SIGWINCH, pty.resize)
    tty.setraw(_IN, termios.TCSANOW)
    try:
        yield
    finally:
        loop.remove_signal_handler(signal.SIGWINCH)
        with contextlib.suppress(termios.error):  # The terminal may have been closed.
            termios.tcsetattr(_IN, termios.TCSADRAIN, before)


class _Pty(Stream):
    """A command on a terminal of its own. On the person's, a sandbox could type into the host's shell."""

    def __init__(self, command: Sequence[str]) -> None:
        self._master, slave = os.openpty()
        self.resize()
        try:
            self._process = subprocess.Popen(command, preexec_fn=partial(os.login_tty, slave))
        finally:
            os.close(slave)

    def resize(self) -> None:
        termios.tcsetwinsize(self._master, termios.tcgetwinsize(_IN))

    async def read(self) -> bytes:
        try:
            return await _read(self._master)
        except OSError:  # This is how Linux says that the other side has closed.
            return b""

    async def write(self, data: bytes) -> None:
        while data:
            data = data[await asyncio.to_thread(os.write, self._master, data) :]

    async def close(self) -> None:
        master, self._master = self._master, -1
        if master >= 0:
            os.close(master)
            self._process.kill()
            await asyncio.to_thread(self._process.wait)
