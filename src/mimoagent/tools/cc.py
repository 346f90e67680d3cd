"""The catalogue of `cc-agent`."""

from typing import Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from mimoagent.tools.base import SandboxTool, ToolConfig, ToolResult
from mimoagent.tools.default import report_command, report_edit, report_media, report_write
from mimoagent.tools.delegation import PROMPT_DESCRIPTION, TITLE_DESCRIPTION, Compaction, Delegation
from mimoagent.tools.files import IsDirectoryError, off_loop_if_large
from mimoagent.tools.media import IMAGE_SUFFIXES, suffix_of
from mimoagent.tools.search import SearchConfig, SearchTool, shown, whole_head
from mimoagent.tools.shell import MillisecondShellConfig, start_job
from mimoagent.tools.text import numbered, split_lines, window

_NO_MATCHES = "(no matches)"
_LONGEST_MATCH = 2000


class Bash(SandboxTool):
    name = "Bash"
    description = (
        "Run a shell command and get its output and exit code. Every call starts a new shell in the working "
        "directory, so `cd` and variables do not carry over. There is no terminal and no input."
    )
    exclusive = True
    Config = MillisecondShellConfig
    config: MillisecondShellConfig

    class Arguments(BaseModel):
        command: str = Field(description="The command to run.")
        description: str | None = Field(None, description="What the command does, in a few words.")
        timeout: float | None = Field(None, description="Milliseconds after which the command is stopped.")
        run_in_background: bool | None = Field(
            None,
            description="Return at once, with the path of a file that collects the output. The command then "
            "has no time limit. For servers and long builds.",
        )

    def describe(self) -> str:
        return f"{self.description} {self.config.limits('ms')}"

    async def run(self, arguments: Arguments) -> str | ToolResult:
        if arguments.run_in_background:
            return await start_job(self.context, arguments.command, self.config.cwd)
        return await report_command(self, arguments.command, self.config.from_ms(arguments.timeout))


class ReadConfig(ToolConfig):
    max_view_lines: PositiveInt = 500
    """The most lines in one result."""
    max_depth: PositiveInt = 2
    """How many levels of a directory are shown."""
    truncate_message: str = "<response clipped>"
    """Marks where a result was cut."""
    enable_media: bool = False
    """Shows images to the model."""
    max_image_bytes: PositiveInt = 5 << 20
    """The largest image."""


class Read(SandboxTool):
    name = "Read"
    description = "Show a text file with line numbers, or the tree of a directory."
    Config = ReadConfig
    config: ReadConfig

    class Arguments(BaseModel):
        file_path: str = Field(description="The absolute path.")
        offset: int | None = Field(None, ge=1, description="The first line to show, counted from 1.")
        limit: int | None = Field(None, gt=0, description="How many lines to show.")

    def describe(self) -> str:
        images = " It also shows images." if self.config.enable_media else ""
        return f"{self.description} One call shows up to {self.config.max_view_lines} lines.{images}"

    async def run(self, arguments: Arguments) -> str | ToolResult:
        files, config = self.context.files, self.config
        path = files.require_absolute(arguments.file_path)
        if config.enable_media and suffix_of(path) in IMAGE_SUFFIXES:
            return await report_media(files, path, config.max_image_bytes)
        try:
            data = await files.read_text(path)
        except IsDirectoryError:
            return await self._tree(path)
        if not data:
            return f"{path} is empty."
        first, count = (
            arguments.offset or 1,
            min(arguments.limit or config.max_view_lines, config.max_view_lines),
        )
        lines, total = await off_loop_if_large(data, lambda: window(data, first, count))
        text, following = numbered(lines, first), first + len(lines)
        if following <= total and count != arguments.limit:
            text += f"\n{config.truncate_message} The file has {total} lines. Go on with offset {following}."
        return text

    async def _tree(self, path: str) -> str:
        config = self.config
        entries = await self.context.files.entries(path, config.max_depth, hidden=False)
        lines = [f"{path.rstrip('/')}/{entry}" for entry in entries[: config.max_view_lines]]
        if len(entries) > len(lines):
            lines.append(f"{config.truncate_message} There are {len(entries)} entries.")
        return "\n".join(
            [f"{path} holds, {config.max_depth} levels deep and without hidden entries:", *lines]
        )


class Write(SandboxTool):
    name = "Write"
    description = "Create a file, or replace all of its content. Missing directories are created."
    exclusive = True

    class Arguments(BaseModel):
        file_path: str = Field(description="The file's absolute path.")
        content: str = Field(description="The whole content.")

    async def run(self, arguments: Arguments) -> str:
        return await report_write(self.context.files, arguments.file_path, arguments.content)


class Edit(SandboxTool):
    name = "Edit"
    description = (
        "Replace text in a file. `old_string` must match exactly, whitespace included and line numbers left "
        "out, and occur once unless `replace_all` is set. The result shows the change."
    )
    exclusive = True

    class Arguments(BaseModel):
        file_path: str = Field(description="The file's absolute path.")
        old_string: str = Field(description="The text to replace.")
        new_string: str = Field(description="What takes its place.")
        replace_all: bool | None = Field(None, description="Replace every occurrence.")

    async def run(self, arguments: Arguments) -> str:
        old, new, every = arguments.old_string, arguments.new_string, bool(arguments.replace_all)
        return await report_edit(self.context.files, arguments.file_path, old, new, every=every)


