"""A command, and the interface of what runs commands and stops their processes."""

import re
import secrets
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from mimoagent.environments.spec import CommandResult

LONGEST_ARGUMENT = 100_000  # Linux allows 128 KiB.
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# With one of these variables a shell may print as it starts, so its output is connected only afterwards.
# $1 is the command, and any further arguments are definitions of functions.
START_SHELL = r"""
[ "$BASH_ENV$LC_ALL$LD_LIBRARY_PATH$LD_PRELOAD$SSH_CLIENT$2" ] ||
    exec ${_m_setsid:+"$_m_setsid"} "$_m_shell" -c "$1" "${_m_shell##*/}"
exec ${_m_setsid:+"$_m_setsid"} "$_m_shell" -c '[ "$PWD" = "$1" ] || cd "$1"; _m_text=$2; shift 2; '\
'for _m_function do eval "$_m_function"; done; set --; exec >&7 2>&7 7>&-; eval "$_m_text"' \
    "${_m_shell##*/}" "$PWD" "$@" 7>&1 >/dev/null 2>&1
"""
_TAGS_PER_SANDBOX = 1 << 24
_HIGHEST_TAG = 1 << 52  # As a number of KiB it must still fit into a shell's arithmetic.


@dataclass(frozen=True, slots=True)
class Command:
    text: str
    timeout: float
    max_output: int
    cwd: str = "/"
    env: Mapping[str, str] = field(default_factory=dict)
    user: str | None = None
    stdin: bytes = b""
    internal: bool = False
    """A POSIX script of ours. It gets no shell of its own, whose start-up could print something."""
    functions: Sequence[str] = ()
    """Definitions for its shell."""

    def enter_cwd(self) -> str:
        complaint = shlex.quote(f"cannot enter the working directory {self.cwd}")
        return f"cd {shlex.quote(self.cwd)} 2>/dev/null || {{ printf '%s\\n' {complaint}; exit 1; }}"


def encode(text: str) -> bytes:
    """Keeps the raw bytes of file names, and bears the lone surrogates that a model's JSON can hold."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="replace")


class Tags:
    """Numbers that mark each command's processes, as one of their hard resource limits.

    They count down: a process may lower a hard limit but not raise it, so it cannot pass for a kept one.
    """

    def __init__(self, inherited_limit: int | None = None) -> None:
        blocks = min(inherited_limit or _HIGHEST_TAG, _HIGHEST_TAG) // _TAGS_PER_SANDBOX
        lowest = (1 + secrets.randbelow(max(blocks - 1, 1))) * _TAGS_PER_SANDBOX
        self.all = range(lowest, lowest + _TAGS_PER_SANDBOX)
        self._last = self._first_kept = self.all.stop

    def take(self) -> int:
        self._last -= 1
        return self._last

    def keep(self) -> None:
        self._first_kept = self._last

    @contextmanager
    def keeping(self) -> Iterator[None]:
        before = self._first_kept
        self.keep()
        try:
            yield
        finally:
            self._first_kept = before

    @property
    def kept(self) -> range:
        return range(self._first_kept, self.all.stop)

    @property
    def unkept(self) -> range:
        return range(self.all.start, self._first_kept)


class CommandRunner(ABC):
    tags: Tags

    @abstractmethod
    async def run(self, command: Command) -> CommandResult: ...

    @abstractmethod
    async def sweep(self, *, kill: bool) -> int:
        """Counts, and perhaps kills, the processes that commands left and that are not kept."""

    @abstractmethod
    async def close(self) -> None: ...
