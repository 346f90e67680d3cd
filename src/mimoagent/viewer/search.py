"""The table's search: in a rollout's names, and by `mimoagent search`'s own code in its conversations."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from mimoagent.analysis.search import Search
from mimoagent.errors import InputError
from mimoagent.store.result import Result
from mimoagent.store.saved import SavedRollout
from mimoagent.viewer.conversation import item_id
from mimoagent.viewer.shelf import Entry

_NUMBER = re.compile(r"#[0-9.]+")
Hit = dict[str, Any]
"""A rollout's first match, and how many lines match."""


class Found(NamedTuple):
    entries: list[Entry]
    hits: dict[tuple[str, str], Hit]
    """By run and unit."""
    unreadable: int = 0


class Searcher:
    """Remembers what it found, so that sorting, paging and new results read no finished record again."""

    def __init__(self, text: str) -> None:
        self._words = text.casefold().split()
        self._text = text.strip()
        self._seen: dict[tuple[str, str], tuple[Result, Hit | None]] = {}

    def read_ahead(self, entries: list[Entry]) -> Iterator[None]:
        """Does the slow part of `find`, and yields after each rollout."""
        if self._words and not self._named(entries):
            search = Search(self._text)
            for entry in entries:
                if entry.has_result:
                    with suppress(InputError):  # `find` meets it again, and counts it.
                        self._hit(search, entry)
                    yield

    def find(self, entries: list[Entry]) -> Found:
        if not self._words:
            return Found(entries, {})
        if named := self._named(entries):
            return Found(named, {})
        search, matching, hits, unreadable = Search(self._text), [], {}, 0
        for entry in entries:
            try:
                if hit := self._hit(search, entry):
                    hits[entry.key] = hit
            except InputError:
                unreadable += 1
            if entry.key in hits or _is_described_by(entry, self._words):
                matching.append(entry)
        return Found(matching, hits, unreadable)

    def _named(self, entries: list[Entry]) -> list[Entry]:
        """A rollout's whole name, as the table shows it, asks for that rollout alone."""
        is_name = _NUMBER.fullmatch(self._words[-1])
        return [entry for entry in entries if _name(entry) == self._words] if is_name else []

    def _hit(self, search: Search, entry: Entry) -> Hit | None:
        result, hit = self._seen.get(entry.key, (None, None))
        if result is not entry.result or not entry.has_result:
            hit = _search(search, entry)
            self._seen[entry.key] = entry.result, hit
        return hit


def _search(search: Search, entry: Entry) -> Hit | None:
    matches = search.in_rollout(SavedRollout(entry.run.saved, entry.result), entry.run.check)
    if not matches:
        return None
    first, (start, end) = matches[0], matches[0].span
    return {
        "item": item_id(first.segment, first.index),
        "segment": first.segment,
        "step": first.step,
        "excerpt": (first.excerpt[:start], first.excerpt[start:end], first.excerpt[end:]),
        "lines": len(matches),
    }


def _name(entry: Entry) -> list[str]:
    return [*entry.result.instance_id.casefold().split(), entry.number]


def _is_described_by(entry: Entry, words: Sequence[str]) -> bool:
    result = entry.result
    texts = (result.unit_id, result.exit_status, result.config, result.stop_reason, result.error_cause)
    about = " ".join(
        filter(None, (*texts, result.error, result.model_name_or_path, *result.flags))
    ).casefold()
    return all(word == entry.number or word in about for word in words)
