"""Turns a turn's tool calls into tool messages: parse, run, cut to size. No call ever goes unanswered."""

import asyncio
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from mimoagent.config.block import describe
from mimoagent.errors import ToolError
from mimoagent.tools.base import Tool, ToolResult
from mimoagent.trajectory.messages import Message

ToolCall = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Answer:
    message: Message
    note: dict[str, Any]
    """For the record: `seconds`, and `failed`, `malformed` or `interrupted` where they hold."""


class MalformedCallError(ToolError):
    """The call names no tool, or its arguments do not fit."""


class Toolbox:
    def __init__(
        self, tools: Sequence[Tool], *, workers: int = 8, max_length: int = 0, show_metadata: bool = True
    ) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.schemas = [tool.schema() for tool in tools]
        self._slots = asyncio.Semaphore(workers)
        self._max_length = max_length
        self._show_metadata = show_metadata

    async def answer(self, calls: Sequence[ToolCall], deliver: Callable[[Answer], None]) -> None:
        """Delivers one answer per call, in order, even when the rollout ends in the middle."""
        answers: dict[int, Answer] = {}

        async def run(index: int) -> None:
            async with self._slots:
                answers[index] = await self._answer(calls[index])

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
            cut_short = ToolResult("Error: the rollout ended before this call finished.")
            for index, call in enumerate(calls):
                deliver(answers.get(index) or Answer(self._message(call, cut_short), {"interrupted": True}))

    def _batches(self, calls: Sequence[ToolCall]) -> Iterator[list[int]]:
        """Calls run together, except that one which changes files runs alone, at its place in the order."""
        batch: list[int] = []
        for index, call in enumerate(calls):
            tool = self.tools.get(call["function"].get("name"))
            if tool and tool.exclusive:
                yield from filter(None, [batch, [index]])
                batch = []
            else:
                batch.append(index)
        if batch:
            yield batch

    async def _answer(self, call: ToolCall) -> Answer:
        started = time.monotonic()
        note: dict[str, Any] = {}
        try:
            tool, arguments = self._parse(call["function"])
            result = await tool.run(arguments)
        except ToolError as error:
            result = f"Error: {error}"
            note["malformed" if isinstance(error, MalformedCallError) else "failed"] = True
        note["seconds"] = round(time.monotonic() - started, 4)
        return Answer(self._message(call, ToolResult(result) if isinstance(result, str) else result), note)

    def _parse(self, function: dict[str, Any]) -> tuple[Tool, Any]:
        tool = self.tools.get(function.get("name") or "")
        if tool is None:
            names = ", ".join(self.tools)
            raise MalformedCallError(f"unknown tool {function.get('name') or ''!r}. The tools are: {names}.")
        try:
            arguments = json.loads((function.get("arguments") or "").strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise MalformedCallError(f"the arguments are not valid JSON: {error}") from None
        if not isinstance(arguments, dict):
            raise MalformedCallError("the arguments must be a JSON object.")
        try:
            return tool, tool.Arguments.model_validate(arguments)
        except ValidationError as error:
            problems = "; ".join(describe(problem) for problem in error.errors())
            raise MalformedCallError(f"invalid arguments for {tool.name}: {problems}") from None

    def _message(self, call: ToolCall, result: ToolResult) -> Message:
        text = truncate(result.text, self._max_length, result.omitted)
        if self._show_metadata and result.metadata:
            text += f"\n\nTool metadata: {result.metadata!r}"
        content = [{"type": "text", "text": text}, *result.media] if result.media else text
        name = call["function"].get("name") or ""
        return {"role": "tool", "content": content, "name": name, "tool_call_id": call["id"]}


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
