"""How a sandbox's files differ from its image, for a backend that can see this from the host.

Set-up and grading use it to leave out a script whose result they know already.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple


class Change(NamedTuple):
    path: str
    facts: Hashable
    """Its kind, mode, owner and content, but not its times."""
    is_plain: bool
    """Whether it is a regular file that changes nothing under any other path."""


@dataclass(frozen=True, slots=True)
class Changes:
    """Where these are equal, so are all the files of two sandboxes, or of one at two times."""

    image: Hashable
    entries: frozenset[Change]
