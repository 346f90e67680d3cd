"""A rollout's model calls: each is made once, whoever still waits for it, and its failure is judged here."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from mimoagent import clock
from mimoagent.errors import ContextOverflowError, LimitExceededError, ModelQueryError
from mimoagent.gateway.dialects.base import Request
from mimoagent.gateway.history import History, Node
from mimoagent.gateway.lineage import Thread
from mimoagent.gateway.options import LABELS
from mimoagent.gateway.rules import Refusal, Rules, malformed
from mimoagent.gateway.threads import Threads
from mimoagent.gateway.unreadable import with_stand_in
from mimoagent.models.base import Reply
from mimoagent.models.config import OUTPUT_LIMITS
from mimoagent.models.meanings import REFUSED_REQUEST
from mimoagent.models.transport import MALFORMED
from mimoagent.models.wire import Json, without
from mimoagent.trajectory.messages import Message
from mimoagent.trajectory.recorder import Recorder, Segment

Query = Callable[[Recorder, Segment, Json], Awaitable[Reply]]
"""Asks the model to continue a segment, within the budget, and records the reply."""
Answer = asyncio.Future[Reply | Refusal]

_MAX_RESENDS = 3
"""A CLI that asks more often than this for a reply that is ready has it, and wants another."""


@dataclass(slots=True)
class _Call:
    question: Node
    options: Json
    answer: Answer
    resends: int = 0

    def answers(self, question: Node, options: Json) -> bool:
        result = self.answer.result() if self.answer.done() else None
        if question is not self.question or isinstance(result, Refusal) or self.resends >= _MAX_RESENDS:
            return False
        # Claude Code resends without streaming and with a lower limit.
        ignored = LABELS if result and result.finish_reason == "length" else (*LABELS, *OUTPUT_LIMITS)
        return without(options, *ignored) == without(self.options, *ignored)


class Calls:
    def __init__(self, query: Query, threads: Threads) -> None:
        self.count = 0
        self.overflowed = False
        self.last_activity = clock.now()
        self.error: Exception | None = None
        self.failed = asyncio.Event()
        self._query = query
        self._threads = threads
        self._history = History()
        self._latest: dict[Thread, _Call] = {}

    @property
    def busy(self) -> bool:
        return any(not call.answer.done() for call in self._latest.values())

    def ask(self, request: Request, options: Json, rules: Rules, *, is_side: bool) -> Answer:
        if self.error:
            raise Refusal(_ended(self.error))
        path = self._history.path(request.messages)
        for thread, call in self._latest.items():
            if call.answers(path[-1], options) and thread.segment.tools == request.tools:
                call.resends += call.answer.done()
                return call.answer
        thread = self._threads.begin_call(path, request.tools, is_side)
        answer = asyncio.create_task(self._call(thread, options, rules))
        self._latest.pop(thread, None)
        self._latest[thread] = _Call(path[-1], options, answer)
        return answer

    def fail(self, error: Exception) -> None:
        self.error = self.error or error
        self.failed.set()

    async def close(self) -> None:
        answers = [call.answer for call in self._latest.values()]
        for answer in answers:
            answer.cancel()
        await asyncio.gather(*answers, return_exceptions=True)
        for thread in self._latest:
            # This is reset here too, because a task that is cancelled before it starts runs none of its code.
            thread.busy = False
        self._threads.close()

    async def _call(self, thread: Thread, options: Json, rules: Rules) -> Reply | Refusal:
        node = None
        try:
            try:
                reply = await self._query(thread.recorder, thread.segment, options)
                node = self._history.add_reply(thread.nodes[-1], reply.message)
            finally:
                self.last_activity = clock.now()
                self._threads.end_call(thread, node)
        except Exception as error:  # noqa: BLE001  (`failure` raises it where the rollout can end)
            return self._refusal(error, thread, rules)
        self.count += 1
        self.overflowed = self.overflowed and thread.kind != "main"
        if reply.finish_reason == "content_filter":  # A CLI would run the calls of a refusal.
            return replace(reply, message=_only_text(reply.message))
        return with_stand_in(reply, thread.segment)

    def _refusal(self, error: Exception, thread: Thread, rules: Rules) -> Refusal:
        if isinstance(error, ContextOverflowError):
            self.overflowed = self.overflowed or thread.aside != "side_call"
            return Refusal(str(error), overflow=True)
        if isinstance(error, LimitExceededError) and thread.aside == "side_call":
            # The CLI may have finished its work. If it has not, its next call ends the rollout.
            return Refusal(str(error))
        # The agent can send requests of its own, and must not escape its grade by one that is refused.
        if isinstance(error, MALFORMED):  # The fault is in a part that only the model's protocol reads.
            rules.flag("refused_request", str(error))
            return malformed(error)
        is_aside = thread.kind in ("side", "subagent")
        if is_aside and isinstance(error, ModelQueryError) and error.cause in REFUSED_REQUEST:
            rules.flag("refused_request", str(error))
            return Refusal("The model refused this request.")
        self.fail(error)
        return Refusal(_ended(error))


def _only_text(message: Message) -> Message:
    return {"role": "assistant", "content": message["content"]}


def _ended(error: Exception) -> str:
    """Tells the CLI that the rollout is over. The endpoint's own words would give its address away."""
    return f"The rollout has ended. {error if isinstance(error, LimitExceededError) else ''}".strip()
