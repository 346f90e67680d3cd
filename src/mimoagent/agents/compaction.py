"""Watches how full an agent's context is, and replaces its history with a summary.

The summary call and the history after it are segments of their own, so the record loses nothing.
"""

import json
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from mimoagent.agents.base import AgentContext
from mimoagent.agents.templates import Template
from mimoagent.config.block import Block
from mimoagent.errors import ContextOverflowError, ModelQueryError
from mimoagent.models.base import Reply
from mimoagent.models.meanings import REFUSED_REQUEST
from mimoagent.models.reasoning import without_bound_reasoning
from mimoagent.trajectory.messages import Message, text_of
from mimoagent.trajectory.recorder import Segment

log = logging.getLogger(__name__)

SUMMARY_TEMPLATE = """\
Your context is about to be cleared. You will go on from the user's request and a summary, which you write \
now. Call no tool. Between <summary> and </summary>, put all that you will need:

- what was asked, with every constraint and every later correction
- what you have found out, with exact paths, names, commands and error messages
- what you have changed, and what you tried that did not work
- the state of the tests
- what remains, starting with the very next step
{%- if instructions %}

Also: {{ instructions }}
{%- endif %}"""

WRAP_UP_TEMPLATE = (
    "Your context is nearly full. Start nothing new: leave the work in the best state you can, and give your "
    "final answer."
)
_CHARS_PER_TOKEN = 4
_TOKENS_PER_MEDIUM = 1500
_SUMMARY_TRIES = 4


class CompactionConfig(Block):
    history_style: ClassVar[Literal["issue", "user_turns"]] = "issue"
    """What precedes the summary: the task in a frame, or the newest user turns as they were."""

    compaction_enabled: bool = False
    """Compacts by itself when the context reaches the trigger or overflows."""
    compaction_context_window: PositiveInt = 100_000
    """The model's context in tokens. The budget is this, less the buffer."""
    compaction_buffer_tokens: NonNegativeInt = 10_000
    """Tokens of the context that are kept free."""
    compaction_threshold_tokens: PositiveInt | None = None
    """Sets the budget directly."""
    compaction_trigger_tokens: PositiveInt | None = None
    """Where automatic compaction starts, by default at the budget. Without a threshold, it is the budget
    too."""
    compaction_user_message_tokens: PositiveInt = 20_000
    """`codex-agent` keeps the newest user turns that fit in this many tokens, and always the last one."""
    compaction_summary_template: Template = SUMMARY_TEMPLATE
    """The request for a summary."""
    compaction_summary_prompt: str = ""
    """Text to add to that request."""
    show_context_usage: bool = False
    """Ends tool results with a `<context_usage>` note once the context is nearly full."""
    context_usage_warn_fraction: float = Field(0.8, ge=0)
    """The share of the budget from which that note is shown."""
    wrap_up_hint: bool = False
    """Tells the model to finish, in a user turn after each step at which the context is nearly full."""
    wrap_up_hint_fraction: float = Field(0.9, gt=0)
    """The share of the window from which that hint is given."""
    wrap_up_hint_context_window: PositiveInt | None = None
    """That window in tokens, by default the budget."""
    wrap_up_hint_template: Template = WRAP_UP_TEMPLATE
    """The text of the hint."""

    @property
    def context_budget(self) -> int:
        left = self.compaction_context_window - self.compaction_buffer_tokens
        return self.compaction_threshold_tokens or self.compaction_trigger_tokens or left

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        if self.context_budget <= 0:
            raise ValueError("compaction_buffer_tokens must be less than compaction_context_window")
        return self


def estimate_tokens(message: Message) -> int:
    content = message.get("content")
    media = sum(part.get("type") != "text" for part in content) if isinstance(content, list) else 0
    texts = [text_of(message), message.get("reasoning_content") or ""]
    texts += [call["function"].get("arguments") or "" for call in message.get("tool_calls") or ()]
    return sum(map(len, texts)) // _CHARS_PER_TOKEN + media * _TOKENS_PER_MEDIUM


def tokens_used(segment: Segment) -> int:
    """The server's count for the last reply, and an estimate of what it has not counted."""
    tokens = 0
    for message, note in zip(reversed(segment.messages), reversed(segment.notes), strict=True):
        if counted := sum(note.get("usage", {}).values()):
            return tokens + int(counted)
        tokens += estimate_tokens(message)
    return tokens + len(json.dumps(segment.tools)) // _CHARS_PER_TOKEN


