"""Cuts one command's output out of a stream, in bounded memory.

A frame is `NONCE<`, the output, then `NONCE>STATUS NEW\\n`. The command never sees the random nonce.
"""

import re
import secrets
from typing import Literal

from mimoagent.environments.spec import CommandResult

_TRAILER = re.compile(rb"(\d{1,3}) ([01])\n")
_LONGEST_TRAILER = len(b"255 1\n")


class Capture:
    """Keeps all of an output up to `limit` bytes, and beyond that its head and tail."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept = bytearray()
        self._total = 0

    def add(self, data: bytes) -> None:
        self._total += len(data)
        self._kept += data
        if len(self._kept) > 2 * self._limit:
            self._drop_middle()

    def result(
        self, returncode: int | None, reason: Literal["ok", "timeout", "stream_lost"] = "ok"
    ) -> CommandResult:
        if self._total > self._limit:
            self._drop_middle()
        return CommandResult(bytes(self._kept), returncode, reason, self._total - len(self._kept))

    def _drop_middle(self) -> None:
        half = self._limit // 2
        del self._kept[half : len(self._kept) - half]


class Frame:
    """Is fed the stream in pieces of any size. Unless `announced`, the output starts with no marker."""

    def __init__(self, limit: int, *, announced: bool) -> None:
        self.nonce = secrets.token_hex(16)
        self.started = not announced
        self.status: int | None = None
        self.left_processes = False
        self._capture = Capture(limit)
        self._pending = b""

    def feed(self, data: bytes) -> None:
        if self.status is not None:
            return
        data, self._pending = self._pending + data, b""
        if not self.started:
            start = f"{self.nonce}<".encode()
            _, found, rest = data.partition(start)
            if not found:
                self._pending = data[-len(start) :]
                return
            self.started, data = True, rest
        end = f"{self.nonce}>".encode()
        output, found, rest = data.partition(end)
        if not found:
            output, self._pending = data[: -len(end)], data[-len(end) :]
        elif trailer := _TRAILER.match(rest):
            self.status, self.left_processes = int(trailer[1]), trailer[2] == b"1"
        elif len(rest) < _LONGEST_TRAILER:
            self._pending = end + rest
        self._capture.add(output)

    def result(self, otherwise: Literal["timeout", "stream_lost"]) -> CommandResult:
        """The command's result, or the output so far if the frame has not ended."""
        if self.status is not None:
            return self._capture.result(self.status)
        if self.started:
            self._capture.add(self._pending.partition(self.nonce.encode())[0])
            self._pending = b""
        return self._capture.result(None, otherwise)
