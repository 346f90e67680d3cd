"""What may go from a CLI to the model, and what is done about the rest: it is refused or flagged."""

import logging
import re
from dataclasses import dataclass
from typing import Any, Literal

from mimoagent.models.wire import Json

log = logging.getLogger(__name__)

ProtocolName = Literal["chat", "responses", "anthropic"]
Flag = Literal[
    "dropped_option",
    "dropped_tool",
    "dropped_content",
    "system_as_user",
    "refused_request",
    "relay_restarted",
]

# Tools that the provider defines. These the CLI runs itself, or they only choose among its tools.
_HARMLESS_TOOL = re.compile(r"(bash|text_editor|computer|memory)_\d+|tool_search\w*|local_shell|apply_patch")
_WEB_TOOL = re.compile(r"web_(search|fetch)\w*")


class Refusal(Exception):
    """The CLI gets this error in place of a reply."""

    def __init__(self, message: str, status: int = 400, *, overflow: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.overflow = overflow


def malformed(error: Exception) -> Refusal:
    """The refusal for an error that was raised by reading JSON of the wrong shape."""
    log.debug("A request cannot be read.", exc_info=error)
    return Refusal(f"The request is malformed ({type(error).__name__}: {error}).")


@dataclass(frozen=True, slots=True)
class Rules:
    """Decides what may go on to the model, for the requests that come in one protocol."""

    source: ProtocolName
    target: ProtocolName
    offline: bool
    flags: set[str]

    @property
    def passes_through(self) -> bool:
        return self.source == self.target

    def flag(self, flag: Flag, detail: object) -> None:
        name = f"gateway_{flag}"
        level = logging.DEBUG if name in self.flags else logging.INFO
        log.log(level, "%s: %.300r", name, detail)
        self.flags.add(name)

    def allows_provider_tool(self, tool: Json) -> bool:
        kind = tool["type"]
        allowed = _HARMLESS_TOOL.fullmatch(kind) or (_WEB_TOOL.fullmatch(kind) and not self.offline)
        if allowed and self.passes_through:
            return True
        self.flag("dropped_tool", kind)
        return False

    def check_references(self, value: Any) -> None:
        """Refuses content that would make the provider fetch something which the sandbox cannot."""
        if isinstance(value, list):
            for entry in value:
                self.check_references(entry)
        elif isinstance(value, dict):
            for key, entry in value.items():
                if key == "file_id" and entry:
                    raise Refusal("Files stored with the provider cannot be used; send the content itself.")
                if isinstance(entry, str) and (key == "url" or key.endswith("_url")):
                    self._check_url(entry)
                self.check_references(entry)

    def _check_url(self, url: str) -> None:
        if not url.startswith("data:" if self.offline else ("data:", "http://", "https://")):
            raise Refusal(f"The model may not fetch {url[:100]!r} for this sandbox; send the content itself.")