class GrepConfig(SearchConfig):
    default_head_limit: NonNegativeInt = 250
    """The most lines in a result, unless the call says. 0 is no limit."""


class GrepArguments(BaseModel):
    pattern: str = Field(description="A regular expression in ripgrep's syntax.")
    path: str | None = Field(None, description="A file or directory. By default, the working directory.")
    glob: str | None = Field(None, description="Search only files that match, such as `*.{ts,tsx}`.")
    type: str | None = Field(None, description="Search only files of this ripgrep type, such as `py`.")
    output_mode: Literal["content", "files_with_matches", "count"] | None = Field(
        None, description="The matching lines, the files' paths (the default), or a count per file."
    )
    ignore_case: bool | None = Field(None, alias="-i", description="Ignore case.")
    line_numbers: bool | None = Field(None, alias="-n", description="Number the lines. On by default.")
    multiline: bool | None = Field(None, description="Let a match span lines, and `.` match a line feed.")
    after: float | None = Field(None, alias="-A", ge=0, le=1e9, description="Lines to show after a match.")
    before: float | None = Field(None, alias="-B", ge=0, le=1e9, description="Lines to show before a match.")
    around: float | None = Field(None, alias="-C", ge=0, le=1e9, description="Lines to show on both sides.")
    context: float | None = Field(None, ge=0, le=1e9, description="The same as `-C`.")
    head_limit: float | None = Field(None, ge=0, le=1e9, description="The most lines of output. 0 is all.")
    offset: float | None = Field(None, ge=0, le=1e9, description="Lines of output to skip first.")

    def options(self) -> list[str]:
        values = {"glob": self.glob, "type": self.type}
        switches = {
            "ignore-case": self.ignore_case,
            "multiline": self.multiline,
            "multiline-dotall": self.multiline,
            "count": self.output_mode == "count",
            "files-with-matches": self.output_mode in (None, "files_with_matches"),
        }
        if self.output_mode == "content":
            switches |= {"line-number": self.line_numbers is not False, "max-columns-preview": True}
            around = self.context or self.around or 0
            values["max-columns"] = str(_LONGEST_MATCH)
            values["before-context"] = str(int(around if self.before is None else self.before))
            values["after-context"] = str(int(around if self.after is None else self.after))
        return [
            *(f"--{name}" for name, on in switches.items() if on),
            *(f"--{name}={value}" for name, value in values.items() if value),
            f"--regexp={self.pattern}",
        ]


class Grep(SearchTool):
    name = "Grep"
    description = (
        "Search the content of files with ripgrep. Hidden files are searched; those that git ignores are "
        "not. Context lines and line numbers apply to the `content` mode."
    )
    Arguments = GrepArguments
    Config = GrepConfig
    config: GrepConfig

    async def run(self, arguments: GrepArguments) -> str:
        result = await self.ripgrep(arguments.options(), arguments.path)
        lines = await off_loop_if_large(result.data, lambda: split_lines(whole_head(result)))
        if not lines:
            return _NO_MATCHES
        skipped = int(arguments.offset or 0)
        limit = int(self.config.default_head_limit if arguments.head_limit is None else arguments.head_limit)
        page = lines[skipped : skipped + limit if limit else None]
        total = f"{'more than ' if result.omitted else ''}{len(lines)}"
        if not page:
            return f"(offset {skipped} is past the {total} lines of output)"
        if result.omitted or skipped + len(page) < len(lines):
            page.append(f"(there are {total} lines; go on with offset {skipped + len(page)})")
        return "\n".join(page)


class Glob(SearchTool):
    name = "Glob"
    description = (
        "List the files whose path matches a pattern, newest first. `*` stays within a directory and `**` "
        "crosses any number of them, as in `src/**/*.py`. Hidden and ignored files are included."
    )

    class Arguments(BaseModel):
        pattern: str = Field(description="The pattern, relative to `path`.")
        path: str | None = Field(None, description="Where to look. By default, the working directory.")

    async def run(self, arguments: Arguments) -> str:
        paths = await self.find_files(arguments.pattern, arguments.path, "--no-ignore", anchored=True)
        return shown(await self.newest_first(paths)) or _NO_MATCHES


class Agent(Delegation):
    name = "Agent"

    class Arguments(BaseModel):
        description: str = Field(description=TITLE_DESCRIPTION)
        prompt: str = Field(description=PROMPT_DESCRIPTION)
        subagent_type: str | None = Field(None, description="The kind of subagent. By default, `explore`.")

    async def run(self, arguments: Arguments) -> ToolResult:
        return await self.delegate(arguments.subagent_type or "explore", arguments.prompt)


class Compact(Compaction):
    name = "Compact"
