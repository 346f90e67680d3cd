"""The one implementation of each file operation. Files keep their bytes; only what is shown is decoded."""

import asyncio
import posixpath
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar

from mimoagent.environments.base import DEFAULT_MAX_FILE, Environment
from mimoagent.errors import ToolError
from mimoagent.tools.text import Replacement, encode, replace

T = TypeVar("T")
_WORTH_A_THREAD = 256 << 10


class Files:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        # One lock for all paths, because two paths may name one file.
        self._lock = asyncio.Lock()

    def require_absolute(self, path: str) -> str:
        if not path.startswith("/"):
            guess = posixpath.normpath(posixpath.join(self._environment.cwd, path))
            raise ToolError(f"{path!r} is not an absolute path. Did you mean {guess}?")
        return path

    async def read(self, path: str, max_bytes: int = DEFAULT_MAX_FILE) -> bytes:
        with _explained("read", path):
            return await self._environment.read_file(path, max_bytes=max_bytes)

    async def read_text(self, path: str) -> bytes:
        data = await self.read(path)
        if b"\0" in data[:8192]:
            raise ToolError(f"{path} is a binary file.")
        return data

    async def write(self, path: str, text: str) -> bool:
        """Says whether the file existed."""
        async with self._changing(path):
            return await self._environment.write_file(path, encode(text))

    async def edit(self, path: str, old: str, new: str, *, every: bool = False) -> Replacement:
        async with self._changing(path):
            data = await self.read_text(path)
            replacement = await off_loop_if_large(data, lambda: replace(data, old, new, every=every))
            await self._environment.write_file(path, replacement.after)
            return replacement

    @asynccontextmanager
    async def _changing(self, path: str) -> AsyncIterator[None]:
        async with self._lock:
            with _explained("write", path):
                yield


async def off_loop_if_large(data: bytes, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if len(data) > _WORTH_A_THREAD else work()


@contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    if b"\0" in encode(path):
        raise ToolError("a path cannot contain a NUL character.")
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"{path} does not exist.") from None
    except IsADirectoryError:
        raise ToolError(f"{path} is a directory.") from None
    except OSError as error:
        raise ToolError(f"cannot {verb} {path}: {error.strerror or error}") from None
