"""How a family's rows are known, and named. Any one mark is enough, so an edited row stays in its family."""

import re
from collections.abc import Collection, Mapping
from typing import Any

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
_SMITH_ID = re.compile(r"[\w.-]{1,100}__[\w.-]{1,100}\.[0-9a-f]{8}\.\w+")


def family_of(row: Mapping[str, Any], present: Collection[str]) -> str | None:
    """The dataset type of a row that bears a family's mark. `present` are the fields that are set."""
    for family, columns in _COLUMNS.items():
        if not columns.isdisjoint(present):
            return family
    images = [str(row[name]) for name in ("image_name", "docker_image", "image") if name in present]
    # A row that brings its own script and image is complete, wherever the image comes from.
    is_complete = "eval_script" in present and ("docker_image" in present or "image" in present)
    for family, pattern in _IMAGES.items() if images else ():
        if any(re.search(pattern, image) for image in images) and not (is_complete and family == "swe-gym"):
            return family
    repo = str(row["repo"]).lower() if "repo" in present else ""
    is_about_a_bug = "patch" in present or "FAIL_TO_PASS" in present
    if repo.startswith("swesmith/") or (is_about_a_bug and _SMITH_ID.fullmatch(row["instance_id"])):
        return "swe-smith"
    if "install_config" in present:
        is_classic = "version" in present or "environment_setup_commit" in present
        is_v2 = not is_classic or "base_image_name" in str(row["install_config"])
        is_v2 = is_v2 and not any("sweb.eval." in image for image in images)
        return "swe-rebench-v2" if is_v2 else "swe-rebench"
    if "FAIL_TO_PASS" not in present:
        return None
    if "test_cmds" in present or "all_hints_text" in present:
        return None if is_complete and "test_cmds" not in present else "swe-bench-live"
    return "swe-gym" if repo in GYM_REPOSITORIES and not is_complete else None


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
