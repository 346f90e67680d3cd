"""The catalogue of the `default` and `bashonly-agent` types."""

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from mimoagent.errors import ToolError
from mimoagent.tools.base import SandboxTool, Tool, ToolConfig, ToolResult
from mimoagent.tools.delegation import PROMPT_DESCRIPTION, TYPE_DESCRIPTION, Delegation
from mimoagent.tools.files import Files, off_loop_if_large
from mimoagent.tools.media import IMAGE_SUFFIXES, MEDIA_SUFFIXES, media_part, suffix_of
from mimoagent.tools.shell import ShellConfig, run_command, with_ending
from mimoagent.tools.text import encode, numbered, split_lines, window

_PREVIEW_LINES = 10
_DIFF_LINES = 50


class Bash(SandboxTool):
    name = "bash"
    description = (
        "Run a shell command and get its output and exit code. Every call starts a new shell in the working "
        "directory, so `cd` and variables do not carry over. There is no terminal and no input. "
        "A process started with `&` keeps running; send its output to a file."
    )
    exclusive = True
    Config = ShellConfig
    config: ShellConfig

    class Arguments(BaseModel):
        command: str = Field(description="The command to run.")
        timeout: int | None = Field(None, description="Seconds after which the command is stopped.")

    def describe(self) -> str:
        return f"{self.description} {self.config.limits()}"

    async def run(self, arguments: Arguments) -> ToolResult:
        return await report_command(self, arguments.command, self.config.seconds(arguments.timeout))


async def report_command(tool: Tool, command: str, seconds: float) -> ToolResult:
    result = await run_command(tool.environment, command, seconds, tool.config.cwd)
    return ToolResult(with_ending(result, seconds), {"returncode": result.returncode}, omitted=result.omitted)


class BashOnlyConfig(ShellConfig):
    timeout: PositiveFloat = 60
    max_timeout: PositiveFloat = 300


class BashOnly(Bash):
    Config = BashOnlyConfig


class ReadConfig(ToolConfig):
    enable_media: bool = False
    """Shows images, audio and video to the model."""
    max_image_bytes: PositiveInt = 5 << 20
    """The largest image."""
    max_media_bytes: PositiveInt = 20 << 20
    """The largest audio or video file."""


class Read(SandboxTool):
    name = "read"
    description = "Show a text file with line numbers. For a long file, ask for a range of lines."
    Config = ReadConfig
    config: ReadConfig

    class Arguments(BaseModel):
        path: str = Field(description="The file's absolute path.")
        view_range: list[int] | None = Field(
            None,
            min_length=2,
            max_length=2,
            description="First and last line to show, counted from 1. A last line of -1 means the end.",
        )

    def describe(self) -> str:
        return self.description + (
            " It also shows images, audio and video." if self.config.enable_media else ""
        )

    async def run(self, arguments: Arguments) -> str | ToolResult:
        files = self.context.files
        path = files.require_absolute(arguments.path)
        if self.config.enable_media and suffix_of(path) in MEDIA_SUFFIXES:
            is_image = suffix_of(path) in IMAGE_SUFFIXES
            most = self.config.max_image_bytes if is_image else self.config.max_media_bytes
            return await report_media(files, path, most)
        data = await files.read_text(path)
        if not data:
            return f"{path} is empty."
        return await off_loop_if_large(data, lambda: _view(data, *arguments.view_range or (1, -1)))


async def report_media(files: Files, path: str, max_bytes: int) -> ToolResult:
    data = await files.read(path, max_bytes)
    return ToolResult(f"{path} ({len(data)} bytes)", media=[media_part(path, data)])


def _view(data: bytes, first: int, last: int) -> str:
    lines = split_lines(data)
    if not 1 <= first <= len(lines) or (last != -1 and last < first):
        raise ToolError(f"view_range [{first}, {last}] does not fit the file, which has {len(lines)} lines.")
    return numbered(lines[first - 1 : None if last == -1 else last], first)


class Write(SandboxTool):
    name = "write"
    description = "Create a file, or replace all of its content. Missing directories are created."
    exclusive = True

    class Arguments(BaseModel):
        path: str = Field(description="The file's absolute path.")
        file_text: str = Field(description="The whole content.")

    async def run(self, arguments: Arguments) -> str:
        return await report_write(self.context.files, arguments.path, arguments.file_text)


async def report_write(files: Files, path: str, text: str) -> str:
    existed = await files.write(files.require_absolute(path), text)
    preview, total = window(encode(text), 1, _PREVIEW_LINES)
    heading = f"File {'overwritten' if existed else 'created'}: {path} ({total} lines)"
    return f"{heading}\n{numbered(preview)}".rstrip("\n")


class Edit(SandboxTool):
    name = "edit"
    description = (
        "Replace one piece of text in a file. `old_str` must occur exactly once and match exactly, "
        "whitespace included and line numbers left out. The result shows the change."
    )
    exclusive = True

    class Arguments(BaseModel):
        path: str = Field(description="The file's absolute path.")
        old_str: str = Field(description="The text to replace.")
        new_str: str | None = Field(
            None, description="What takes its place. Leave it out to delete the text."
        )

    async def run(self, arguments: Arguments) -> str:
        return await report_edit(
            self.context.files, arguments.path, arguments.old_str, arguments.new_str or ""
        )


async def report_edit(files: Files, path: str, old: str, new: str, *, every: bool = False) -> str:
    change = await files.edit(files.require_absolute(path), old, new, every=every)
    return f"Edited {path}:\n{await off_loop_if_large(change.before, lambda: change.diff(_DIFF_LINES))}"


class Agent(Delegation):
    name = "agent"

    class Arguments(BaseModel):
        subagent_type: str = Field(description=TYPE_DESCRIPTION)
        prompt: str = Field(description=PROMPT_DESCRIPTION)

    async def run(self, arguments: Arguments) -> ToolResult:
        return await self.delegate(arguments.subagent_type, arguments.prompt)
