"""The shell, file and search tools of `mimocode-agent`. Paths may be relative."""

import posixpath
from collections.abc import Sequence

from pydantic import BaseModel, Field, PositiveInt

from mimoagent.errors import ToolError
from mimoagent.tools.base import SandboxTool, ToolConfig, ToolResult
from mimoagent.tools.files import IsDirectoryError, off_loop_if_large
from mimoagent.tools.search import SearchTool, shown
from mimoagent.tools.shell import MillisecondShellConfig, run_command, with_ending
from mimoagent.tools.text import ends, window

_PATH = "The path, absolute or relative to the working directory."
_NOTHING_FOUND = "No files found"
_MOST_RESULTS = 100
_LONGEST_MATCH = 2000


class BashConfig(MillisecondShellConfig):
    max_output_lines: PositiveInt = 2000
    """The most lines in one result."""
    max_output_bytes: PositiveInt = 51_200
    """The most bytes in one result."""


class Bash(SandboxTool):
    name = "bash"
    description = (
        "Run a shell command. Every call starts a new shell, so `cd` and variables do not carry over: use "
        "`workdir`. There is no terminal and no input. Of long output you get the start and the end."
    )
    exclusive = True
    Config = BashConfig
    config: BashConfig

    class Arguments(BaseModel):
        command: str = Field(description="The command to run.")
        timeout: float | None = Field(None, description="Milliseconds after which the command is stopped.")
        workdir: str | None = Field(None, description="Where to run it. By default, the working directory.")
        description: str = Field(description="What the command does, in a few words.")

    def describe(self) -> str:
        return f"{self.description} {self.config.limits('ms')}"

    async def run(self, arguments: Arguments) -> ToolResult:
        config = self.config
        seconds, cwd = config.from_ms(arguments.timeout), posixpath.join(config.cwd, arguments.workdir or "")
        result = await run_command(self.environment, arguments.command, seconds, cwd)
        text = with_ending(result, seconds) or "(no output)"
        if kept := ends(text, config.max_output_bytes, config.max_output_lines):
            head, tail = kept
            gap = max(len(result.data) + result.omitted - len((head + tail).encode()), 0)
            text = f"...output truncated...\n\n{head}\n... {gap} bytes omitted ...\n{tail}"
        if result.returncode:
            text = text.removesuffix("\n") + f"\n(exit code {result.returncode})"
        return ToolResult(text, {"returncode": result.returncode})


class ReadConfig(ToolConfig):
    max_view_lines: PositiveInt = 2000
    """The most lines in one result."""
    max_line_length: PositiveInt = 2000
    """A line with more characters is cut."""
    max_output_bytes: PositiveInt = 51_200
    """The most bytes in one result."""


class Read(SandboxTool):
    name = "read"
    description = (
        "Show a text file, each line led by its number, or list a directory. A file must be read before it "
        "is edited or overwritten. The last line of the result says where to go on."
    )
    Config = ReadConfig
    config: ReadConfig

    class Arguments(BaseModel):
        file_path: str = Field(description=_PATH)
        offset: int | None = Field(None, ge=0, description="The first line to show, counted from 1.")
        limit: int | None = Field(None, gt=0, description="How many lines to show.")

    async def run(self, arguments: Arguments) -> str:
        files, most = self.context.files, self.config.max_view_lines
        path = files.absolute(arguments.file_path)
        first, count = arguments.offset or 1, min(arguments.limit or most, most)
        try:
            data = await files.read_text(path)
        except IsDirectoryError:
            entries = await files.entries(path)
            if first > max(len(entries), 1):
                raise ToolError(f"offset {first} is past the directory's {len(entries)} entries.") from None
            page = self._page(entries[first - 1 : first - 1 + count], first, len(entries), "entries")
            return f"<path>{path}</path>\n<type>directory</type>\n<entries>\n{page}\n</entries>"
        lines, total = await off_loop_if_large(data, lambda: window(data, first, count))
        rows = [f"{n}: {_clipped(line, self.config.max_line_length)}" for n, line in enumerate(lines, first)]
        self.context.known_files.add(posixpath.normpath(path))
        page = self._page(rows, first, total, "lines")
        return f"<path>{path}</path>\n<type>file</type>\n<content>\n{page}\n</content>"

    def _page(self, rows: Sequence[str], first: int, total: int, unit: str) -> str:
        kept: list[str] = []
        room = self.config.max_output_bytes
        for row in rows:
            room -= len(row.encode()) + 1
            if room < 0 and kept:
                break
            kept.append(row)
        last = first + len(kept) - 1
        if last < total:
            return "\n".join([*kept, "", f"({unit} {first}-{last} of {total}; go on with offset={last + 1})"])
        return "\n".join([*kept, "", f"(end; {total} {unit} in total)"])


