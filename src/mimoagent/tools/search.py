"""The one implementation of finding files and text. Ties are broken by path, so results never vary."""

import posixpath
import re
from collections.abc import Iterable, Sequence

from pydantic import PositiveFloat

from mimoagent.environments.spec import CommandResult
from mimoagent.errors import ToolError
from mimoagent.tools.base import SandboxTool, ToolConfig
from mimoagent.tools.files import off_loop_if_large
from mimoagent.tools.ripgrep import MissingPathError

_WILDCARD = re.compile(r"[*?\[{\\]")
_MATCH = re.compile(rb"(/[^\0]*)\0(\d+):([^\n]*)\n")


class SearchConfig(ToolConfig):
    timeout: PositiveFloat = 60
    """Seconds for one search."""


class SearchTool(SandboxTool):
    Config = SearchConfig

    async def start(self) -> None:
        await self.context.engine.ripgrep.program()

    async def ripgrep(self, arguments: Sequence[str], path: str | None) -> CommandResult:
        absolute = self.context.files.absolute(path or "")
        return await self.context.engine.ripgrep.run(arguments, absolute, self.config.timeout)

    async def find_files(self, pattern: str, path: str | None, *options: str, anchored: bool) -> list[bytes]:
        """The matching files, in order of path.

        Unless `anchored`, a pattern without a slash matches at any depth.
        """
        parts = pattern.split("/")
        fixed = next((n for n, part in enumerate(parts) if _WILDCARD.search(part)), len(parts) - 1)
        directory = self.context.files.absolute(path or "")
        start = posixpath.join(directory, "/".join([*parts[:fixed], ""]))
        glob = ("/" if anchored or len(parts) > 1 else "**/") + "/".join(parts[fixed:])
        try:
            result = await self.ripgrep(["--files", "--null", *options, f"--glob={glob}"], start)
        except MissingPathError:
            if fixed and await self.context.files.exists(directory):
                return []
            raise
        if result.omitted:
            raise ToolError("too many files match. Narrow the pattern.")
        return result.data.split(b"\0")[:-1]

    async def find_lines(
        self, pattern: str, path: str | None, *options: str
    ) -> tuple[dict[bytes, list[tuple[int, bytes]]], bool]:
        """Each file's matching lines with their numbers, and whether those are all."""
        result = await self.ripgrep(
            ["--null", "--line-number", "--with-filename", *options, f"--regexp={pattern}"], path
        )

        def by_file() -> dict[bytes, list[tuple[int, bytes]]]:
            found: dict[bytes, list[tuple[int, bytes]]] = {}
            for file, number, line in _MATCH.findall(whole_head(result)):
                found.setdefault(file, []).append((int(number), line))
            return found

        return await off_loop_if_large(result.data, by_file), not result.omitted

    async def newest_first(self, paths: Iterable[bytes]) -> list[bytes]:
        paths = list(paths)
        if len(paths) < 2:
            return paths
        # A name may hold a line feed, but no path ends in a slash.
        listing = b"\0".join(paths)
        result = await self.environment.execute(
            "xargs -0 stat -c '%Y %n//' 2>/dev/null",
            cwd="/",
            stdin=listing,
            timeout=self.config.timeout,
            max_output=len(listing) + 32 * len(paths),
        )

        def ordered() -> list[bytes]:
            times = {path: int(time) for time, path in re.findall(rb"(?s)(\d+) (/.*?)//\n", result.data)}
            return sorted(paths, key=lambda path: (-times.get(path, 0), path))

        return await off_loop_if_large(listing, ordered)


def whole_head(result: CommandResult) -> bytes:
    """The output up to where its middle was dropped."""
    return result.data[: len(result.data) // 2] if result.omitted else result.data


def shown(paths: Iterable[bytes]) -> str:
    return b"\n".join(paths).decode(errors="replace")
