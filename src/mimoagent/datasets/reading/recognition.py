"""Finds a row's dataset type, and warns where the row looks as if it was meant for another."""

import functools
import logging
import re
from collections.abc import Mapping
from typing import Any

from mimoagent import registry
from mimoagent.datasets.families.marks import family_of, is_rewritten_for_swebench
from mimoagent.errors import InputError

log = logging.getLogger(__name__)

_DEEPSWE_IMAGE = "swe-bench-202605"
_NOT_FAMILIES = ("generic", "opensource-code", "swebench", "deepswe")
GENERIC_ONLY = ("setup_command", "test_report", "required_tests", "partial_credit")
_GENERIC_FIELDS = {"test_files", "verifier_timeout_sec", *GENERIC_ONLY}
_VERIFIER_FIELD = re.compile(
    r"(^|[_ -])(tests?|verifier|verify|grader|eval|reward|f2p|p2p)($|[_ -])|^tests?(cmd|command|files|patch)"
    r"|_to_pass$|^run_script$|^ground_truth$",
    re.IGNORECASE,
)
# An edited row may have lost its type's marks, and still have some of these.
_TELLING_FIELDS = {
    *("FAIL_TO_PASS", "PASS_TO_PASS", "FAIL_TO_FAIL", "PASS_TO_FAIL", "fail_to_pass", "pass_to_pass"),
    *("test_patch", "test_command", "test_files", "test_cmds", "eval_script", "log_parser", "image_name"),
    *("rebuild_cmds", "print_cmds", "commit_urls", "run_script", "parser_script", "commit_hash"),
    *("modified_entity_summaries", "resolved_issues", "fixed_tests", "p2p_tests", "s2p_tests"),
}


def dataset_type_of(declared: Any, row: Mapping[str, Any]) -> str:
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
    family = family_of(row, present := _present(row)) if name in _NOT_FAMILIES else None
    if family and not (name == "swebench" and is_rewritten_for_swebench(family, present)):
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
    family = family_of(row, present)
    if family and not is_rewritten_for_swebench(family, present):
        return family
    name, unused = _type_and_unused_fields(present)
    if family:
        _warn_of_guess(name, f"look like {family} tasks with an eval_script")
    elif unused:
        _warn_of_guess(name, f"have fields of another type ({', '.join(unused)})")
    return name


@functools.cache
def _warn_of_guess(name: str, sign: str) -> None:
    log.warning(
        "Some rows %s, but are run as %s tasks, with that type's set-up and rule. Set dataset_type to say "
        "which is meant: under the wrong type the answer may be in the agent's view, or doing nothing may "
        "pass.",
        sign,
        name,
    )


def _present(row: Mapping[str, Any]) -> frozenset[str]:
    return frozenset([key for key, value in row.items() if (value if type(value) is str else _is_set(value))])


@functools.lru_cache(maxsize=1024)
def _type_and_unused_fields(present: frozenset[str]) -> tuple[str, list[str]]:
    name = _type_from_fields(present)
    declared = registry.resolve("dataset", name).Row.model_fields
    return name, sorted(_TELLING_FIELDS.intersection(present).difference(declared))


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
