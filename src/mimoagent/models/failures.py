"""Reads an endpoint's error, and finds its kind in the tables of `meanings`."""

import email.utils
import math
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from mimoagent.models import meanings, wire
from mimoagent.models.meanings import Kind as Kind

_SEARCHED_LENGTH = 20_000


class Failure(Exception):
    """One try failed. The text may hold a key, so it leaves this layer only through `redact`."""

    def __init__(self, kind: Kind, text: str, *, retry_after: float = 0.0, advice: str = "") -> None:
        super().__init__(text)
        self.kind = kind
        self.retry_after = retry_after
        self.advice = advice
        self.may_retry = True
        self.generation = ""
        """For a malformed call: what the model wrote, as far as the server tells."""


def from_status(status: int, body: bytes, headers: Mapping[str, str]) -> Failure:
    failure = _failure(status, _decoded(body), f"HTTP {status}: ")
    failure.retry_after = _retry_after(headers)
    failure.may_retry = headers.get("x-should-retry") != "false"
    return failure


def raise_if_error(body: wire.Json) -> None:
    """Raises an error that came with status 200, as a whole body or as an event."""
    if not (body.get("error") or "error" in (body.get("type"), body.get("object"))):
        return
    error = body["error"] if isinstance(body.get("error"), dict) else body
    code = str(error.get("code") or "")
    status = int(code) if re.fullmatch(r"[45]\d\d", code) else _status_named(code, str(error.get("type")))
    # Responses has codes for the failures that pass, so with any other code the request is at fault.
    raise _failure(status or (400 if code and body.get("status") == "failed" else 500), body)


def _status_named(*names: str) -> int | None:
    rows = meanings.STATUSES_BY_NAME.items()
    return next((status for name in names for pattern, status in rows if re.search(pattern, name)), None)


def _failure(status: int, body: Any, prefix: str = "") -> Failure:
    said = _wording(body)
    for row in meanings.WORDINGS:
        if re.search(row.pattern, said, re.IGNORECASE):
            failure = Failure(row.kind, prefix + said, advice=row.advice)
            failure.generation = _generation(body) if row.kind is Kind.MALFORMED_CALL else ""
            return failure
    return Failure(_kind_by_status(status, said), prefix + said)


def _kind_by_status(status: int, said: str) -> Kind:
    if status in meanings.STATUSES:
        return meanings.STATUSES[status]
    if status >= 500:
        return Kind.SERVER_ERROR
    if status < 400:
        return Kind.NOT_FOUND
    return Kind.BAD_CONVERSATION if meanings.ABOUT_THE_CONVERSATION.search(said) else Kind.BAD_REQUEST


def _decoded(body: Any) -> Any:
    if not isinstance(body, str | bytes):
        return body
    try:
        return wire.decode(body)
    except ValueError:
        return body if isinstance(body, str) else body.decode(errors="replace")


def _wording(body: Any) -> str:
    """The error's own words, without the parts of the request that some servers quote beside them."""
    if isinstance(body, list):
        return "; ".join(map(_wording, body))
    if not isinstance(body, dict):
        return meanings.QUOTED_REQUEST.split(str(body)[:_SEARCHED_LENGTH], 1)[0]
    parts = (body.get("error") or body.get("detail"), body.get("message") or body.get("msg"), _relayed(body))
    if not any(parts):
        return _wording(wire.encode(body).decode())
    labels = [body.get(key) for key in ("type", "code", "param", "loc")]
    named = ", ".join(str(x) for x in (*labels, _inner(body, "details", "error_code")) if x and x != "error")
    return " ".join(map(_wording, filter(None, parts))) + (f" ({named})" if named else "")


def _relayed(error: wire.Json) -> Any:
    """The provider's own error, which OpenRouter wraps in one of its own."""
    return _decoded(_inner(error, "metadata", "raw"))


def _inner(body: wire.Json, outer: str, key: str) -> Any:
    return body[outer].get(key) if isinstance(body.get(outer), dict) else None


def _generation(error: Any) -> str:
    if not isinstance(error, dict):
        quoted = meanings.QUOTED_REPLY.search(str(error))
        return "".join(filter(None, quoted.groups())) if quoted else ""
    if written := error.get("failed_generation"):
        return str(written)
    return _generation(error.get("error") or _relayed(error) or error.get("message"))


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
    """A server's text as one short printable line, with no key in it."""
    for key in sorted(keys, key=len, reverse=True):
        # A dummy key such as "x" must not eat the letters of other words.
        pattern = re.escape(key) if len(key) >= 8 else rf"(?<!\w){re.escape(key)}(?!\w)"
        text = re.sub(pattern, "[key]", text)
    line = " ".join("".join(char if char.isprintable() else " " for char in text[:4000]).split())
    return line if len(line) <= 1000 else f"{line[:1000]}..."
