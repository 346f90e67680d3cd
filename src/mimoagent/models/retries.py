"""When to try again, and whose problem a failure is: one conversation's, or the whole run's."""

import asyncio
import logging
import random
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from mimoagent import clock
from mimoagent.errors import ContextOverflowError, ModelQueryError
from mimoagent.models.config import HttpModelConfig
from mimoagent.models.failures import Failure, Kind, redact

log = logging.getLogger(__name__)
T = TypeVar("T")

_CALLS_THAT_SHOW_AN_OUTAGE = 4
_TRIES_TO_FIND_A_NEW_ENDPOINT = 3
_REFUSALS_THAT_SHOW_A_BAD_CONFIG = 20
_OUTAGE_KINDS = {Kind.UNREACHABLE, Kind.NOT_FOUND, Kind.BUSY}
_REFUSAL_KINDS = {Kind.BAD_REQUEST, Kind.BAD_CONVERSATION, Kind.FORBIDDEN}
_ADVICE = {
    Kind.UNREACHABLE: "Check that the server is running, and model.base_url (or ${prefix}_BASE_URL).",
    Kind.NOT_FOUND: (
        "Check model.model_name ({name}), model.protocol and model.base_url (or ${prefix}_BASE_URL)."
    ),
    Kind.BAD_KEY: "Check model.api_key, model.api_key_pool or ${prefix}_API_KEY.",
    Kind.FORBIDDEN: "Check that model.api_key (or ${prefix}_API_KEY) may use the model {name}.",
    Kind.NO_CREDIT: "Add credit to the account, or use another key.",
    Kind.BAD_REQUEST: "No request has succeeded yet: check model.model_kwargs and model.model_name ({name}).",
    Kind.BAD_CONVERSATION: "No request has succeeded yet: check that the model takes such messages.",
}


@dataclass(eq=False, slots=True)
class _Call:
    failures: int = 0
    own_failures: int = 0
    """Those that no outage explains."""
    failing_since: float = 0.0
    succeeded: bool = False


def _drop_tracebacks(error: BaseException | None) -> None:
    """Their frames refer back to the error, and that cycle would keep the whole rollout in memory."""
    while error is not None:
        error.__traceback__ = None
        error = error.__context__


class Retrier:
    """Runs the calls to one endpoint, and holds what they have learned about it."""

    def __init__(self, config: HttpModelConfig, name: str) -> None:
        self._config = config
        self._name = name
        self._last_success: float | None = None
        self._refusals = 0
        # In the order of sending. Errors come back sooner than replies, so in the order of arrival
        # a healthy endpoint would seem to fail many times in a row.
        self._latest: deque[_Call] = deque(maxlen=_CALLS_THAT_SHOW_AN_OUTAGE)
        self._paused_until = 0.0

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> tuple[T, float]:
        """The first result of `attempt` that is no `Failure`, and the seconds lost before that try."""
        call, started = _Call(), clock.now()
        while True:
            held = await self._wait_for_pause()
            lost = clock.now() - started if held or call.failures else 0.0
            if call not in self._latest:
                self._latest.append(call)
            try:
                result = await attempt()
            except Failure as caught:
                failure = caught
                _drop_tracebacks(caught)
            else:
                call.succeeded = True
                self._latest.append(call)
                self._last_success, self._paused_until = clock.now(), 0.0
                return result, lost
            # Outside the handler, so that no traceback chains to the text with the key in it.
            await asyncio.sleep(self._wait_after(failure, call))

    async def _wait_for_pause(self) -> bool:
        held = False
        while (left := self._paused_until - clock.now()) > 0:
            held = True
            await asyncio.sleep(min(left, 1.0))  # a success ends the pause early
        if held:
            await asyncio.sleep(random.uniform(0, self._config.retry_wait))
        return held

    def _is_down(self) -> bool:
        failing = sum(call.failures > 0 and not call.succeeded for call in self._latest)
        return failing == _CALLS_THAT_SHOW_AN_OUTAGE

    def _wait_after(self, failure: Failure, call: _Call) -> float:
        """The seconds to wait after a failure. Raises when the call should end instead."""
        config, now = self._config, clock.now()
        text = redact(str(failure), config.api_keys())
        self._raise_if_final(failure, text)
        call.failures += 1
        call.failing_since = call.failing_since or now
        self._raise_if_exhausted(failure.kind, text, call)
        backoff = min(config.retry_wait * 2 ** min(call.failures - 1, 30), config.max_retry_wait)
        asked = min(failure.retry_after, max(config.outage_timeout, config.max_retry_wait))
        wait = max(backoff * random.uniform(0.5, 1), asked * random.uniform(1, 1.1))
        if self._is_down() and now >= self._paused_until:
            self._paused_until = now + wait
        log.warning("%s: %s; try %d follows in %.1f s", self._name, text, call.failures + 1, wait)
        return wait

    def _raise_if_final(self, failure: Failure, text: str) -> None:
        kind, is_new = failure.kind, self._last_success is None
        if kind is Kind.OVERFLOW:
            raise ContextOverflowError(f"the conversation does not fit the model's context: {text}")
        if kind in (Kind.BAD_KEY, Kind.NO_CREDIT) or (kind is Kind.NOT_FOUND and is_new):
            raise self._error(kind, f"refused the request: {text}", fatal=True)
        if kind in _REFUSAL_KINDS:
            self._refusals += 1
            in_general = (
                kind is not Kind.BAD_CONVERSATION or self._refusals >= _REFUSALS_THAT_SHOW_A_BAD_CONFIG
            )
            fatal = is_new and in_general
            raise self._error(kind, f"refused the request: {text}", fatal=fatal, advice=failure.advice)
        if kind is Kind.TOO_LARGE or not failure.may_retry:
            raise self._error(kind, f"failed, and another try cannot help: {text}", fatal=False)

    def _raise_if_exhausted(self, kind: Kind, text: str, call: _Call) -> None:
        config, now = self._config, clock.now()
        if self._last_success is not None and (kind in _OUTAGE_KINDS or self._is_down()):
            if now - call.failing_since >= config.outage_timeout:
                serves_others = now - self._last_success < config.outage_timeout / 2
                what = f"has failed for {config.outage_timeout:g} s (model.outage_timeout): {text}"
                raise self._error(kind, what, fatal=not serves_others)
            return
        call.own_failures += 1
        tries = max(config.max_tries, config.max_retries + 1)
        if kind is Kind.UNREACHABLE and call.own_failures >= min(tries, _TRIES_TO_FIND_A_NEW_ENDPOINT):
            raise self._error(kind, f"cannot be reached: {text}", fatal=True)
        if call.own_failures >= tries:
            raise self._error(kind, f"failed {call.failures} times: {text}", fatal=self._is_down())

    def _error(self, kind: Kind, what: str, *, fatal: bool, advice: str = "") -> ModelQueryError:
        if fatal and not advice:
            advice = _ADVICE.get(kind, "Look at the server's own log.")
            advice = advice.format(prefix=self._config.variable_prefix, name=repr(self._config.model_name))
        message = f"{self._name} {what.rstrip('.')}. {advice}" if advice else f"{self._name} {what}"
        return ModelQueryError(message, cause=kind.value, fatal=fatal)
