"""Validates a row with its dataset type's `Row`."""

import difflib
import logging
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from mimoagent import registry
from mimoagent.config.block import describe
from mimoagent.datasets.reading.entry import Entry
from mimoagent.datasets.reading.recognition import GENERIC_ONLY, dataset_type_of
from mimoagent.datasets.task import Row, Task
from mimoagent.errors import InputError

log = logging.getLogger(__name__)

_SLIP_LIKENESS = 0.86


def make_task(
    entry: Entry, dataset: str, revision: str, place: Mapping[str, str | None] | None = None
) -> Task:
    fields = entry.load()
    try:
        dataset_type = dataset_type_of(fields.pop("dataset_type", None), fields)
        row = registry.resolve("dataset", dataset_type).Row.model_validate(fields)
    except InputError as error:
        message = str(error)
        raise InputError(message if entry.place in message else f"{entry.place}: {message}") from None
    except ValidationError as error:
        problems = "; ".join(describe(problem) for problem in error.errors(include_url=False)[:5])
        raise InputError(f"{entry.place}: {dataset_type} task {entry.id!r}: {problems}") from None
    if problem := _unusable_turn(row) or _foreign_field(row):
        raise InputError(f"{entry.place}: task {entry.id!r} {problem}")
    return Task(dataset_type, row, dataset, revision, place)


def warn_of_slips(tasks: Iterable[Task]) -> None:
    """Unknown fields are kept, so a misspelt one would otherwise change a task without a word."""
    rows = (task.row for task in tasks)
    shapes = {(type(row), *extra): row for row in rows if (extra := row.model_extra)}
    slips = {
        (name, guess)
        for row in shapes.values()
        for name in row.model_extra or ()
        for guess in difflib.get_close_matches(
            name.lower(), type(row).model_fields.keys() - row.model_fields_set, n=1, cutoff=_SLIP_LIKENESS
        )
    }
    for name, guess in sorted(slips):
        log.warning("The rows' field %r is not used (did you mean %r?)", name, guess)
    for name in sorted({name for shape in shapes for name in GENERIC_ONLY if name in shape}):
        log.warning("The rows' field %r is not one that their type declares", name)


def _foreign_field(row: Row) -> str | None:
    """A plug-in may read any extra field, but our own types are known not to."""
    if row.model_extra and type(row) is not Row and registry.is_built_in(type(row)):
        for name in filter(row.model_extra.get, GENERIC_ONLY):
            return f"has {name}, which only generic tasks can have"
    return None


def _unusable_turn(row: Row) -> str | None:
    if not (row.problem_statement.strip() or row.queries or row.user_message):
        return "needs a problem_statement, queries or a user_message"
    if row.user_message and not _is_user_message(row.user_message):
        return 'needs a user_message like {"role": "user", "content": TEXT or [{"type": ...}, ...]}'
    if row.queries and any(isinstance(turn, str) and not turn.strip() for turn in row.user_turns()):
        return "has an empty turn among its queries"
    return None


def _is_user_message(message: Mapping[str, Any]) -> bool:
    content = message.get("content")
    if message.get("role", "user") != "user" or not content:
        return False
    return isinstance(content, str) or (isinstance(content, list) and all(map(_is_part, content)))


def _is_part(part: Any) -> bool:
    if not isinstance(part, dict):
        return False
    return isinstance(part.get("text" if part.get("type") == "text" else "type"), str)
