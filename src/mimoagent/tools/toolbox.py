"""Turns tool calls into tool messages: parse, guard, run, cut to size. No call ever goes unanswered."""

import asyncio
import itertools
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

import msgspec
from pydantic import ValidationError

from mimoagent.config.block import describe
from mimoagent.errors import InfraError, ToolError
from mimoagent.tools.base import ContentPart, MalformedCallError, Tool, ToolResult
from mimoagent.tools.context import CallInProgress, current_call
from mimoagent.tools.delegation import Delegation
from mimoagent.tools.guard import Guard
from mimoagent.tools.text import ends
from mimoagent.trajectory.messages import Message

ToolCall = dict[str, Any]
_MOST_PROBLEMS = 5
_LONGEST_ERROR = 4000  # An error may quote an argument, which can be a whole file.


@dataclass(frozen=True, slots=True)
class Answer:
    message: Message
    note: dict[str, Any]
    """For the record: `seconds`, and `failed`, `malformed`, `blocked` or `interrupted` where they hold."""


class Toolbox:
    def __init__(
        self,
        tools: Sequence[Tool],
        *,
        workers: int = 8,
        max_length: int = 0,
        show_metadata: bool = True,
        guard: Guard | None = None,
    ) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.schemas = [tool.schema() for tool in tools]
        self._slots = asyncio.Semaphore(workers)
        self._max_length = max_length
        self._show_metadata = show_metadata
        self._guard = guard

    async def start(self) -> None:
        for tool in self.tools.values():
            await tool.start()

    async def stop(self) -> None:
        # The stack stops every tool, even if stopping one of them fails.
        async with AsyncExitStack() as stopping:
            for tool in self.tools.values():
                stopping.push_async_callback(tool.stop)

    async def answer(self, calls: Sequence[ToolCall], deliver: Callable[[Answer], None]) -> None:
        """Delivers one answer per call, in order, even when the rollout ends in the middle."""
        results: dict[int, ToolResult] = {}
        notes: list[dict[str, Any]] = [{} for _ in calls]

        async def run(index: int) -> None:
            call, function = CallInProgress(calls[index]["id"], notes[index]), calls[index]["function"]
            results[index] = await self.call(
                call, function.get("name") or "", function.get("arguments") or ""
            )

        try:
            for batch in self._batches(calls):
                if len(batch) == 1:
                    await run(batch[0])
                    continue
                try:
                    async with asyncio.TaskGroup() as group:
                        for index in batch:
                            group.create_task(run(index))
                except ExceptionGroup as errors:
                    raise errors.exceptions[0] from None
        finally:
            for index, (call, note) in enumerate(zip(calls, notes, strict=True)):
                if index not in results:
                    results[index] = ToolResult("Error: the rollout ended before this call finished.")
                    note["interrupted"] = True
                deliver(Answer(self._message(call, results[index]), note))

    def decline(self, calls: Sequence[ToolCall], why: str, deliver: Callable[[Answer], None]) -> None:
        """Answers calls that must not run."""
        for call in calls:
            deliver(
                Answer(self._message(call, ToolResult(f"Error: {why}")), {"seconds": 0, "malformed": True})
            )

    async def call(self, call: CallInProgress, name: str, arguments: str) -> ToolResult:
        """Runs one call, whether the model's own or a script's. The answer's note tells how it went."""
        async with self._slots:
            started, outer = time.monotonic(), current_call.set(call)
            try:
                result = await self._run(*self._parse(name, arguments), call.note)
            except ToolError as error:
                result = f"Error: {error}"
                result = " [...] ".join(ends(result, _LONGEST_ERROR) or [result])
                call.note["malformed" if isinstance(error, MalformedCallError) else "failed"] = True
            finally:
                current_call.reset(outer)
                call.note["seconds"] = round(time.monotonic() - started, 4)
        return ToolResult(result) if isinstance(result, str) else _checked(result, name)

    async def _run(self, tool: Tool, arguments: Any, note: dict[str, Any]) -> str | ToolResult:
        if not (self._guard and (hit := self._guard.check(tool.name, tool.guarded(arguments)))):
            return await tool.run(arguments)
        config = self._guard.config
        note |= {"blocked": hit} | ({} if config.dummy_success else {"failed": True})
        return tool.refuse(config.dummy_output, config.dummy_success)

    def _batches(self, calls: Sequence[ToolCall]) -> Iterator[list[int]]:
        """Calls run together, except that one which may change files runs alone, at its place in the order.

        Neighbouring calls for subagents are one batch, within which the agent keeps the order.
        """

        def batch_of(index: int) -> int | str:
            tool = self.tools.get(calls[index]["function"].get("name"))
            if isinstance(tool, Delegation):
                return "subagents"
            return index if tool and tool.exclusive else "harmless"

        return (list(batch) for _, batch in itertools.groupby(range(len(calls)), batch_of))

    def _parse(self, name: str, text: str) -> tuple[Tool, Any]:
        tool = self.tools.get(name)
        if tool is None:
            raise MalformedCallError(
                f"unknown tool {name!r}. The tools are: {', '.join(self.tools) or 'none'}."
            )
        arguments = tool.decode(text)
        if not isinstance(arguments, dict):
            raise MalformedCallError("the arguments must be a JSON object.")
        try:
            return tool, tool.Arguments.model_validate(arguments)
        except ValidationError as error:
            problems = "; ".join(describe(problem) for problem in error.errors()[:_MOST_PROBLEMS])
            raise MalformedCallError(f"invalid arguments for {tool.name}: {problems}") from None

    def _message(self, call: ToolCall, result: ToolResult) -> Message:
        text = truncate(result.text, self._max_length, result.omitted)
        if self._show_metadata and result.metadata:
            text += f"\n\nTool metadata: {result.metadata!r}"
        content = [{"type": "text", "text": text}, *result.media] if result.media else text
        name = call["function"].get("name") or ""
        return {"role": "tool", "content": content, "name": name, "tool_call_id": call["id"]}


class _ResultFields(msgspec.Struct):
    text: str
    metadata: dict[Any, Any] | None
    media: list[ContentPart] | None
    omitted: int


def _checked(result: object, name: str) -> ToolResult:
    """A plug-in's fault is not the policy's, so the model is not told and the rollout gets no reward."""
    try:
        if not isinstance(result, ToolResult):
            raise TypeError(f"it is a {type(result).__name__}, not a str or a ToolResult")
        msgspec.convert(result, _ResultFields, from_attributes=True)
        if result.media or result.value is not None:
            json.dumps([result.media, result.value], allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        message = f"the tool {name} returned a malformed result: {error}"
        raise InfraError(message, cause="malformed_tool_result") from error
    return result


def truncate(text: str, max_length: int, already_omitted: int = 0) -> str:
    """Keeps the head and the tail. A `max_length` of 0 keeps everything."""
    if not max_length or len(text) <= max_length:
        return text
    half = max_length // 2
    omitted = len(text) - 2 * half + already_omitted
    return (
        "[TRUNCATION WARNING] This output is too long, so only its start and its end are shown. "
        f"Ask for less to see the rest.\n{text[:half]}\n"
        f"[...OUTPUT OMITTED: {omitted} characters...]\n{text[len(text) - half :]}"
    )