class Compactor:
    def __init__(self, config: CompactionConfig, context: AgentContext) -> None:
        self.user_turns: list[Message] = []
        """What the user said, as opposed to the hints and summaries that have the same role."""
        self._config = config
        self._context = context
        self._instructions: list[str] = []
        self._steps_since = 0
        self._has_tried = False

    def request(self, instructions: str) -> None:
        self._instructions.append(instructions)

    def count_step(self) -> None:
        self._steps_since += 1

    def due(self, segment: Segment) -> str | None:
        """The trigger, if any. It is never automatic on successive steps, which could go on for ever."""
        if self._instructions:
            return "model"
        config = self._config
        if not config.compaction_enabled or self._steps_since <= self._has_tried:
            return None
        trigger = config.compaction_trigger_tokens or config.context_budget
        return "automatic" if tokens_used(segment) >= trigger else None

    @property
    def may_rescue_overflow(self) -> bool:
        return self._config.compaction_enabled and self._steps_since > 0

    def usage_note(self, segment: Segment, result: Message) -> str:
        """What follows a tool's result once the context is filling up."""
        if not self._config.show_context_usage:
            return ""
        used, budget = tokens_used(segment) + estimate_tokens(result), self._config.context_budget
        if used < budget * self._config.context_usage_warn_fraction:
            return ""
        return f"\n\n<context_usage>{used} of {budget} tokens used ({used / budget:.0%})</context_usage>"

    async def compact(self, segment: Segment, trigger: str, render: Callable[..., str]) -> Segment | None:
        """The segment to go on in, or None if no summary came: then the history stays."""
        config, instructions = self._config, "\n".join(filter(None, self._instructions))
        self._instructions, self._steps_since, self._has_tried = [], 0, True
        prompt = render(config.compaction_summary_template, instructions=instructions)
        summary = await self._summarise(segment, f"{prompt}\n\n{config.compaction_summary_prompt}".strip())
        if not summary:
            log.warning("%s gave no usable summary, so its history was kept.", segment.name)
            return None
        recorder = self._context.recorder
        new = recorder.segment(
            segment.agent,
            segment.tools,
            role=segment.role,
            parent=segment,
            reason="compaction",
            trigger=trigger,
        )
        for message, note in zip(segment.messages[: _opening(segment)], segment.notes, strict=False):
            recorder.append(new, message, copied=True, **({"prefix": True} if note.get("prefix") else {}))
        if config.history_style == "user_turns":
            self._copy(new, _newest(self.user_turns, config.compaction_user_message_tokens))
            added = [_user(f"Your summary has replaced the conversation so far. Go on from it.\n\n{summary}")]
        else:
            added = _framed(self.user_turns, summary)
        for message in added:
            recorder.append(new, message)
        return new

    async def _summarise(self, segment: Segment, prompt: str) -> str:
        """The request has the agent's tools: they keep its cached prefix and its signed thinking valid."""
        context, history, tools = self._context, segment.messages, segment.tools
        role = "side" if segment.role == "policy" else segment.role
        for _ in range(_SUMMARY_TRIES):
            side = context.recorder.segment(
                f"{segment.agent}.summary", tools, role=role, parent=segment, reason="summary"
            )
            self._copy(side, history)
            context.recorder.append(side, _user(prompt))
            try:
                reply = await context.query(side, {"tool_choice": "none"} if tools else None)
            except ContextOverflowError:
                if not (history := _without_older_half(history, _opening(segment))):
                    break
                continue
            except ModelQueryError as error:
                if not (tools and error.cause in REFUSED_REQUEST):
                    raise
                # Some servers refuse `tool_choice`, and only long rollouts would lose their reward by it.
                history, tools = list(map(without_bound_reasoning, history)), ()
                continue
            text = text_of(reply.message)
            tagged = re.search(r"(?s)<summary>(.*)</summary>", text)
            if tools and not tagged and _tries_to_call(reply):  # Some servers ignore `tool_choice`.
                history, tools = list(map(without_bound_reasoning, history)), ()
                continue
            return (tagged[1] if tagged else text if reply.finish_reason == "stop" else "").strip()
        return ""

    def _copy(self, segment: Segment, messages: Iterable[Message]) -> None:
        for message in messages:
            self._context.recorder.append(segment, message, copied=True)


def _user(text: str, like: Message | None = None) -> Message:
    content = like and like.get("content")
    media = [part for part in content if part.get("type") != "text"] if isinstance(content, list) else []
    return {"role": "user", "content": [{"type": "text", "text": text}, *media] if media else text}


def _framed(turns: Sequence[Message], summary: str) -> list[Message]:
    first, last = turns[0], turns[-1]
    latest = f"[latest user message]\n<latest_user_message>\n{text_of(last)}\n</latest_user_message>"
    return [
        _user("[compact boundary] The conversation up to here was replaced by a summary."),
        _user(
            f"[original user issue]\n<original_user_issue>\n{text_of(first)}\n</original_user_issue>", first
        ),
        *([_user(latest, last)] if len(turns) > 1 else []),
        _user(f"[compact summary]\n<compact_summary>\n{summary}\n</compact_summary>"),
    ]


def _newest(turns: Sequence[Message], tokens: int) -> list[Message]:
    """The newest turns that fit. The last is kept whatever its size, since it is the job at hand."""
    kept: list[Message] = []
    for turn in reversed(turns):
        tokens -= estimate_tokens(turn)
        if tokens < 0 and kept:
            break
        kept.insert(0, turn)
    return kept


def _tries_to_call(reply: Reply) -> bool:
    return reply.finish_reason in ("tool_calls", "malformed") or "<tool_call>" in text_of(reply.message)


def _opening(segment: Segment) -> int:
    """How many messages precede the task: the system message and the row's own."""
    pairs = enumerate(zip(segment.messages, segment.notes, strict=True))
    return next(n for n, (message, note) in pairs if message["role"] != "system" and not note.get("prefix"))


def _without_older_half(history: Sequence[Message], opening: int) -> list[Message]:
    """Keeps the task, and cuts only between whole rounds. Empty if there is nothing left to cut."""
    rounds = [n for n, message in enumerate(history) if n >= opening and message["role"] == "assistant"]
    if len(rounds) < 2:
        return []
    return [*history[: rounds[0]], *map(without_bound_reasoning, history[rounds[len(rounds) // 2] :])]
