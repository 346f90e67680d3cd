"""The connections to one relay's port, each as an asyncio transport. No port is opened on the host."""

import asyncio
from collections.abc import Callable
from typing import Any

from mimoagent.gateway.tunnel.frames import Frame, Kind, Ledger

MAX_UNANSWERED = 256 << 20
"""Bytes that all connections together may send ahead of their answers."""
_MAX_CONNECTIONS = 512


class Connections:
    def __init__(self, serve: Callable[[], asyncio.Protocol], wake_writer: Callable[[], None]) -> None:
        self.ledger = Ledger()
        self._serve = serve
        self._wake_writer = wake_writer
        self._open: dict[int, _Transport] = {}

    def take(self, frame: Frame) -> None:
        self.ledger.confirm(frame.received)
        if frame.kind > Kind.CLOSE:
            return
        self.ledger.received += 1
        transport = self._open.get(frame.connection)
        if transport is None:
            if frame.kind is Kind.OPEN:
                self._accept(frame.connection)
        elif frame.kind is Kind.DATA and self._unanswered() < MAX_UNANSWERED:
            transport.unanswered += len(frame.payload)
            transport.protocol.data_received(frame.payload)
        else:
            transport.close()

    def send(self, kind: Kind, number: int, payload: bytes = b"") -> None:
        self.ledger.add(kind, number, payload)
        self._wake_writer()

    def close(self, number: int) -> None:
        self.send(Kind.CLOSE, number)
        asyncio.get_running_loop().call_soon(self._open.pop(number).protocol.connection_lost, None)

    def close_all(self) -> None:
        for transport in list(self._open.values()):
            transport.close()

    def _accept(self, number: int) -> None:
        if len(self._open) >= _MAX_CONNECTIONS:
            self.send(Kind.CLOSE, number)
            return
        transport = self._open[number] = _Transport(self, number, self._serve())
        transport.protocol.connection_made(transport)

    def _unanswered(self) -> int:
        return sum(transport.unanswered for transport in self._open.values())


class _Transport(asyncio.Transport):
    def __init__(self, owner: Connections, number: int, protocol: asyncio.Protocol) -> None:
        super().__init__()
        self.protocol = protocol
        self.unanswered = 0
        self._owner = owner
        self._number = number
        self._closed = False

    def write(self, data: Any) -> None:
        if data and not self._closed:
            self.unanswered = 0
            self._owner.send(Kind.DATA, self._number, bytes(data))

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._owner.close(self._number)

    def abort(self) -> None:
        self.close()

    def is_closing(self) -> bool:
        return self._closed

    def get_write_buffer_size(self) -> int:
        return 0

    def pause_reading(self) -> None:
        """The stream is shared, so it cannot wait for one connection. `MAX_UNANSWERED` is the bound."""

    def resume_reading(self) -> None:
        """See `pause_reading`."""
