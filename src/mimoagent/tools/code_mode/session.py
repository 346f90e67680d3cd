"""An agent's scripts: starts and follows their cells, serves their calls, and reports their output."""

import asyncio
import base64
import json
from collections.abc import Iterable
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from mimoagent import clock
from mimoagent.config.block import Block
from mimoagent.errors import ToolError
from mimoagent.tools.base import ToolConfig, ToolResult
from mimoagent.tools.code_mode.host import Host, HostLostError, Json, find_program
from mimoagent.tools.codex import within_tokens
from mimoagent.tools.context import CallInProgress, current_call
from mimoagent.tools.media import image_part
from mimoagent.tools.toolbox import Toolbox, truncate

_LONGEST_WAIT_MS = 3_600_000
_RECORDED_OUTPUT = 40_000
_LARGEST_IMAGE = 5 << 20
_MOST_IMAGES = 20
_MOST_UNREPORTED = 1000
"""Of a script's calls, and of its notices. An endless loop must not fill our memory."""


class CodeModeConfig(Block):
    code_mode_host_path: str | None = None
    """The program that runs scripts. By default it is `$MIMOAGENT_CODE_MODE_HOST_PATH`, else the `codex`
    extra's, else the one on `PATH`."""
    code_mode_exec_yield_time_ms: NonNegativeInt = 30_000
    """How long `exec` waits for a script before it returns a cell ID."""
    code_mode_wait_yield_time_ms: NonNegativeInt = 10_000
    """The same for `wait`."""
    code_mode_request_timeout: PositiveFloat = 60
    """Seconds beyond that wait, after which the program counts as hung."""
    code_mode_delegate_workers: PositiveInt = 8
    """How many of a script's calls run at once."""
    code_mode_memory_mb: int = Field(4096, ge=1024)
    """The program's data limit, on Linux. V8 reserves about 500 MB of it without using it."""
    code_mode_exec: ToolConfig = Field(default_factory=ToolConfig)
    """The tool config of `exec`, for replacing its descriptions."""
    code_mode_wait: ToolConfig = Field(default_factory=ToolConfig)
    """The same for `wait`."""
    nested_tool_call_errors: bool = False
    """Counts a script's malformed call in `tool_call_errors`, unless the script catches it."""


