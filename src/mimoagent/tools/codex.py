"""The catalogue of `codex-agent`. The model calls these tools itself, or from a script in code mode."""

import posixpath
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PositiveInt

from mimoagent import clock
from mimoagent.tools import patch
from mimoagent.tools.base import SandboxTool, Tool, ToolConfig, ToolResult
from mimoagent.tools.media import image_part
from mimoagent.tools.shell import MillisecondShellConfig, run_command, with_ending
from mimoagent.tools.text import ends

OUTPUT_TOKENS = 10_000
BYTES_PER_TOKEN = 4


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def tokens_in(text: str, omitted: int = 0) -> int:
    return -(-(len(text.encode(errors="replace")) + omitted) // BYTES_PER_TOKEN)


def within_tokens(text: str, limit: float, omitted: int = 0) -> str:
    """Cuts text to a limit, and keeps both ends. `omitted` bytes are already missing from the middle."""
    kept = ends(text, int(limit) * BYTES_PER_TOKEN)
    if kept is None:
        return text
    head, tail = kept
    total, lines = tokens_in(text, omitted), text.removesuffix("\n").count("\n") + 1
    return (
        f"Warning: truncated output. It had {total} tokens in {'over ' if omitted else ''}{lines} lines."
        f"\n\n{head}…{total - tokens_in(head + tail)} tokens truncated…{tail}"
    )


class ExecCommand(SandboxTool):
    name = "exec_command"
    description = (
        "Run a shell command and get its output. Every call starts a new shell, so `cd` and variables do not "
        "carry over: use `workdir`. There is no terminal and no input."
    )
    returns = (
        "{ output: string; exit_code: number | null; wall_time_seconds: number; timed_out?: boolean; "
        "original_token_count?: number }"
    )
    exclusive = True
    Config = MillisecondShellConfig
    config: MillisecondShellConfig

    class Arguments(Closed):
        cmd: str = Field(description="The command to run.")
        max_output_tokens: float | None = Field(
            None, ge=0, description="Longer output is cut to its start and its end."
        )
        workdir: str | None = Field(None, description="Where to run it. By default, the working directory.")
        yield_time_ms: float | None = Field(
            None, description="Milliseconds after which the command is killed."
        )

    def describe(self) -> str:
        return f"{self.description} {self.config.limits('ms')}"

    def refuse(self, text: str, success: bool) -> ToolResult:
        return ToolResult(text, value={"output": text, "exit_code": int(not success), "wall_time_seconds": 0})

    async def run(self, arguments: Arguments) -> ToolResult:
        seconds, started = self.config.from_ms(arguments.yield_time_ms), clock.now()
        cwd = posixpath.join(self.config.cwd, arguments.workdir or "")
        result = await run_command(self.environment, arguments.cmd, seconds, cwd)
        output, asked = with_ending(result, seconds), arguments.max_output_tokens
        text = within_tokens(output, min(asked or OUTPUT_TOKENS, OUTPUT_TOKENS), result.omitted)
        if result.returncode:
            ending = f"Process exited with code {result.returncode}"
            text = "\n".join(filter(None, [text.removesuffix("\n"), ending]))
        # A script may well filter a long output itself, so it gets all of it unless it asks for less.
        value = {
            "output": within_tokens(output, asked, result.omitted) if asked else output,
            "exit_code": result.returncode,
            "wall_time_seconds": round(clock.now() - started, 1),
        }
        if result.reason == "timeout":
            value["timed_out"] = True
        if result.omitted or value["output"] != output:
            value["original_token_count"] = tokens_in(output, result.omitted)
        return ToolResult(text, {"returncode": result.returncode}, value=value)


class ApplyPatch(SandboxTool):
    name = "apply_patch"
    description = """\
Add, change, move and delete files with one patch. If any part of it fails, no file is changed.

*** Begin Patch
*** Add File: docs/new.md
+Every line of a new file starts with a plus.
*** Update File: src/app.py
*** Move to: src/main.py
@@ def greet(name):
     message = "Hello"
-    print(message)
+    print(message, name)
*** Delete File: old.txt
*** End Patch

Paths are absolute or relative to the working directory. `*** Move to:` is optional. Each hunk starts with \
`@@`, and hunks go in the order of the file. Their lines start with a space (kept), `-` (removed) or `+` \
(added). Give about three kept lines on each side. If those are not unique, put a line from further up, such \
as the function's first, after `@@`; several such lines may be stacked. `*** End of File` after a hunk \
ties it to the file's end. A hunk with only added lines is appended to the file."""
    exclusive = True
    freeform = True

    class Arguments(Closed):
        input: str = Field(validation_alias=AliasChoices("input", "patch"), description="The whole patch.")

    def decode(self, text: str) -> Any:
        arguments = text if text.lstrip().startswith(patch.BEGIN) else super().decode(text)
        return {"input": arguments} if isinstance(arguments, str) else arguments

    def guarded(self, arguments: Arguments) -> Iterable[tuple[str, Any]]:
        """Shows the guard only the patch's paths, because a file's text may well mention `git clone`."""
        return [("path", path) for path in patch.parse(arguments.input).paths()]

    async def run(self, arguments: Arguments) -> str:
        files = self.context.files
        parsed = patch.parse(arguments.input, files.absolute)
        await files.apply(parsed)
        changed = [f"{change.kind} {change.move_to or change.path}" for change in parsed.operations]
        return "\n".join(["Success. The patch changed these files:", *changed])


class ViewImageConfig(ToolConfig):
    max_image_bytes: PositiveInt = 5 << 20
    """The largest image."""


class ViewImage(SandboxTool):
    name = "view_image"
    description = "Look at a PNG, JPEG, GIF or WebP file."
    returns = "{ image_url: string; detail: string }"
    Config = ViewImageConfig

    class Arguments(Closed):
        path: str = Field(description="The path, absolute or relative to the working directory.")
        detail: Literal["high", "original"] | None = Field(
            None, description="`original` keeps the full resolution. By default, `high`."
        )

    async def run(self, arguments: Arguments) -> ToolResult:
        path, detail = self.context.files.absolute(arguments.path), arguments.detail or "high"
        part = image_part(path, await self.context.files.read(path, self.config.max_image_bytes), detail)
        return ToolResult(path, media=[part], value={"image_url": part["image_url"]["url"], "detail": detail})


class PlanStep(Closed):
    step: str = Field(description="The step in one line.")
    status: Literal["pending", "in_progress", "completed"]


class UpdatePlan(Tool):
    name = "update_plan"
    description = "Set out your plan, or bring it up to date. Give all its steps; at most one is in progress."

    class Arguments(Closed):
        explanation: str | None = Field(None, description="Why the plan changed.")
        plan: list[PlanStep] = Field(description="The steps, in order.")

    async def run(self, arguments: Arguments) -> str:
        return "Plan updated"
