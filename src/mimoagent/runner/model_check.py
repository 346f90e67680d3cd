"""Holds a short conversation with a model, as a rollout would, and says which key to change if it fails."""

from collections.abc import Sequence
from dataclasses import dataclass

from mimoagent import clock
from mimoagent.errors import ContextOverflowError, MimoagentError, ModelQueryError
from mimoagent.models.base import Model, ModelConfig, Reply, flattened
from mimoagent.models.config import HttpModelConfig
from mimoagent.models.meanings import REFUSED_REQUEST
from mimoagent.trajectory.messages import Message, ToolSchema, text_of

_SECONDS_PER_REPLY = 120
_QUOTED_CHARS = 80
_IMPATIENT = {"max_tries": 3, "max_retries": 0, "max_retry_wait": 2, "outage_timeout": 5}
_PING = {
    "type": "function",
    "function": {
        "name": "ping",
        "description": "Check the connection.",
        "parameters": {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]},
    },
}
_OPENING = [
    {"role": "system", "content": "You are testing a connection. Do as you are told, and be brief."},
    {"role": "user", "content": 'Call the tool ping with the word "hello". Then do what its result says.'},
]
_RESULTS = ('Now call ping with the word "again".', 'That is all. Answer "done".')
_PARSERS = (
    "Check that the model can call tools and that the server parses them "
    "(vLLM: --enable-auto-tool-choice --tool-call-parser; SGLang: --tool-call-parser; llama.cpp: --jinja)."
)
_LIMIT = "the output limit in model.model_kwargs (max_tokens, or max_output_tokens on responses)"
_BAD_ENDINGS = {
    "length": f"its reply was cut off. Raise {_LIMIT}.",
    "content_filter": "it refused a harmless request. Check model.model_name and the provider's filters.",
    "malformed": f"the server could not parse its tool call. {_PARSERS}",
    "unknown": "its reply ended for an unknown reason, so no rollout would count as finished. "
    "Try another model.protocol.",
}


class UnfitModelError(MimoagentError):
    """The endpoint answers, but rollouts on it would fail."""


@dataclass(slots=True)
class Report:
    summary: str
    warnings: list[str]


def impatient(config: ModelConfig) -> ModelConfig:
    """A run waits for a failing endpoint for minutes, but a check should answer in seconds."""
    return config.model_copy(update=_IMPATIENT) if isinstance(config, HttpModelConfig) else config


async def converse(model: Model) -> Report:
    """Two turns of tool calls, each sent back with its reasoning. Raises a `MimoagentError` if that fails."""
    messages: list[Message] = list(_OPENING)
    replies = [await _ask(model, messages)]
    if not replies[0].message.get("tool_calls"):
        said = text_of(replies[0].message)[:_QUOTED_CHARS]
        raise UnfitModelError(f"it answered {said!r}, but made no tool call. {_PARSERS}")
    for result in _RESULTS:
        if not (calls := replies[-1].message.get("tool_calls")):
            break
        messages.append(replies[-1].message)
        messages += ({"role": "tool", "tool_call_id": call["id"], "content": result} for call in calls)
        replies.append(await _ask(model, messages))
    how_often = "in each of two turns" if replies[1].message.get("tool_calls") else "and read its result"
    return _report(f"made a tool call {how_often}", model.config, replies)


async def converse_without_tools(model: Model) -> Report:
    """Two plain turns, for an agent that has no tools or writes its commands as text."""
    opening = [_OPENING[0], {"role": "user", "content": 'Answer "hello".'}]
    first = await _ask(model, opening, ())
    second = await _ask(model, [*opening, first.message, {"role": "user", "content": _RESULTS[1]}], ())
    return _report("answered in two turns", model.config, [first, second])


async def _ask(model: Model, messages: list[Message], tools: Sequence[ToolSchema] = (_PING,)) -> Reply:
    try:
        async with clock.timeout(_SECONDS_PER_REPLY):
            reply = await model.query(messages, tools)
    except TimeoutError:
        raise UnfitModelError(
            f"no reply within {_SECONDS_PER_REPLY} s. Check model.base_url, and the server's log."
        ) from None
    except ContextOverflowError as error:
        raise UnfitModelError(f"{error}. The conversation is tiny, so lower {_LIMIT}.") from None
    except ModelQueryError as error:
        if len(messages) == len(_OPENING) or error.cause not in REFUSED_REQUEST:
            raise
        raise UnfitModelError(
            f"it answered, but refused that reply when it was sent back: {str(error).rstrip('.')}. "
            "Try another model.protocol, or turn reasoning off in model.model_kwargs."
        ) from None
    if reply.finish_reason in _BAD_ENDINGS:
        raise UnfitModelError(_BAD_ENDINGS[reply.finish_reason])
    if reply.tokens and (fault := reply.tokens.error or reply.tokens.fault(reply.usage)):
        raise UnfitModelError(f"its tokens cannot be trained on: {fault}. Check model.token_capture.")
    return reply


def _report(what: str, config: ModelConfig, replies: list[Reply]) -> Report:
    reasoned = any(reply.message.get("reasoning_content") for reply in replies[:-1])
    streams = flattened(getattr(config, "model_kwargs", {})).get("stream", config.protocol == "anthropic")
    facts = [
        f"{what} over the {config.protocol} protocol",
        "streamed" if streams else "not streamed",
        "took its reasoning back" if reasoned else "showed no reasoning",
        "gave token ids" if replies[0].tokens else "",
    ]
    return Report("; ".join(filter(None, facts)), _warnings(replies))


def _warnings(replies: list[Reply]) -> list[str]:
    warnings = []
    texts = "".join(text_of(reply.message) for reply in replies)
    if not all(reply.usage.total_tokens for reply in replies):
        warnings.append("It counts no tokens, which token_limit needs. Try model.model_kwargs.stream: false.")
    if "</think>" in texts:
        warnings.append("Its reasoning is in its text. Start the server with a reasoning parser.")
    if "<tool_call>" in texts:
        warnings.append(f"A tool call stayed text. {_PARSERS}")
    if "model_refused_field" in replies[-1].flags:
        warnings.append("It refuses a field, which is replaced or left out. The log above names it.")
    return warnings
