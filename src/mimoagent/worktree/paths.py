"""Paths inside a task's directory."""

from collections.abc import Iterable


def inner_path(path: str) -> str:
    """`path` in normal form. Raises `ValueError` unless it names something inside its directory."""
    parts = _parts(path)
    if not parts or path.startswith("/") or ".." in parts or "\0" in path:
        raise ValueError(f"{path!r} is not a relative path inside the working directory")
    if ".git" in map(str.lower, parts):
        raise ValueError(f"{path!r} is inside .git")
    return "/".join(parts)


def is_inside(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def parents_of(paths: Iterable[str]) -> list[str]:
    """The directories that lead to relative `paths`, each before those inside it."""
    return sorted({"/".join(parts[:end]) for parts in map(_parts, paths) for end in range(1, len(parts))})


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".")]  # pathlib is too slow for every row