def _clipped(line: str, length: int) -> str:
    line = line.removesuffix("\r")
    return line if len(line) <= length else f"{line[:length]}... (line cut at {length} characters)"


class _ChangesFiles(SandboxTool):
    exclusive = True

    def is_known(self, path: str) -> bool:
        return posixpath.normpath(path) in self.context.known_files

    async def write(self, path: str, content: str) -> str:
        existed = await self.context.files.write(path, content)
        self.context.known_files.add(posixpath.normpath(path))
        return f"{'Overwrote' if existed else 'Created'} {path}."


class Write(_ChangesFiles):
    name = "write"
    description = "Create a file, or overwrite one that you have read. Missing directories are created."

    class Arguments(BaseModel):
        file_path: str = Field(description=_PATH)
        content: str = Field(description="The whole content.")

    async def run(self, arguments: Arguments) -> str:
        path = self.context.files.absolute(arguments.file_path)
        if not self.is_known(path) and await self.context.files.exists(path):
            raise ToolError(f"{path} exists. Read it before you overwrite it.")
        return await self.write(path, arguments.content)


class Edit(_ChangesFiles):
    name = "edit"
    description = (
        "Replace text in a file that you have read. `old_string` must match exactly, whitespace included and "
        "line numbers left out, and occur once unless `replace_all` is set."
    )

    class Arguments(BaseModel):
        file_path: str = Field(description=_PATH)
        old_string: str = Field(description="The text to replace. Empty, it creates a new file.")
        new_string: str = Field(description="What takes its place.")
        replace_all: bool | None = Field(None, description="Replace every occurrence.")

    async def run(self, arguments: Arguments) -> str:
        files = self.context.files
        path, old, new = files.absolute(arguments.file_path), arguments.old_string, arguments.new_string
        if not old:
            if await files.exists(path):
                raise ToolError(f"{path} exists, so old_string cannot be empty.")
            return await self.write(path, new)
        if not self.is_known(path):
            exists = await files.exists(path)
            raise ToolError(f"read {path} before you edit it." if exists else f"{path} does not exist.")
        count = (await files.edit(path, old, new, every=bool(arguments.replace_all))).count
        return f"Edited {path}." if count == 1 else f"Edited {path} in {count} places."


class Grep(SearchTool):
    name = "grep"
    description = (
        f"Find the lines that match a regular expression: up to {_MOST_RESULTS}, newest file first. Hidden "
        "files are searched; those that git ignores are not."
    )

    class Arguments(BaseModel):
        pattern: str = Field(description="A regular expression in ripgrep's syntax.")
        path: str | None = Field(None, description="A file or directory. By default, the working directory.")
        include: str | None = Field(None, description="Search only files that match, such as `*.{ts,tsx}`.")

    async def run(self, arguments: Arguments) -> str:
        options = [f"--max-columns={4 * _LONGEST_MATCH + 4}", "--max-columns-preview"]
        options += [f"--glob={arguments.include}"] if arguments.include else []
        found, complete = await self.find_lines(arguments.pattern, arguments.path, *options)
        if not found:
            return _NOTHING_FOUND
        total = sum(map(len, found.values()))
        lines, room = [f"Found {'' if complete else 'more than '}{total} matches"], _MOST_RESULTS
        for path in await self.newest_first(found):
            if room > 0:
                lines += ["", f"{shown([path])}:"]
                for number, line in found[path][:room]:
                    lines.append(
                        f"  Line {number}: {_clipped(line.decode(errors='replace'), _LONGEST_MATCH)}"
                    )
                room -= len(found[path])
        if total > _MOST_RESULTS:
            lines += ["", f"(only {_MOST_RESULTS} are shown; narrow the pattern or the path)"]
        return "\n".join(lines)


class Glob(SearchTool):
    name = "glob"
    description = (
        f"List up to {_MOST_RESULTS} files whose path matches a pattern, newest first. A pattern without a "
        "slash, such as `*.py`, matches at any depth."
    )

    class Arguments(BaseModel):
        pattern: str = Field(description="The pattern, such as `src/**/*.ts`.")
        path: str | None = Field(None, description="Where to look. By default, the working directory.")

    async def run(self, arguments: Arguments) -> str:
        paths = await self.find_files(arguments.pattern, arguments.path, anchored=False)
        text = shown(await self.newest_first(paths[:_MOST_RESULTS])) or _NOTHING_FOUND
        if len(paths) > _MOST_RESULTS:
            text += f"\n\n({_MOST_RESULTS} of {len(paths)} are shown; narrow the pattern or the path)"
        return text
