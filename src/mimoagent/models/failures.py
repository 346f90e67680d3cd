"""Says what kind of failure an endpoint's error is. Servers' wording is read here and nowhere else."""

import email.utils
import math
import re
import time
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

from mimoagent.models import wire


class Kind(Enum):
    """The value is the `cause` of the error that a rollout ends with."""

    OVERFLOW = "context_overflow"
    UNREACHABLE = "model_unreachable"
    NOT_FOUND = "model_not_found"
    BAD_KEY = "model_key_refused"
    FORBIDDEN = "model_forbidden"
    NO_CREDIT = "model_out_of_credit"
    BAD_REQUEST = "model_request_refused"
    BAD_CONVERSATION = "model_conversation_refused"
    BUSY = "model_unavailable"
    SERVER_ERROR = "model_server_error"
    BROKEN_REPLY = "model_reply_broken"


class Failure(Exception):
    """One try failed. The text may hold a key, so it leaves this layer only through `redact`."""

    def __init__(self, kind: Kind, text: str, *, retry_after: float = 0.0) -> None:
        super().__init__(text)
        self.kind = kind
        self.retry_after = retry_after


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_OVERFLOW = _any_of(
    r"context_length_exceeded|exceeds the context window|string_above_max_length",  # OpenAI
    r"maximum context length",  # OpenAI, vLLM, SGLang
    r"prompt is too long|input is too long|exceed context limit",  # Anthropic
    r"maximum model length|exceeds? (the )?max_model_len|max_tokens must be at least 1, got -",  # vLLM
    r"model's context length|exceeds the maximum allowed length",  # SGLang
    r"exceed_context_size_error|exceeds the available context size|than the max context size",  # llama.cpp
    r"ContextWindowExceeded|exceeded model token limit|input token count.{0,40}exceeds",  # proxies and others
)
_NO_CREDIT = _any_of(r"insufficient_quota|credit balance is too low|billing_error|billing_hard_limit")
_ABOUT_CONVERSATION = _any_of(
    r"\b(messages|input)(\.\d|\[\d)",
    r"\bimage",
    r"content.?(policy|filter|management)|invalid_prompt|flagged",
)
_BY_STATUS = {
    401: Kind.BAD_KEY,
    402: Kind.NO_CREDIT,
    403: Kind.FORBIDDEN,
    404: Kind.NOT_FOUND,
    405: Kind.NOT_FOUND,
    408: Kind.SERVER_ERROR,
    409: Kind.SERVER_ERROR,
    413: Kind.BAD_CONVERSATION,
    429: Kind.BUSY,
    499: Kind.SERVER_ERROR,
    501: Kind.NOT_FOUND,
    502: Kind.BUSY,
    503: Kind.BUSY,
    504: Kind.BUSY,
    529: Kind.BUSY,
}
# An error inside a reply has no status, but it has one of these as its type or code.
_STATUS_BY_NAME = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
    "server_is_overloaded": 503,
}


def from_status(status: int, body: bytes, headers: Mapping[str, str]) -> Failure:
    try:
        said = _wording(wire.decode(body))
    except ValueError:
        said = body.decode(errors="replace")
    return Failure(_kind(status, said), f"HTTP {status}: {said}", retry_after=_retry_after(headers))


def raise_if_error(body: wire.Json) -> None:
    """For an error that came with status 200, as a whole body or as an event."""
    if not (body.get("error") or "error" in (body.get("type"), body.get("object"))):
        return
    error = body["error"] if isinstance(body.get("error"), dict) else body
    code, said = str(error.get("code")), _wording(body)
    named = _STATUS_BY_NAME.get(code) or _STATUS_BY_NAME.get(str(error.get("type")), 500)
    raise Failure(_kind(int(code) if re.fullmatch(r"[45]\d\d", code) else named, said), said)


def _kind(status: int, said: str) -> Kind:
    if _OVERFLOW.search(said):
        return Kind.OVERFLOW
    if _NO_CREDIT.search(said):
        return Kind.NO_CREDIT
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if status >= 500:
        return Kind.SERVER_ERROR
    if status < 400:
        return Kind.NOT_FOUND
    return Kind.BAD_CONVERSATION if _ABOUT_CONVERSATION.search(said) else Kind.BAD_REQUEST


def _wording(body: Any) -> str:
    """The error's own words, without the parts of the request that some servers echo beside them."""
    if isinstance(body, list):
        return "; ".join(map(_wording, body))
    if not isinstance(body, dict):
        return str(body)
    if inner := body.get("error") or body.get("detail"):
        return " ".join(filter(None, (_wording(inner), str(body.get("message") or ""))))
    if message := body.get("message") or body.get("msg"):
        labels = ", ".join(str(body[key]) for key in ("type", "code", "param", "loc") if body.get(key))
        return f"{message} ({labels})" if labels else str(message)
    return wire.encode(body).decode()


def _retry_after(headers: Mapping[str, str]) -> float:
    value = headers.get("retry-after", "0")
    try:
        seconds = float(headers["retry-after-ms"]) / 1000 if "retry-after-ms" in headers else float(value)
    except ValueError:
        try:
            seconds = email.utils.parsedate_to_datetime(value).timestamp() - time.time()
        except (ValueError, OverflowError):
            return 0.0
    return max(seconds, 0.0) if math.isfinite(seconds) else 0.0


def redact(text: str, keys: Iterable[str]) -> str:
    """One short printable line with no key in it."""
    for key in sorted(keys, key=len, reverse=True):
        # A dummy key such as "x" must not eat the letters of other words.
        pattern = re.escape(key) if len(key) >= 8 else rf"(?<!\w){re.escape(key)}(?!\w)"
        text = re.sub(pattern, "[key]", text)
    line = " ".join("".join(char if char.isprintable() else " " for char in text[:4000]).split())
    return line if len(line) <= 1000 else f"{line[:1000]}..."
