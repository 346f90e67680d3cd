"""The framing between the host and the relay. relay.py and relay.js hold the other end.

A header is a kind, a connection, how many numbered frames its sender has received, and the payload's length.
OPEN, DATA and CLOSE are numbered by their order, and kept until the other end has counted them, so a new
stream goes on exactly where a broken one ended.
"""

import struct
from collections import deque
from enum import IntEnum
from typing import NamedTuple

HEADER = struct.Struct(">BIII")
MAX_PAYLOAD = 1 << 20


class Kind(IntEnum):
    OPEN = 1
    DATA = 2
    CLOSE = 3
    HELLO = 4
    PING = 5
    BYE = 6


class Frame(NamedTuple):
    kind: Kind
    connection: int = 0
    received: int = 0
    payload: bytes = b""

    def encode(self) -> bytes:
        return HEADER.pack(self.kind, self.connection, self.received, len(self.payload)) + self.payload


class Splitter:
    """Turns the chunks of one stream into frames. Raises `ValueError` on what is no frame."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[Frame]:
        self._buffer += chunk
        frames = []
        while len(self._buffer) >= HEADER.size:
            number, connection, received, length = HEADER.unpack_from(self._buffer)
            kind, end = Kind(number), HEADER.size + length
            if length > MAX_PAYLOAD:
                raise ValueError(f"a frame of {length} bytes")
            if len(self._buffer) < end:
                break
            frames.append(Frame(kind, connection, received, bytes(self._buffer[HEADER.size : end])))
            del self._buffer[:end]
        return frames


class Ledger:
    """What one relay process has sent us, and which of our frames it has not yet confirmed."""

    def __init__(self) -> None:
        self.received = 0
        self._kept: deque[Frame] = deque()
        self._confirmed = 0
        self._written = 0

    def add(self, kind: Kind, connection: int, payload: bytes = b"") -> None:
        for start in range(0, len(payload) or 1, MAX_PAYLOAD):
            self._kept.append(Frame(kind, connection, 0, payload[start : start + MAX_PAYLOAD]))

    def confirm(self, count: int) -> None:
        if not self._confirmed <= count <= self._confirmed + len(self._kept):
            raise ValueError(f"the relay counts {count} frames that were never sent")
        while self._confirmed < count:
            self._kept.popleft()
            self._confirmed += 1
        self._written = max(self._written, count)

    def rewind(self) -> None:
        """Prepares for a new stream, on which every unconfirmed frame has to be written again."""
        self._written = self._confirmed

    def take_unwritten(self) -> bytes:
        frames = [self._kept[index] for index in range(self._written - self._confirmed, len(self._kept))]
        self._written += len(frames)
        return b"".join(frame._replace(received=self.received).encode() for frame in frames)
