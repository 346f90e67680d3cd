"""`exec` and `wait`, the only tools that the model sees in code mode."""

import json
import re
from typing import Any

from pydantic import Field, NonNegativeInt

from mimoagent.tools.base import MalformedCallError, Tool, ToolResult
from mimoagent.tools.code_mode.session import Session
from mimoagent.tools.codex import OUTPUT_TOKENS, Closed
from mimoagent.tools.context import ToolContext
from mimoagent.trajectory.messages import ToolSchema

_PRAGMA = re.compile(r"\A[ \t]*// @exec:(.*)")
_GRAMMAR = r"""start: OPTIONS SCRIPT | SCRIPT
OPTIONS: /[ \t]*\/\/ @exec:[^\n]*\n/
SCRIPT: /[\s\S]+/
"""


class _ScriptTool(Tool):
    exclusive = True

    def __init__(self, config: Any, context: ToolContext, session: Session) -> None:
        super().__init__(config, context)
        self.session = session


class Exec(_ScriptTool):
    name = "exec"
    description = """\
Run JavaScript that calls your tools. Send the bare source: no JSON, quotes or code fence. It runs as a new \
async module in V8, with top-level `await` and without Node, `console`, files or network. You see only what \
it passes to `text` or `image`. Calls that it has not awaited when it ends are cancelled.

An optional first line sets limits: `// @exec: {"yield_time_ms": %d, "max_output_tokens": %d}` (these are \
the defaults). A script that is still running after `yield_time_ms` goes on, and you get a cell ID for `wait`.

Globals:
- `tools`: the functions below. One that fails throws. `Promise.all` runs several at once.
- `ALL_TOOLS`: their names and descriptions.
- `text(value)`: adds to the output. Anything but a string becomes JSON.
- `image(value)`: shows a data URL or an object with an `image_url`.
- `store(key, value)`, `load(key)`: keep JSON values from one script to the next.
- `notify(value)`: adds a line ahead of the output.
- `yield_control()`: returns the output so far while the script goes on.
- `exit()`, `setTimeout(callback, ms)`, `clearTimeout(id)`."""

    class Arguments(Closed):
        source: str
        yield_time_ms: NonNegativeInt | None = None
        max_output_tokens: NonNegativeInt | None = None

    def schema(self) -> ToolSchema:
        defaults = (self.session.config.code_mode_exec_yield_time_ms, OUTPUT_TOKENS)
        toolbox = self.session.toolbox
        declarations = map(_declaration, toolbox.tools.values(), toolbox.schemas)
        description = "\n\n".join([self.config.description or self.description % defaults, *declarations])
        grammar = {"type": "grammar", "grammar": {"syntax": "lark", "definition": _GRAMMAR}}
        return {
            "type": "custom",
            "custom": {"name": self.name, "description": description, "format": grammar},
        }

    def decode(self, text: str) -> Any:
        pragma = _PRAGMA.match(text)
        options = super().decode(pragma[1]) if pragma else {}
        if not isinstance(options, dict):
            raise MalformedCallError("`// @exec:` must be followed by a JSON object.")
        if not text[pragma.end() if pragma else 0 :].strip():
            raise MalformedCallError("the script is empty.")
        return {**options, "source": text}

    async def start(self) -> None:
        await self.session.toolbox.start()
        await self.session.host()

    async def run(self, arguments: Arguments) -> ToolResult:
        asked, default = arguments.yield_time_ms, self.session.config.code_mode_exec_yield_time_ms
        tokens = arguments.max_output_tokens or OUTPUT_TOKENS
        return await self.session.execute(arguments.source, default if asked is None else asked, tokens)

    async def stop(self) -> None:
        await self.session.stop()


class Wait(_ScriptTool):
    name = "wait"
    description = (
        "Wait for a script that is still running, or stop it. You get its output since the last time."
    )

    class Arguments(Closed):
        cell_id: str = Field(description="The cell ID that `exec` gave.")
        yield_time_ms: float | None = Field(None, ge=0, description="The most milliseconds to wait.")
        max_tokens: float | None = Field(None, ge=0, description="Longer output is cut to its start and end.")
        terminate: bool | None = Field(None, description="Stop the script and the calls that it has running.")

    async def run(self, arguments: Arguments) -> ToolResult:
        asked, default = arguments.yield_time_ms, self.session.config.code_mode_wait_yield_time_ms
        tokens = arguments.max_tokens or OUTPUT_TOKENS
        if arguments.terminate:
            return await self.session.terminate(arguments.cell_id, tokens)
        return await self.session.wait(arguments.cell_id, default if asked is None else asked, tokens)


def _declaration(tool: Tool, schema: ToolSchema) -> str:
    function = schema["function"]
    parameter = "input: string" if tool.freeform else f"args: {_typescript(function['parameters'], '')}"
    signature = f"tools.{tool.name}({parameter}): Promise<{tool.returns}>;"
    return f"### {tool.name}\n{function['description']}\n```ts\n{signature}\n```"


def _typescript(schema: dict[str, Any], indent: str) -> str:
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    if "anyOf" in schema:
        return " | ".join(_typescript(choice, indent) for choice in schema["anyOf"])
    if schema.get("type") == "array":
        return f"Array<{_typescript(schema.get('items', {}), indent)}>"
    if "properties" not in schema:
        return str(schema.get("type", "unknown")).replace("integer", "number")
    inner, lines = indent + "  ", ["{"]
    for name, item in schema["properties"].items():
        key = (name if name.isidentifier() else json.dumps(name)) + "?" * (
            name not in schema.get("required", ())
        )
        comment = f" // {' '.join(item['description'].split())}" if "description" in item else ""
        lines.append(f"{inner}{key}: {_typescript(item, inner)};{comment}")
    return "\n".join([*lines, indent + "}"])
