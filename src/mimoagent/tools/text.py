"""Pure operations on a file's content: numbering, exact replacement and the diff of one."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from mimoagent.errors import ToolError

_CONTEXT_LINES = 3
_LARGEST_DIFF = 256 << 10


def encode(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise ToolError(f"the text has an unpaired surrogate at character {error.start}.") from None


def split_lines(data: bytes) -> list[str]:
    """Lines as editors and `nl` count them: only a line feed ends one."""
    return data.decode(errors="replace").removesuffix("\n").split("\n") if data else []


def numbered(lines: Sequence[str], first: int = 1) -> str:
    return "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines, first))


def window(data: bytes, first: int, count: int) -> tuple[list[str], int]:
    """Up to `count` lines from line `first` on, and how many the file has."""
    total = data.count(b"\n") + (data[-1:] not in (b"", b"\n"))
    if first > max(total, 1):
        raise ToolError(f"offset {first} is past the end of the file, which has {total} lines.")
    end = min(first - 1 + count, total)
    return [line.decode(errors="replace") for line in data.split(b"\n", end)[first - 1 : end]], total


def ends(text: str, max_bytes: int, max_lines: int = 0) -> tuple[str, str] | None:
    """The head and the tail of a text that is too long, each within half of the limits."""
    data = text.encode(errors="replace")
    if len(data) <= max_bytes and not 0 < max_lines < data.removesuffix(b"\n").count(b"\n") + 1:
        return None
    head, tail = data[: max_bytes // 2], data[len(data) - max_bytes // 2 :]
    if max_lines:
        half = max(max_lines // 2, 1)
        head = b"\n".join(head.split(b"\n")[:half])
        tail = b"\n".join(tail.split(b"\n")[-half - tail.endswith(b"\n") :])
    return head.decode(errors="ignore"), tail.decode(errors="ignore")


@dataclass(frozen=True, slots=True)
class Replacement:
    before: bytes
    after: bytes
    count: int
    start: int
    """The offset of the first changed byte."""
    tail: int
    """How many bytes follow the last changed one."""

    def diff(self, max_lines: int) -> str:
        """A unified diff, computed on the changed region alone because the file may be huge."""
        start, end = self.start, len(self.before) - self.tail
        for _ in range(_CONTEXT_LINES + 1):
            start = self.before.rfind(b"\n", 0, max(start, 0))
            end = self.before.find(b"\n", end) + 1 or len(self.before)
        start += 1
        skipped = self.before.count(b"\n", 0, start)
        if end - start > _LARGEST_DIFF:
            return f"({self.count} replacements, over too much text to show)"
        old = split_lines(self.before[start:end])
        new = split_lines(self.after[start : end + len(self.after) - len(self.before)])
        lines = [
            re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skipped), line)
            if line.startswith("@@")
            else line
            for line in list(difflib.unified_diff(old, new, lineterm="", n=_CONTEXT_LINES))[2:]
        ]
        if len(lines) > max_lines:
            lines[max_lines:] = [f"... ({len(lines) - max_lines} more diff lines)"]
        return "\n".join(lines)


def replace(data: bytes, old_text: str, new_text: str, *, every: bool = False) -> Replacement:
    """Replaces the one occurrence of `old_text`, or all of them. No other byte changes."""
    if not old_text:
        raise ToolError("the text to replace is empty.")
    if old_text == new_text:
        raise ToolError("the old and the new text are the same.")
    if re.search("[\0\1]", old_text + new_text):
        raise ToolError("the text cannot contain the bytes 0x00 or 0x01.")
    old, new = encode(old_text), encode(new_text)
    # Models write LF whatever the file has. One that spells out CR means exactly what it wrote.
    all_crlf = 0 < data.count(b"\r\n") == data.count(b"\n")
    if b"\r" not in old + new and (all_crlf or old not in data):
        old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
    start = data.find(old)
    if start < 0:
        raise ToolError("the text to replace was not found. It must match exactly, whitespace included.")
    if not every and (second := data.find(old, start + 1)) >= 0:
        lines = [data.count(b"\n", 0, offset) + 1 for offset in (start, second)]
        raise ToolError(
            f"the text to replace occurs {max(data.count(old), 2)} times, first at lines {lines[0]} and "
            f"{lines[1]}. Add the lines around it to make it unique."
        )
    tail = len(data) - data.rfind(old) - len(old)
    return Replacement(data, data.replace(old, new), data.count(old), start, tail)
