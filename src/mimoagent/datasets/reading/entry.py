"""A row as far as selection needs it: its id and its place."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from mimoagent.datasets.families.marks import derived_id
from mimoagent.datasets.limits import parse_field
from mimoagent.errors import InputError

_NOT_PRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


@dataclass(slots=True)
class Entry:
    id: str
    place: str
    """Where an error about this row points: `file:line`, `file, row N` or a folder."""
    load: Callable[[], dict[str, Any]]


def entry_of(row: Any, place: str) -> Entry:
    if not isinstance(row, (dict, Mapping)):
        found = "null" if row is None else f"a value of type {type(row).__name__}"
        raise InputError(f"{place}: a row must be an object with an instance_id, not {found}")
    if row.get("extra_info") is not None:
        row = _unwrap(row, place)
    if row.get("instance_id") is None and (derived := derived_id(row)):
        row = {**row, "instance_id": derived}
    if row.get("instance_id") is None:
        fields = ", ".join(map(str, list(row)[:12])) or "none"
        raise InputError(f"{place}: the row has no instance_id (its fields: {fields})")
    task_id = check_id(row["instance_id"], place)
    return Entry(task_id, place, lambda: {**row, "instance_id": task_id})


def check_id(value: Any, place: str) -> str:
    text = value if type(value) is str else _id_text(value, place)
    if not text.strip():
        raise InputError(f"{place}: instance_id is empty")
    if _NOT_PRINTABLE.search(text):
        raise InputError(f"{place}: instance_id {text[:80]!r} holds a character that cannot be printed")
    return text


def _id_text(value: Any, place: str) -> str:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Real) and not isinstance(value, bool) and value == value:
        # pandas turns a column of whole numbers into floats.
        return str(value).removesuffix(".0")
    raise InputError(f"{place}: instance_id must be text or a number, not {repr(value)[:80]}")


def _unwrap(row: Mapping[str, Any], place: str) -> Mapping[str, Any]:
    """verl keeps the task's row inside `extra_info`, beside columns that are for the trainer."""
    if row.get("instance_id") is not None and any(
        row.get(key) is not None for key in ("problem_statement", "queries", "user_message", "task_dir")
    ):
        return row
    info = _nested(row, "extra_info", place)
    inner = _nested(_nested(info, "interaction_kwargs", place), "instance", place)
    inner = inner or _nested(info, "instance_json", place)
    if not inner and row.get("instance_id") is None and not derived_id(row):
        raise InputError(
            f"{place}: the row has no instance_id, and no task in extra_info.instance_json or "
            "extra_info.interaction_kwargs.instance"
        )
    if not inner:
        return row
    labels = {
        key: holder[key]
        for holder in (row, info, inner)
        for key in ("instance_id", "dataset_type")
        if holder.get(key) is not None
    }
    return {**inner, **labels}


def _nested(holder: Mapping[str, Any], key: str, place: str) -> Mapping[str, Any]:
    value = holder.get(key)
    if isinstance(value, str | bytes) and value:
        try:
            value = parse_field(value if isinstance(value, str) else value.decode())
        except ValueError as error:
            raise InputError(f"{place}: {key}: {error}") from None
    return value if isinstance(value, Mapping) else {}
