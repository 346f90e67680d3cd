"""The format of `apply_patch`: its parser, and what a patch makes of files. Nothing here touches a sandbox.

Lines are compared as the model saw them, decoded. Whatever a hunk does not replace keeps its bytes.
"""

import codecs
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from mimoagent.errors import ToolError
from mimoagent.tools.text import encode, split_lines
from mimoagent.tools.transaction import File

BEGIN, END = "*** Begin Patch", "*** End Patch"
_MOVE, _END_OF_FILE = "*** Move to:", "*** End of File"
Kind = Literal["A", "D", "M"]
_HEADERS: dict[str, Kind] = {"*** Add File:": "A", "*** Delete File:": "D", "*** Update File:": "M"}
_STRICTNESS: tuple[Callable[[str], str], ...] = (lambda line: line.removesuffix("\r"), str.rstrip, str.strip)


@dataclass
class Hunk:
    anchors: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    """Each starts with a space, `-` or `+`, or is empty: a blank line of context."""
    at_end: bool = False


@dataclass
class Operation:
    kind: Kind
    path: str
    move_to: str | None = None
    hunks: list[Hunk] = field(default_factory=list)
    added: list[str] = field(default_factory=list)


@dataclass
class Patch:
    operations: list[Operation]

    def paths(self) -> list[str]:
        return list(dict.fromkeys(path for op in self.operations for path in (op.path, op.move_to) if path))

    def paths_to_read(self) -> set[str]:
        return {operation.path for operation in self.operations if operation.kind == "M"}

    def applied_to(self, before: Mapping[str, File]) -> dict[str, File]:
        files = dict(before)
        for operation in self.operations:
            path = operation.path
            if operation.kind == "A":
                data = encode("".join(f"{line}\n" for line in operation.added))
                files[path] = File(data, files[path].mode if path in files else "")
                continue
            if path not in files:
                raise ToolError(f"{path} does not exist.")
            old = files.pop(path)
            if operation.kind == "M":
                data, target = _updated(old.data, operation.hunks, path), operation.move_to or path
                if data == old.data and target == path:
                    raise ToolError(f"the update of {path} changes nothing.")
                files[target] = replace(old, data=data)
        return files


def parse(text: str, resolve: Callable[[str], str] = str) -> Patch:
    lines = text.strip().split("\n")
    if lines[0].endswith("\r"):
        lines = [line.removesuffix("\r") for line in lines]
    if lines[0].rstrip() != BEGIN:
        raise ToolError(f"a patch must start with the line `{BEGIN}`.")
    if lines[-1].strip() != END:
        raise ToolError(f"a patch must end with the line `{END}`.")
    operations: list[Operation] = []
    for number, line in enumerate(lines[1:-1], 2):
        try:
            if header := next(filter(line.startswith, _HEADERS), None):
                operations.append(Operation(_HEADERS[header], resolve(_path_after(header, line))))
            elif operations:
                _continue(operations[-1], line, resolve)
            elif line.strip():
                raise ValueError(f"expected one of {', '.join(f'`{name}`' for name in _HEADERS)}")
        except ValueError as error:
            raise ToolError(f"line {number} of the patch, {line[:80]!r}: {error}.") from None
    if not operations:
        raise ToolError("the patch is empty.")
    for operation in operations:
        _finish(operation)
    return Patch(operations)


def _path_after(header: str, line: str) -> str:
    if path := line.removeprefix(header).strip():
        return path
    raise ValueError("the path is missing")


def _continue(operation: Operation, line: str, resolve: Callable[[str], str]) -> None:
    if operation.kind == "A" and (line.startswith("+") or not line):
        operation.added.append(line)
    elif operation.kind == "A":
        raise ValueError("every line of an added file starts with `+`")
    elif operation.kind == "D":
        if line.strip():
            raise ValueError("nothing follows `*** Delete File:` but the next operation")
    elif line.startswith(_MOVE) and not operation.hunks and not operation.move_to:
        operation.move_to = resolve(_path_after(_MOVE, line))
    else:
        _continue_hunks(operation.hunks, line)


