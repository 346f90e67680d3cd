"""The one implementation of each file operation. Files keep their bytes; only what is shown is decoded."""

import asyncio
import posixpath
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from shlex import quote
from typing import TypeVar

from mimoagent.environments.base import DEFAULT_MAX_FILE, Environment
from mimoagent.environments.waiting import uninterrupted
from mimoagent.errors import ToolError
from mimoagent.tools import transaction
from mimoagent.tools.patch import Patch
from mimoagent.tools.text import Replacement, encode, replace

T = TypeVar("T")
_WORTH_A_THREAD = 256 << 10
_LONGEST_LISTING = 16 << 20


class IsDirectoryError(ToolError):
    """The path is a directory. Some tools answer that by listing it."""


class Files:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        # One lock for all paths, because two paths may name one file.
        self._lock = asyncio.Lock()

    def absolute(self, path: str) -> str:
        """The absolute path.

        `..` stays in it, because only the sandbox knows where that leads after a symlink.
        """
        _check(path)
        parts = posixpath.join(self._environment.cwd, path).split("/")
        return "/" + "/".join(part for part in parts if part not in ("", "."))

    def require_absolute(self, path: str) -> str:
        if not path.startswith("/"):
            raise ToolError(f"{path!r} is not an absolute path. Did you mean {self.absolute(path)}?")
        return path

    async def exists(self, path: str) -> bool:
        _check(path)
        return (await self._environment.execute(f"[ -e {quote(path)} ]", cwd="/")).returncode != 1

    async def entries(self, path: str, depth: int = 1, *, hidden: bool = True) -> list[str]:
        """What is in a directory, sorted and relative to it. The names of directories end in a slash."""
        find = f"find . -mindepth 1 -maxdepth {depth}" + ("" if hidden else " -name '.*' -prune -o")
        script = f"{find} -type d -exec printf '%s/\\0' {{}} + -o -print0 2>/dev/null; :"
        result = await self._environment.execute(script, cwd=path, max_output=_LONGEST_LISTING)
        if not result.ok or result.omitted:
            raise ToolError(
                f"cannot list {path}: {'it is too large' if result.ok else result.output.strip()}"
            )
        return sorted(name[2:] for name in result.output.split("\0")[:-1])

    async def read(self, path: str, max_bytes: int = DEFAULT_MAX_FILE) -> bytes:
        with _explained("read", path):
            return await self._environment.read_file(path, max_bytes=max_bytes)

    async def read_text(self, path: str) -> bytes:
        data = await self.read(path)
        if b"\0" in data[:8192]:
            raise ToolError(f"{path} is a binary file.")
        return data

    async def write(self, path: str, text: str) -> bool:
        """Writes a file, and says whether it existed."""
        async with self._changing(path):
            return await uninterrupted(self._environment.write_file(path, encode(text)))

    async def edit(self, path: str, old: str, new: str, *, every: bool = False) -> Replacement:
        async with self._changing(path):
            data = await self.read_text(path)
            replacement = await off_loop_if_large(data, lambda: replace(data, old, new, every=every))
            await uninterrupted(self._environment.write_file(path, replacement.after))
            return replacement

    async def apply(self, patch: Patch) -> None:
        """Changes every file of the patch or none, in two round trips."""
        async with self._lock:
            before = await transaction.inspect(self._environment, patch.paths(), patch.paths_to_read())
            largest = max((file.data for file in before.values()), key=len, default=b"")
            after = await off_loop_if_large(largest, lambda: patch.applied_to(before))
            await uninterrupted(transaction.commit(self._environment, before, after))

    @asynccontextmanager
    async def _changing(self, path: str) -> AsyncIterator[None]:
        """The write inside is not interrupted, so that a time limit never leaves half a file."""
        async with self._lock:
            with _explained("write", path):
                yield


async def off_loop_if_large(data: bytes, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if len(data) > _WORTH_A_THREAD else work()


def _check(path: str) -> None:
    if b"\0" in encode(path):
        raise ToolError("a path cannot contain a NUL character.")


@contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    _check(path)
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"{path} does not exist.") from None
    except IsADirectoryError:
        raise IsDirectoryError(f"{path} is a directory.") from None
    except OSError as error:
        raise ToolError(f"cannot {verb} {path}: {error.strerror or error}") from None
