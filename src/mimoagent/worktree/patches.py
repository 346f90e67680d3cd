"""Reads which files a patch touches, and turns one around."""

import codecs
import re

from mimoagent.worktree.script import decode, encode

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_MOVE = re.compile(r"(?:rename (?:from|to|old|new)|copy to) (.+)")
_PAIRS = (
    ("old mode ", "new mode "),
    ("new file mode ", "deleted file mode "),
    ("rename from ", "rename to "),
    ("--- ", "+++ "),
)
_OPPOSITES = {key: other for pair in _PAIRS for key, other in (pair, pair[::-1])}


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


def reverse(patch: str) -> str:
    """The patch that undoes a git diff of text files. Raises `ValueError` for any other."""
    parts = re.split(r"(?m)^(?=diff --git )", patch)[1:]
    if not parts or re.search(r"(?m)^(GIT binary patch|Binary files |copy from )", patch):
        raise ValueError("only a git diff of text files, with no copies, can be reversed")
    return "".join(map(_reverse_file, parts))


def _reverse_file(part: str) -> str:
    header, *hunks = re.split(r"(?m)^(?=@@ -)", part)
    first, *lines = header.rstrip("\n").split("\n")
    values = {key: line.removeprefix(key) for line in lines for key in _OPPOSITES if line.startswith(key)}
    if "rename from " in values:
        old, new = values["rename from "], values["rename to "]
        first = f"diff --git {_with_prefix('a', new)} {_with_prefix('b', old)}"
    for key, prefix in (("--- ", "b"), ("+++ ", "a")):
        if key in values:
            values[key] = re.sub(r'^("?)[ab]/', rf"\1{prefix}/", values[key])
    header_lines = [first, *(key + values[other] for key, other in _OPPOSITES.items() if other in values)]
    body = re.sub(r"(?m)^[-+]", lambda sign: "+" if sign[0] == "-" else "-", "".join(hunks))
    return "\n".join([*header_lines, re.sub(r"(?m)^@@ -(\S+) \+(\S+) @@", r"@@ -\2 +\1 @@", body)])


def _with_prefix(prefix: str, name: str) -> str:
    return f'"{prefix}/{name[1:]}' if name.startswith('"') else f"{prefix}/{name}"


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
