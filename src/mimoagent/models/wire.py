"""JSON and server-sent events as servers really send them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

Json = dict[str, Any]
Body = Sequence[bytes]
"""A request's body in parts. Joined, it would be one more copy of the history for as long as a call lasts."""

_MEMORY_PER_BYTE_ALLOWED = 8
_BYTES_PER_CONTAINER, _BYTES_PER_VALUE = 200, 60
"""About what Python needs for a small object or list, and for a short text."""

_encode = msgspec.json.Encoder().encode
decode_strictly = msgspec.json.Decoder().decode


def decode(data: bytes | str) -> Any:
    """Also takes bad UTF-8 and lone surrogates, which stay: a stream may split a pair between events."""
    try:
        return decode_strictly(data)
    except (ValueError, RecursionError):
        pass
    try:
        return json.loads(data if isinstance(data, str) else data.decode(errors="replace"))
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


class Allowance:
    """Limits JSON that arrives in pieces, by its size and by the memory that decoding it would take."""

    def __init__(self, max_bytes: int) -> None:
        self._bytes_left = max_bytes
        self._memory_left = max_bytes * _MEMORY_PER_BYTE_ALLOWED

    def excess(self, piece: bytes) -> str | None:
        """Counts `piece` in. Once the whole is too much, says how, in words that the limit can follow."""
        containers, values = piece.count(b"{") + piece.count(b"["), piece.count(b",")
        self._bytes_left -= len(piece)
        self._memory_left -= containers * _BYTES_PER_CONTAINER + values * _BYTES_PER_VALUE
        if self._bytes_left < 0:
            return "is larger than"
        return "has too many JSON values for" if self._memory_left < 0 else None


def encode(value: Any) -> bytes:
    try:
        # msgspec's own bytes have up to half as much room to spare, and a rollout keeps its messages.
        return bytes(memoryview(_encode(value)))
    except UnicodeEncodeError:
        return _without_surrogates(value)


def encodable(value: Json) -> Json:
    """`value` with split surrogate pairs joined and lone halves replaced, so that any encoder takes it."""
    try:
        _encode(value)
    except UnicodeEncodeError:
        value = decode_strictly(_without_surrogates(value))
    return value


def _without_surrogates(value: Any) -> bytes:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def encode_items(items: Iterable[Any]) -> bytes:
    """Part of an array: the items with commas between them."""
    return b",".join(map(encode, items))


def encode_with_array(fields: Mapping[str, Any], key: str, pieces: Iterable[bytes]) -> Body:
    """`fields`, which is not empty, plus an array under `key` whose pieces are already encoded."""
    items = list(filter(None, pieces))
    with_commas = [b","] * (2 * len(items) - 1)
    with_commas[::2] = items
    return [b'%s,"%s":[' % (encode(fields)[:-1], key.encode()), *with_commas, b"]}"]


def without(fields: Json, *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}


def string(value: Any) -> str:
    """A field that has to be text, or absent."""
    if value is not None and not isinstance(value, str):
        raise TypeError(f"expected text, got {type(value).__name__}")
    return value or ""


def count(fields: Mapping[str, Any] | None, key: str) -> int:
    """A token count, or 0 if it is absent or invalid. A bad count is no reason to lose a good reply."""
    value = fields.get(key) if isinstance(fields, Mapping) else None
    return int(value) if isinstance(value, int | float) and 0 < value < 2**53 else 0


class EventSplitter:
    """Turns the chunks of an event stream into each event's data. An unfinished event is never given."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        *lines, rest = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if lines:
            lines[0] = b"".join([*self._line, lines[0]])
            self._line.clear()
        self._line.append(rest)
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif line.startswith(b"error:"):  # Older versions of llama.cpp report errors so.
                self._data.append(b'{"error":%s}' % line[6:])
            elif not line:
                events.append(b"\n".join(self._data))
                self._data.clear()
        return [event for event in events if event]