class Session:
    def __init__(self, config: CodeModeConfig, toolbox: Toolbox) -> None:
        self.config = config
        self.toolbox = toolbox
        self._host: Host | None = None
        self._starting = asyncio.Lock()
        self._calls: dict[str, list[Json]] = {}
        """Per cell, the finished calls that are not yet in the record."""
        self._notices: dict[str, list[str]] = {}

    async def host(self) -> Host:
        """The process that runs scripts. A new one is started if a script has brought the last one down."""
        async with self._starting:
            if self._host and isinstance(self._host.failure, HostLostError):
                await self._host.stop()
                self._host = None
            if self._host is None:
                self._host = Host(self._serve, self.config.code_mode_request_timeout)
                program = await asyncio.to_thread(find_program, self.config.code_mode_host_path)
                await self._host.start(program, self.config.code_mode_memory_mb)
            return self._host

    async def stop(self) -> None:
        if self._host:
            await self._host.stop()
        await self.toolbox.stop()

    def take_calls(self, cells: Iterable[str] | None = None) -> list[Json]:
        return [
            call
            for cell in list(self._calls if cells is None else cells)
            for call in self._calls.pop(cell, ())
        ]

    async def execute(self, source: str, yield_ms: float, max_tokens: float) -> ToolResult:
        tools = [
            {
                "name": tool.name,
                "tool_name": {"name": tool.name, "namespace": None},
                "description": schema["function"]["description"],
                "kind": "freeform" if tool.freeform else "function",
                "input_schema": None if tool.freeform else schema["function"]["parameters"],
                "output_schema": None,
            }
            for tool, schema in zip(self.toolbox.tools.values(), self.toolbox.schemas, strict=True)
        ]
        yield_ms = int(min(yield_ms, _LONGEST_WAIT_MS))
        request = {
            "tool_call_id": current_call.get().id,
            "enabled_tools": tools,
            "source": source,
            "yield_time_ms": yield_ms,
            "max_output_tokens": None,
        }
        return await self._report("session/execute", max_tokens, waits=yield_ms / 1000, request=request)

    async def wait(self, cell: str, yield_ms: float, max_tokens: float) -> ToolResult:
        request = {"cell_id": cell, "yield_time_ms": (yield_ms := int(min(yield_ms, _LONGEST_WAIT_MS)))}
        return await self._report("session/wait", max_tokens, waits=yield_ms / 1000, request=request)

    async def terminate(self, cell: str, max_tokens: float) -> ToolResult:
        return await self._report("session/terminate", max_tokens, cellId=cell)

    async def _report(self, method: str, max_tokens: float, **fields: Any) -> ToolResult:
        host, started, note = await self.host(), clock.now(), current_call.get().note
        try:
            value = await host.request(method, **fields)
        except HostLostError as error:
            await host.settle()
            note["nested"] = self.take_calls()
            raise ToolError(f"{error} Running scripts and stored values are lost.") from None
        await host.settle()
        [(state, cell)] = (next(iter(value["outcome"].values())) if "outcome" in value else value).items()
        cell_id, error_text = cell["cell_id"], cell.get("error_text")
        if calls := self.take_calls([cell_id]):
            note["nested"] = calls
        if error_text is not None:
            misused = any(call.get("malformed") and call["output"] in error_text for call in calls)
            note["malformed" if misused and self.config.nested_tool_call_errors else "failed"] = True
        texts, images = _output(cell["content_items"])
        texts = [*self._notices.pop(cell_id, ()), *texts]
        if error_text is not None:
            texts.append(f"Script error:\n{error_text}")
        status = {"Yielded": f"running with cell ID {cell_id}", "Terminated": "terminated"}.get(
            state, "completed" if error_text is None else "failed"
        )
        output = within_tokens("\n".join(texts), max_tokens)
        seconds = clock.now() - started
        return ToolResult(
            f"Script {status}\nWall time {seconds:.1f} seconds\nOutput:\n{output}", media=images
        )

    async def _serve(self, request: Json) -> Json:
        if request["type"] == "notification/send":
            if len(notices := self._notices.setdefault(request["cellId"], [])) < _MOST_UNREPORTED:
                notices.append(truncate(request["text"], _RECORDED_OUTPUT))
            return {"type": "notification/delivered"}
        invocation = request["invocation"]
        if len(self._calls.get(invocation["cell_id"], ())) >= _MOST_UNREPORTED:
            raise ToolError(
                f"Error: a script can make {_MOST_UNREPORTED} calls before it is waited for again."
            )
        name, given = invocation["tool_name"]["name"], invocation.get("input")
        note: Json = {
            "name": name,
            "arguments": json.dumps({} if given is None else given, ensure_ascii=False),
        }
        try:
            call = CallInProgress(f"cell-{invocation['cell_id']}", note)
            result = await self.toolbox.call(call, name, note["arguments"])
            value = result.text if result.value is None else result.value
            shown = value if isinstance(value, str) else result.text if result.media else json.dumps(value)
            note["output"] = truncate(shown, _RECORDED_OUTPUT)
        finally:
            if "output" not in note:
                note["interrupted"] = True
            self._calls.setdefault(invocation["cell_id"], []).append(note)
        if result.value is None and (note.get("failed") or note.get("malformed")):
            raise ToolError(result.text)
        return {"type": "tool/result", "result": value}


def _output(items: Iterable[Json]) -> tuple[list[str], list[Json]]:
    """What is no image stays out, or a script could make the API refuse the whole conversation."""
    texts: list[str] = []
    images: list[Json] = []
    for item in items:
        if item["type"] == "input_text":
            texts.append(item["text"])
        elif item["type"] != "input_image":
            texts.append(f"[{item['type'].removeprefix('input_')} left out: only text and images are shown]")
        else:
            try:
                data = base64.b64decode(item["image_url"].partition(";base64,")[2], validate=True)
                if len(data) > _LARGEST_IMAGE or len(images) == _MOST_IMAGES:
                    raise ToolError(f"one result holds up to {_MOST_IMAGES}, of {_LARGEST_IMAGE} bytes each.")
                images.append(image_part("it", data, item.get("detail")))
            except (ValueError, ToolError) as error:
                texts.append(f"[image left out: {error}]")
    return texts, images
