"""How a family's rows are known, and named. Any one mark is enough, so an edited row stays in its family."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from mimoagent.datasets.limits import parse_field

GYM_REPOSITORIES = frozenset(
    {
        *("bokeh/bokeh", "conan-io/conan", "dask/dask", "facebookresearch/hydra", "getmoto/moto"),
        *("iterative/dvc", "modin-project/modin", "pandas-dev/pandas", "project-monai/monai"),
        *("pydantic/pydantic", "python/mypy"),
    }
)
_COLUMNS = {
    "r2e-gym": {"expected_output_json", "parsed_commit_content", "execution_result_content"},
    "swe-bench-pro": {"before_repo_set_cmd", "dockerhub_tag", "selected_test_files_to_run"},
    "multi-swe-bench": {"fix_patch", "f2p_tests", "n2p_tests", "fix_patch_result"},
}
_IMAGES = {
    "r2e-gym": r"namanjain12/\w+_final:|_final:[0-9a-f]{40}$",
    "swe-smith": r"swesmith\.",
    "swe-rebench-v2": "swerebenchv2/",
    "swe-rebench": "swerebench/",
    "swe-bench-live": "starryzhang/sweb",
    "swe-bench-pro": "sweap-images:",
    "multi-swe-bench": "mswebench/",
    "swe-gym": r"xingyaoww/sweb\.",
}
_IMAGE_FIELDS = ("image_name", "docker_image", "image")
_MAY_BEAR_A_MARK = {"repo", "patch", "install_config", "FAIL_TO_PASS"}.union(
    _IMAGE_FIELDS, *_COLUMNS.values()
)
_SMITH_ID = re.compile(r"[\w.-]{1,100}__[\w.-]{1,100}\.[0-9a-f]{8}\.\w+")


def family_of(row: Mapping[str, Any], present: Collection[str]) -> str | None:
    """The dataset type of a row that bears a family's mark. `present` are the fields that are set."""
    if _MAY_BEAR_A_MARK.isdisjoint(present):
        return None
    for family, columns in _COLUMNS.items():
        if not columns.isdisjoint(present):
            return family
    images = [str(row[name]) for name in _IMAGE_FIELDS if name in present]
    for family, pattern in _IMAGES.items() if images else ():
        if any(re.search(pattern, image) for image in images):
            return family
    repo = str(row["repo"]).lower() if "repo" in present else ""
    is_about_a_bug = "patch" in present or "FAIL_TO_PASS" in present
    if repo.startswith("swesmith/") or (is_about_a_bug and _SMITH_ID.fullmatch(row["instance_id"])):
        return "swe-smith"
    if "install_config" in present:
        return _rebench_version(row["install_config"], present, images)
    if "FAIL_TO_PASS" not in present:
        return None
    if "test_cmds" in present or "all_hints_text" in present:
        return "swe-bench-live"
    return "swe-gym" if repo in GYM_REPOSITORIES else None


def _rebench_version(install_config: Any, present: Collection[str], images: list[str]) -> str:
    keys = _keys_with_values(install_config)
    if any("sweb.eval." in image for image in images):
        return "swe-rebench"
    if "base_image_name" in keys:
        return "swe-rebench-v2"
    is_first = "python" in keys or "version" in present or "environment_setup_commit" in present
    return "swe-rebench" if is_first else "swe-rebench-v2"


def _keys_with_values(config: Any) -> set[str]:
    """A table that holds rows of both versions gives each the other's keys, with nulls."""
    with suppress(ValueError):  # The row's validation reports it.
        config = parse_field(config) if isinstance(config, str) else config
    if not isinstance(config, Mapping):
        return set()
    return {key for key, value in config.items() if value is not None}


def is_rewritten_for_swebench(family: str, present: Collection[str]) -> bool:
    """Whether the row brings its own script and image in place of its family's, so `swebench` can run it."""
    has_image = "docker_image" in present or "image" in present
    is_complete = has_image and "eval_script" in present and "test_cmds" not in present
    return is_complete and family in ("swe-gym", "swe-bench-live")


def derived_id(row: Mapping[str, Any]) -> str | None:
    """For the families whose rows may come without an `instance_id`."""
    if row.get("repo_name") and row.get("commit_hash"):
        return f"{row['repo_name']}-{row['commit_hash']}"
    if row.get("fix_patch") and all(row.get(name) for name in ("org", "repo", "number")):
        return f"{row['org']}__{row['repo']}-{row['number']}"
    return None


def image_for(owner: str, instance_id: str, separator: str = "_1776_") -> str:
    """The name that SWE-bench's tools give a task's image."""
    return f"{owner}/sweb.eval.x86_64.{instance_id.lower().replace('__', separator)}:latest"
