"""Reads what DeepSWE's verifier left in `/logs/verifier`."""

import json
import re
from typing import Any

from mimoagent.environments.base import Environment
from mimoagent.errors import InconclusiveError
from mimoagent.grading.grade import Grade
from mimoagent.grading.verifier import read_result

_MAX_LISTED = 200
_MAX_REPORT = 64 << 20
# How compilers say that a test of the agent's has the name of a hidden one.
_COLLISION = re.compile(r"redeclared in this block|is defined multiple times|Duplicate (identifier|function)")


async def read_grade(environment: Environment, output: str, status: int, *, has_grader: bool) -> Grade:
    """Raises `InconclusiveError` if the verifier gave no verdict."""
    extra: dict[str, Any] = {"verifier_returncode": status, "resolved": False}
    if collisions := [line.strip()[:500] for line in output.split("\n") if _COLLISION.search(line)][:3]:
        extra["suspect_test_collision"] = collisions
    text = await read_result(environment, "reward.txt")
    report = await read_result(environment, "reward.json") if has_grader else None
    reward: Any = None
    if not has_grader:
        extra["verifier_reward_file"] = "MISSING" if text is None else text[:500]
        reward = {"0": 0, "1": 1}.get(text or "")
    elif report is not None:
        extra |= _summary(report)
        extra |= _failing(await read_result(environment, "ctrf.json", _MAX_REPORT))
        reward = extra.get("reward_json", {}).get("reward")
    if reward not in (0, 1):
        message, cause = _no_verdict(text if report is None else report)
        raise InconclusiveError(message, cause=cause, output=output, extra=extra)
    return Grade(float(reward), output, extra | {"resolved": reward == 1})


def _no_verdict(found: str | None) -> tuple[str, str]:
    if found is None:
        return "the verifier wrote no reward file", "reward_file_missing"
    if found == "-1":
        return "the verifier crashed", "verifier_crash_sentinel"
    return f"the verifier's reward file holds {found[:100]!r}, not a reward of 0 or 1", "reward_file_invalid"


def _summary(report: str) -> dict[str, Any]:
    try:
        summary = json.loads(report, parse_constant=lambda _: None)
    except (ValueError, RecursionError) as error:
        return {"reward_json_error": str(error)}
    if not isinstance(summary, dict):
        return {"reward_json_error": "not an object"}
    return {"reward_json": summary} | ({"apply_failed": True} if summary.get("apply_failed") else {})


def _failing(report: str | None) -> dict[str, Any]:
    """Only for the record, so a report that is missing or odd changes no reward."""
    try:
        tests = json.loads(report or "")["results"]["tests"]
        names = [str(test["name"]) for test in tests if test.get("status") != "passed"]
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return {}
    extra: dict[str, Any] = {}
    for kind in ("f2p", "p2p"):
        if ids := [name.removeprefix(f"[{kind}] ") for name in names if name.startswith(f"[{kind}] ")]:
            extra |= {f"failing_{kind}_node_ids": ids[:_MAX_LISTED], f"failing_{kind}_count": len(ids)}
    return extra
