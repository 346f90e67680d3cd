"""Dialects that answer as one provider does, and refuse what it refuses, in its own words.

Each checks what is particular to its provider, and hands the request on to the plain dialect. They refuse:

- `anthropic`: thinking after a history other than its own; sampling settings under the newer API version.
- `openrouter`: a turn whose `reasoning_details` were lost or altered.
- `deepseek`: calls without their `reasoning_content`, even an empty one; the role `developer`.
- `mistral`: any field that its SDK lacks; altered thinking; a call id that is not nine letters or digits.
- `openai`: other servers' settings, such as `top_k`; on `chat`, `max_tokens`, and tools for `gpt-5.6`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal

from mimoagent.testing import anthropic, chat, responses
from mimoagent.testing.dialect import (
    REASONED,
    Answer,
    Dialect,
    Json,
    Rejection,
    pieces,
    require,
    sign,
)
from mimoagent.testing.script import Request
from mimoagent.trajectory.messages import Message, ToolSchema

Provider = Literal["anthropic", "openrouter", "deepseek", "mistral", "openai"]

_MISTRAL_FIELDS = {
    *("model", "messages", "tools", "tool_choice", "parallel_tool_calls", "stream", "stop", "n", "metadata"),
    *("max_tokens", "min_tokens", "temperature", "top_p", "top_k", "random_seed", "response_format"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "reasoning_effort", "prompt_mode"),
    *("logprobs", "top_logprobs", "prompt_logprobs", "top_prompt_logprobs", "prediction", "service_tier"),
    *("prompt_cache_key", "safe_prompt", "guardrails", "watermarking"),
}
_MISTRAL_MESSAGE_FIELDS = {
    "system": {"role", "content"},
    "user": {"role", "content"},
    "assistant": {"role", "content", "tool_calls", "prefix"},
    "tool": {"role", "content", "name", "tool_call_id"},
}
_NOT_OPENAI_FIELDS = ("top_k", "min_p", "repetition_penalty", "thinking", "chat_template_kwargs")


class _Strict(ABC):
    plain: Dialect

    def __init__(self) -> None:
        self.NAME, self.OVERFLOW = self.plain.NAME, self.plain.OVERFLOW

    def read(self, body: Json, headers: Mapping[str, str]) -> tuple[list[Message], list[ToolSchema]]:
        return self.plain.read(self._checked(body, headers), headers)

    def reply(self, answer: Answer, request: Request) -> Json:
        return self.plain.reply(answer, request)

    def events(self, answer: Answer, request: Request) -> Iterator[Json | str]:
        return self.plain.events(answer, request)

    def error(self, status: int, message: str) -> Json:
        return self.plain.error(status, message)

    def error_event(self, status: int, message: str) -> Json:
        return self.plain.error_event(status, message)

    @abstractmethod
    def _checked(self, body: Json, headers: Mapping[str, str]) -> Json:
        """The request in the plain dialect."""


class _Anthropic(_Strict):
    """A signature covers all that came before its turn."""

    plain = anthropic

    def _checked(self, body: Json, headers: Mapping[str, str]) -> Json:
        for key in ("temperature", "top_p", "top_k"):
            is_taken = key not in body or headers.get("anthropic-version") == "2023-06-01"
            require(is_taken, f"{key}: Extra inputs are not permitted")
        turns = []
        for index, (turn, history) in enumerate(
            zip(body["messages"], anthropic.histories(body), strict=False)
        ):
            blocks = list(anthropic.blocks_of(turn["content"]))
            for position, block in enumerate(blocks):
                if block["type"] == "thinking":
                    require(
                        block.get("signature") == sign(history + block["thinking"]),
                        f"messages.{index}.content.{position}: Invalid `signature` in `thinking` block. "
                        "The block is bound to a different conversation.",
                    )
                    blocks[position] = {**block, "signature": sign(block["thinking"])}
            turns.append({**turn, "content": blocks})
        return {**body, "messages": turns}

    def reply(self, answer: Answer, request: Request) -> Json:
        return super().reply(self._bound(answer, request), request)

    def events(self, answer: Answer, request: Request) -> Iterator[Json | str]:
        return super().events(self._bound(answer, request), request)

    @staticmethod
    def _bound(answer: Answer, request: Request) -> Answer:
        return replace(answer, signed_with=anthropic.histories(request.body)[-1])


class _StrictChat(_Strict):
    plain = chat

    def _checked(self, body: Json, headers: Mapping[str, str]) -> Json:
        messages = []
        for index, message in enumerate(body["messages"]):
            if message["role"] == "assistant":
                message, reasoning = self._split(message, index)
                if reasoning:
                    message = {
                        **message,
                        "reasoning_content": reasoning,
                        "reasoning_signature": sign(reasoning),
                    }
            messages.append(message)
        return {**body, "messages": messages}

    def reply(self, answer: Answer, request: Request) -> Json:
        body = super().reply(self._without_reasoning(answer), request)
        body["choices"][0]["message"] |= self._reasoning(answer)
        return body

    def events(self, answer: Answer, request: Request) -> Iterator[Json | str]:
        first, *rest = super().events(self._without_reasoning(answer), request)
        assert isinstance(first, dict)
        thoughts = ({**first, "choices": [{"index": 0, "delta": delta}]} for delta in self._deltas(answer))
        return iter([first, *thoughts, *rest])

    def _without_reasoning(self, answer: Answer) -> Answer:
        return replace(answer, reasoning=None)

    def _split(self, message: Json, index: int) -> tuple[Json, str | None]:
        """An assistant message that came back, and the reasoning that came with it."""
        return message, message.get("reasoning_content")

    def _reasoning(self, answer: Answer) -> Json:
        """The fields of a whole message that carry its reasoning."""
        return {}

    def _deltas(self, answer: Answer) -> Iterator[Json]:
        """The same in a stream."""
        return iter(())


class _OpenRouter(_StrictChat):
    """With Gemini behind it."""

    _FORMAT = "google-gemini-v1"

    def _split(self, message: Json, index: int) -> tuple[Json, str | None]:
        details = message.get("reasoning_details") or []
        text = "".join(detail.get("text", "") for detail in details)
        had_reasoning = any(call["id"].endswith(REASONED) for call in message.get("tool_calls") or ())
        if (details or had_reasoning) and details != [self._text(text), self._encrypted(text)]:
            said = "Gemini models require OpenRouter reasoning details to be preserved in each request."
            error = {"message": "Provider returned error", "code": 400, "metadata": {"raw": said}}
            raise Rejection(said, body={"error": error})
        return {key: value for key, value in message.items() if key != "reasoning_content"}, text

    def _reasoning(self, answer: Answer) -> Json:
        if not (text := answer.reasoning):
            return {"reasoning": None}
        return {"reasoning": text, "reasoning_details": [self._text(text), self._encrypted(text)]}

    def _deltas(self, answer: Answer) -> Iterator[Json]:
        if text := answer.reasoning:
            yield from ({"reasoning": part, "reasoning_details": [self._text(part)]} for part in pieces(text))
            yield {"reasoning": None, "reasoning_details": [self._encrypted(text)]}

    def _text(self, text: str) -> Json:
        return {"type": "reasoning.text", "text": text, "format": self._FORMAT, "index": 0}

    def _encrypted(self, text: str) -> Json:
        return {"type": "reasoning.encrypted", "data": sign(text), "format": self._FORMAT, "index": 0}


class _DeepSeek(_StrictChat):
    def _checked(self, body: Json, headers: Mapping[str, str]) -> Json:
        for index, message in enumerate(body["messages"]):
            require(message["role"] != "developer", f"messages[{index}].role: unknown variant `developer`")
        return super()._checked(body, headers)

    def _split(self, message: Json, index: int) -> tuple[Json, str | None]:
        require(
            message.get("reasoning_content") is not None or not message.get("tool_calls"),
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
        )
        return super()._split(message, index)

    def _reasoning(self, answer: Answer) -> Json:
        return {"reasoning_content": answer.reasoning or ""}

    def _deltas(self, answer: Answer) -> Iterator[Json]:
        for piece in ("", *pieces(answer.reasoning or "")):
            yield {"content": None, "reasoning_content": piece}


class _Mistral(_StrictChat):
    def _checked(self, body: Json, headers: Mapping[str, str]) -> Json:
        unknown: list[list[str | int]] = [[key] for key in body if key not in _MISTRAL_FIELDS]
        for index, message in enumerate(body["messages"]):
            known = _MISTRAL_MESSAGE_FIELDS.get(message["role"], set())
            unknown += (["messages", index, message["role"], key] for key in message if key not in known)
            for call in message.get("tool_calls") or ():
                require(
                    re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]),
                    f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9.",
                )
        if unknown:
            said = "Extra inputs are not permitted"
            detail = [{"type": "extra_forbidden", "loc": ["body", *path], "msg": said} for path in unknown]
            error = {"object": "error", "message": {"detail": detail}, "type": "invalid_request_error"}
            raise Rejection(f"{said}: {', '.join(str(path[-1]) for path in unknown)}", 422, error)
        return super()._checked(body, headers)

    def _split(self, message: Json, index: int) -> tuple[Json, str | None]:
        content = message.get("content")
        if not (isinstance(content, list) and content and content[0]["type"] == "thinking"):
            return message, None
        text = "".join(part["text"] for part in content[0]["thinking"])
        require(content[0].get("signature") == sign(text), f"messages[{index}]: the thinking was altered.")
        return {**message, "content": "".join(part["text"] for part in content[1:])}, text

    def _without_reasoning(self, answer: Answer) -> Answer:
        calls = [replace(call, id=call.id and sign(call.id)[:9]) for call in answer.calls]
        return replace(answer, reasoning=None, calls=calls)

    def _reasoning(self, answer: Answer) -> Json:
        if not answer.reasoning:
            return {"prefix": False}
        thought = {**self._thinking(answer.reasoning), "signature": sign(answer.reasoning)}
        return {"content": [thought, *([{"type": "text", "text": answer.text}] if answer.text else [])]}

    def _deltas(self, answer: Answer) -> Iterator[Json]:
        if answer.reasoning:
            yield from ({"content": [self._thinking(piece)]} for piece in pieces(answer.reasoning))
            yield {"content": [{"type": "thinking", "thinking": [], "signature": sign(answer.reasoning)}]}

    @staticmethod
    def _thinking(text: str) -> Json:
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


class _OpenAiChat(_StrictChat):
    """A reasoning model, which keeps its reasoning to itself on this protocol."""

    def _checked(self, body: Json, headers: Mapping[str, str]) -> Json:
        _refuse_what_openai_lacks(body)
        require(
            "max_tokens" not in body,
            "Unsupported parameter: 'max_tokens' is not supported with this model. "
            "Use 'max_completion_tokens' instead.",
        )
        require(
            not body["model"].startswith("gpt-5.6")
            or "tools" not in body
            or body.get("reasoning_effort") == "none",
            f"Function tools with reasoning_effort are not supported for {body['model']} in "
            "/v1/chat/completions. To use function tools, use /v1/responses "
            "or set reasoning_effort to 'none'.",
        )
        return super()._checked(body, headers)

    def _without_reasoning(self, answer: Answer) -> Answer:
        calls = [replace(call, id=call.id.removesuffix(REASONED)) for call in answer.calls]
        return replace(answer, reasoning=None, calls=calls)


class _OpenAiResponses(_Strict):
    plain = responses

    def _checked(self, body: Json, headers: Mapping[str, str]) -> Json:
        _refuse_what_openai_lacks(body, "seed", "stop", "response_format")
        return body


def _refuse_what_openai_lacks(body: Json, *others: str) -> None:
    for key in (*_NOT_OPENAI_FIELDS, *others):
        require(key not in body, f"Unknown parameter: '{key}'.")


PROVIDERS: dict[Provider, list[Dialect]] = {
    "anthropic": [_Anthropic()],
    "openrouter": [_OpenRouter()],
    "deepseek": [_DeepSeek()],
    "mistral": [_Mistral()],
    "openai": [_OpenAiResponses(), _OpenAiChat()],
}
"""Each provider's protocols, the best first."""
