"""Warns, once each, of what no single rollout shows: a run whose zeros may not be the policy's."""

import logging
from collections import deque

from mimoagent.store.result import Result, many_timeouts
from mimoagent.trajectory import views

log = logging.getLogger(__name__)

_RECENT = 20
_ENOUGH_TEXTUAL_CALLS = 5


class Alarms:
    def __init__(self) -> None:
        self._recent: deque[Result] | None = deque(maxlen=_RECENT)
        self._textual_calls = 0
        self._parser_is_settled = False

    def hear(self, result: Result, record: views.Segments) -> None:
        if self._recent is not None:
            self._recent.append(result)
            if warning := many_timeouts(self._recent):
                log.warning("Lately, %s", warning)
                self._recent = None
        self._parser_is_settled = self._parser_is_settled or bool(views.tool_calls(record))
        self._textual_calls += "tool_call_in_text" in result.flags
        if self._textual_calls >= _ENOUGH_TEXTUAL_CALLS:
            self.close()

    def close(self) -> None:
        if self._textual_calls and not self._parser_is_settled:
            self._parser_is_settled = True
            log.warning(
                "No rollout has called a tool, and %d wrote a call as text. The server's tool-call parser is "
                "probably off or the wrong one (vLLM and SGLang: --tool-call-parser; llama.cpp: --jinja).",
                self._textual_calls,
            )
