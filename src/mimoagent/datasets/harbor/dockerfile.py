"""The ENTRYPOINT that a task's Dockerfile names, for backends that cannot ask the image."""

import json
import re
from pathlib import Path

_COMMENT = re.compile(r"^[ \t]*#.*\n", re.MULTILINE)
_CONTINUATION = re.compile(r"\\[ \t]*\n")
_FROM = re.compile(r"FROM\s+(?:--\S+\s+)*(\S+)(?:\s+AS\s+(\S+))?", re.IGNORECASE)
_ENTRYPOINT = re.compile(r"ENTRYPOINT\s+(.+)", re.IGNORECASE)


def entrypoint(dockerfile: Path) -> tuple[str, ...]:
    """That of the last stage. It is empty if there is none, or no such file."""
    text = dockerfile.read_text("utf-8-sig", "replace") if dockerfile.is_file() else ""
    stages: dict[str, tuple[str, ...]] = {"": ()}
    stage = ""
    for line in map(str.strip, _CONTINUATION.sub("", _COMMENT.sub("", text)).split("\n")):
        if start := _FROM.fullmatch(line):
            stage = (start[2] or "").lower()
            stages[stage] = stages.get(start[1].lower(), ())
        elif named := _ENTRYPOINT.fullmatch(line):
            stages[stage] = _arguments(named[1])
    return stages[stage]


def _arguments(text: str) -> tuple[str, ...]:
    try:
        listed = json.loads(text)
    except ValueError:
        listed = None
    if not isinstance(listed, list):
        return ("/bin/sh", "-c", text)
    return () if listed == [""] else tuple(map(str, listed))
