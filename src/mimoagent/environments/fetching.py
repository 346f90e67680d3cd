"""The images that this process is pulling or building now. Rollouts wait for them, so a display says so."""

from collections.abc import Iterator
from contextlib import contextmanager

_under_way: list[str] = []


@contextmanager
def fetching(what: str) -> Iterator[None]:
    """`what` reads as "pulling python:3.12" does."""
    _under_way.append(what)
    try:
        yield
    finally:
        _under_way.remove(what)


def under_way() -> list[str]:
    return _under_way.copy()