def _continue_hunks(hunks: list[Hunk], line: str) -> None:
    is_open = bool(hunks) and not hunks[-1].at_end
    if line.rstrip() == "@@" or line.startswith("@@ "):
        if not is_open or hunks[-1].lines:
            hunks.append(Hunk())
        if line[3:].strip():
            hunks[-1].anchors.append(line[3:])
    elif line.rstrip() == _END_OF_FILE and is_open:
        hunks[-1].at_end = True
    elif line[:1] not in ("", " ", "-", "+"):
        raise ValueError("a line of a hunk starts with a space, `-` or `+`")
    elif is_open:
        hunks[-1].lines.append(line)
    elif line and hunks:
        raise ValueError(f"a hunk after `{_END_OF_FILE}` starts with `@@`")
    elif line:
        hunks.append(Hunk(lines=[line]))


def _finish(operation: Operation) -> None:
    # Trailing blank lines only separate one operation from the next.
    while operation.added and not operation.added[-1]:
        operation.added.pop()
    operation.added = [line[1:] for line in operation.added]
    if operation.kind == "M" and not (operation.hunks or operation.move_to):
        raise ToolError(f"the update of {operation.path} has no hunk.")
    if not all(any(hunk.lines) for hunk in operation.hunks):
        raise ToolError(f"the update of {operation.path} has an empty hunk.")


def _updated(data: bytes, hunks: Sequence[Hunk], path: str) -> bytes:
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    data = data.removeprefix(mark)
    ending = b"\r\n" if data.count(b"\r\n") * 2 > data.count(b"\n") else b"\n"
    unterminated = data[-1:] not in (b"", b"\n")
    if unterminated:
        data += ending
    seen = split_lines(data)
    old = [line + b"\n" for line in data.split(b"\n")[:-1]]
    new: list[bytes] = []
    appended: list[bytes] = []
    done = 0
    for hunk in hunks:
        start, lines = _locate(hunk, seen, done, path)
        if start is None:
            appended += (_added(line, ending) for line in lines)
            continue
        new += old[done:start]
        done = start
        for line in lines:
            if line.startswith("+"):
                new.append(_added(line, ending))
                continue
            if not line.startswith("-"):
                new.append(old[done])
            done += 1
    result = b"".join([*new, *old[done:], *appended])
    return mark + (
        result.removesuffix(ending if result.endswith(ending) else b"\n") if unterminated else result
    )


def _added(line: str, ending: bytes) -> bytes:
    return encode(line[1:]) + (b"\n" if line.endswith("\r") else ending)


def _locate(hunk: Hunk, file: Sequence[str], start: int, path: str) -> tuple[int | None, list[str]]:
    """Where a hunk applies, or None if it only appends, and those of its lines that apply."""
    starts = [start]
    for anchor in hunk.anchors:
        found = _find([anchor], file, range(starts[0], len(file)))
        if found is None:
            raise ToolError(f"the line {anchor!r} after `@@` was not found in {path}.")
        starts = [found + 1, found]  # Models often repeat the anchor as the first line of context.
    for lines in _readings(hunk.lines):
        wanted = [line[1:] for line in lines if not line.startswith("+")]
        if not wanted:
            return None, lines
        last = len(file) - len(wanted)
        for first in starts:
            found = _find(wanted, file, range(max(first, last) if hunk.at_end else first, last + 1))
            if found is not None:
                return found, lines
    where = " at the end of" if hunk.at_end else " after the previous hunk in" if start else " in"
    raise ToolError(f"these lines were not found{where} {path}:\n" + "\n".join(wanted[:20]))


def _readings(lines: list[str]) -> Iterator[list[str]]:
    """The ways to read a hunk. Blank lines at its end are either context or space before what follows."""
    yield lines
    while not lines[-1]:
        lines = lines[:-1]
        yield lines


def _find(wanted: Sequence[str], file: Sequence[str], starts: range) -> int | None:
    for clean in _STRICTNESS:
        first, *rest = map(clean, wanted)
        for start in starts:
            if clean(file[start]) == first and all(
                clean(file[index]) == line for index, line in enumerate(rest, start + 1)
            ):
                return start
    return None
