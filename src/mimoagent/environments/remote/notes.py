"""Takes the keeper's notes out of a shell's output. A note is `\\x1eTOKEN NAME NUMBER...\\n`."""

Note = tuple[str | int, ...]

_LONGEST_NOTE = 100


class Notes:
    def __init__(self, token: str) -> None:
        self.token = token
        self._start = f"\x1e{token} ".encode()
        self._pending = b""
        self._seen = self._origin = 0

    @property
    def position(self) -> int:
        """How many bytes, notes included, have been given to `split` since the place of `count_from`."""
        return self._seen - self._origin

    def count_from(self, place: int) -> None:
        self._origin = place

    def encode(self, text: str) -> bytes:
        return self._start + f"{text}\n".encode()

    def split(self, data: bytes) -> tuple[bytes, list[tuple[Note, int]]]:
        """The output, and each note with the place where it ends. Takes pieces of any size."""
        self._seen += len(data)
        rest, self._pending = self._pending + data, b""
        output, notes = [], list[tuple[Note, int]]()
        while (start := rest.find(self._start)) >= 0 and (end := rest.find(b"\n", start)) >= 0:
            words = rest[start + len(self._start) : end].decode("ascii", "replace").split()
            output.append(rest[:start])
            rest = rest[end + 1 :]
            notes.append((tuple(int(w) if w.isdecimal() else w for w in words), self._seen - len(rest)))
        last = rest.rfind(self._start[:1], -_LONGEST_NOTE)
        if last >= 0 and self._start.startswith(rest[last : last + len(self._start)]):
            rest, self._pending = rest[:last], rest[last:]
        return b"".join([*output, rest]), notes
