"""Finds a row's dataset type and validates the row with that type's `Row`."""

import difflib
import functools
import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from mimoagent import registry
from mimoagent.config.block import describe
from mimoagent.datasets.families.marks import family_of
from mimoagent.datasets.reading.entry import Entry
from mimoagent.datasets.task import Row, Task
from mimoagent.errors import InputError

log = logging.getLogger(__name__)

_SLIP_LIKENESS = 0.86
_DEEPSWE_IMAGE = "swe-bench-202605"
_NOT_FAMILIES = ("generic", "opensource-code", "swebench", "deepswe")
_GENERIC_ONLY = ("setup_command", "test_report", "required_tests", "partial_credit")
_GENERIC_FIELDS = {"test_files", "verifier_timeout_sec", *_GENERIC_ONLY}
_VERIFIER_FIELD = re.compile(
    r"(^|[_ -])(tests?|verifier|verify|grader|eval|reward|f2p|p2p)($|[_ -])|^tests?(cmd|command|files|patch)"
    r"|_to_pass$|^run_script$|^ground_truth$",
    re.IGNORECASE,
)


def make_task(entry: Entry, dataset: str, revision: str) -> Task:
    fields = entry.load()
    try:
        dataset_type = _dataset_type(fields.pop("dataset_type", None), fields)
        row = registry.resolve("dataset", dataset_type).Row.model_validate(fields)
    except InputError as error:
        message = str(error)
        raise InputError(message if entry.place in message else f"{entry.place}: {message}") from None
    except ValidationError as error:
        problems = "; ".join(describe(problem) for problem in error.errors(include_url=False)[:5])
        raise InputError(f"{entry.place}: {dataset_type} task {entry.id!r}: {problems}") from None
    if problem := _unusable_turn(row) or _foreign_field(row):
        raise InputError(f"{entry.place}: task {entry.id!r} {problem}")
    return Task(dataset_type, row, dataset, revision)


def warn_of_slips(tasks: Iterable[Task]) -> None:
    """Unknown fields are kept, so a misspelt one would otherwise change a task without a word."""
    shapes = {(type(task.row), *(task.row.model_extra or ())): task.row for task in tasks}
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
    for name in sorted({name for shape in shapes for name in _GENERIC_ONLY if name in shape}):
        log.warning("The rows' field %r is not one that their type declares", name)


def _foreign_field(row: Row) -> str | None:
    """A plug-in may read any extra field, but our own types are known not to."""
    if row.model_extra and type(row) is not Row and type(row).__module__.startswith("mimoagent."):
        for name in filter(row.model_extra.get, _GENERIC_ONLY):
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


def _dataset_type(declared: Any, row: Mapping[str, Any]) -> str:
    has_deepswe_image = _DEEPSWE_IMAGE in str(row.get("docker_image"))
    if not _is_set(declared):
        return "deepswe" if has_deepswe_image else _type_from_shape(row)
    name = registry.name_of("dataset", declared)
    if not isinstance(name, str):
        raise InputError(f"dataset_type must be a name, not {repr(name)[:80]}")
    try:
        registry.resolve("dataset", name)
    except InputError:
        # Such rows have been published with their collection's name as the type.
        if has_deepswe_image and "." not in name and ":" not in name:
            return "deepswe"
        raise
    if name in _NOT_FAMILIES and (family := family_of(row, _present(row))):
        _warn_of_other_type(name, family)
    return name


@functools.cache
def _warn_of_other_type(declared: str, family: str) -> None:
    log.warning(
        "Some rows look like %s tasks, but their dataset_type is %s. That family's set-up is not run, so "
        "the answer or the tests may be in the agent's view, and doing nothing may pass.",
        family,
        declared,
    )


def _type_from_shape(row: Mapping[str, Any]) -> str:
    present = _present(row)
    return family_of(row, present) or _type_from_fields(present)


def _present(row: Mapping[str, Any]) -> frozenset[str]:
    return frozenset([key for key, value in row.items() if (value if type(value) is str else _is_set(value))])


@functools.lru_cache(maxsize=1024)
def _type_from_fields(present: frozenset[str]) -> str:
    if "FAIL_TO_PASS" in present and ("eval_script" in present or {"repo", "version"} <= present):
        return "swebench"
    if "image_name" in present and "test_command" in present and "docker_image" not in present:
        raise InputError("image_name is not used by a row with a test_command; call it docker_image")
    if {"test_sh", "base_commit"} <= present:
        return "deepswe"
    if {"test_patch", "test_command"} <= present:
        return "opensource-code"
    if "task_dir" in present:
        return "harbor"
    if "test_command" not in present and (signs := sorted(filter(_suggests_verifier, present))):
        raise InputError(
            f"the row seems to have a verifier ({', '.join(signs)}), but fits no dataset type; "
            'set dataset_type (with "generic", these fields are not used)'
        )
    return "generic"


def _suggests_verifier(key: Any) -> bool:
    return isinstance(key, str) and key not in _GENERIC_FIELDS and bool(_VERIFIER_FIELD.search(key))


def _is_set(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value)
    return value == value if isinstance(value, float) else value is not None
