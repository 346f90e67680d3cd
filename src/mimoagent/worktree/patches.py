"""Reads which files a patch touches."""

import codecs
import re

from mimoagent.worktree.script import decode, encode

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_MOVE = re.compile(r"(?:rename (?:from|to|old|new)|copy to) (.+)")


def touched_paths(patch: str | None) -> list[str]:
    """The paths that a git or unified diff creates, changes or deletes, with both sides of a rename."""
    paths: list[str | None] = []
    old = new = 0
    copied = False
    for line in (patch or "").split("\n"):
        # Inside a hunk, a removed line "-- x" looks like a header.
        if (old > 0 or new > 0) and line[:1] in ("", "\r", " ", "-", "+", "\\"):
            old -= line[:1] not in ("+", "\\")
            new -= line[:1] not in ("-", "\\")
            continue
        line = line.removesuffix("\r")
        old = new = 0
        if hunk := _HUNK.match(line):
            old, new = (int(count or 1) for count in hunk.groups())
            copied = False
        elif line.startswith("diff --git "):
            copied = False
            paths.append(_header_path(line))
        elif move := _MOVE.fullmatch(line):
            copied = line.startswith("copy")
            paths.append(_unquote(move[1]))
        elif line.startswith("+++ ") or (line.startswith("--- ") and not copied):
            name = _unquote(line[4:].split("\t")[0])
            paths.append(None if name == "/dev/null" else _without_prefix(name))
    return list(dict.fromkeys(path for path in paths if path))


def split_by_file(patch: bytes) -> dict[str, bytes]:
    """The part of git's own diff, made without renames, that belongs to each path."""
    parts: dict[str, bytes] = {}
    for part in re.split(rb"(?m)^(?=diff --git )", patch)[1:]:
        path = _header_path(decode(part.partition(b"\n")[0])) or ""
        parts[path] = parts.get(path, b"") + part
    return parts


def _header_path(line: str) -> str | None:
    """The path in `diff --git a/P b/P`. Two different paths are ambiguous here, but later lines name them."""
    names = line.removeprefix("diff --git ")
    middle = len(names) // 2
    old, new = (_without_prefix(_unquote(name)) for name in (names[:middle], names[middle + 1 :]))
    return new if old == new else None


def _without_prefix(name: str) -> str:
    return name.split("/", 1)[-1]


def _unquote(name: str) -> str:
    if not re.fullmatch(_QUOTED, name):
        return name
    return decode(codecs.decode(encode(name[1:-1]), "unicode_escape", "replace").encode("latin-1", "replace"))
