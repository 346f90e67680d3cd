"""A saved rollout, read back as the pipeline's own values so that it can be graded again."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from mimoagent.agents.base import AgentResult
from mimoagent.grading.grade import Grade
from mimoagent.grading.rewards.config import TASK
from mimoagent.rollout.outcome import (
    PROCESSES_LEFT,
    Doubt,
    Failure,
    Grading,
    KeptSandbox,
    Outcome,
    Submission,
)
from mimoagent.store.result import Result
from mimoagent.store.saved import SavedRollout, damage_in
from mimoagent.trajectory.recorder import Segment

_PHASES = ("start", "setup", "agent", "grade")
_OUR_KEYS = {"model_patch", "submission", "reward_details", "error", "error_category"}


@dataclass(frozen=True, slots=True)
class Earlier:
    outcome: Outcome
    segments: list[Segment]
    logs: dict[str, str]
    """What a CLI printed, by the file's path in the rollout's directory."""
    started: float | None
    is_vouched_for: bool = False
    """False if its run did not note whether the patch holds all of the work."""
    task_digest: str = ""

    @classmethod
    def read(cls, saved: SavedRollout) -> Self:
        """Raises `InputError` if its files are damaged."""
        result, extra, trajectory = saved.result, saved.extra(), saved.trajectory()
        info = trajectory.info if trajectory else {}
        with damage_in(saved.path):
            seconds = {name: value for name, value in result.seconds.items() if name in _PHASES}
            parts = _parts(result, extra, info)
            doubt = Doubt(result.stop_reason or "", "") if extra.get("forfeited") else None
            grading = Grading(parts, _failure(result, info), doubt, forfeited=bool(doubt))
            outcome = Outcome(_submission(result, extra, info), grading, frozenset(result.flags), seconds)
        segments = list(trajectory.segments.values()) if trajectory else []
        logs = {
            str(path.relative_to(saved.path)): path.read_text(encoding="utf-8", errors="replace")
            for path in saved.path.glob("agent_msgs/*.txt")
        }
        return cls(outcome, segments, logs, saved.started(), "submission" in extra, result.task_digest)


def describe(submission: Submission) -> dict[str, Any]:
    """What reward_extra_info.json keeps of a submission, beside its patch."""
    return {
        "status": submission.ending.status,
        "stop_reason": submission.ending.stop_reason,
        "flags": sorted(submission.flags),
        "beyond_patch": submission.beyond_patch,
        "may_be_whole": submission.may_be_whole,
        "wreck": submission.wreck and {"cause": submission.wreck.cause, "message": submission.wreck.message},
        **({"kept_sandbox": msgspec.to_builtins(submission.kept)} if submission.kept else {}),
    }


def _submission(result: Result, extra: Mapping[str, Any], info: Mapping[str, Any]) -> Submission | None:
    """None if the endpoint or the engine cut the work short. Grading it would make their failure a 0."""
    patch = extra.get("model_patch")
    about = extra.get("submission") or _as_far_as_known(result, extra)
    if about is None or not isinstance(patch, str):
        return None
    text = info.get("submission") or ""
    return Submission(
        AgentResult("" if text == info.get("error") else text, about["status"], about["stop_reason"]),
        patch,
        frozenset(about["flags"]),
        beyond_patch=about["beyond_patch"],
        may_be_whole=about["may_be_whole"],
        wreck=about["wreck"] and msgspec.convert(about["wreck"], Doubt),
        kept=msgspec.convert(about.get("kept_sandbox"), KeptSandbox | None),
    )


def _as_far_as_known(result: Result, extra: Mapping[str, Any]) -> dict[str, Any] | None:
    """For a run that did not describe its submissions."""
    if result.error and not result.error_category:
        return None
    reason, wreck = result.stop_reason or "finished", extra.get("model_patch_error")
    return {
        "status": result.exit_status.partition(" - ")[0],
        "stop_reason": "finished" if reason.startswith("verifier_") else reason,
        "flags": result.flags,
        "beyond_patch": PROCESSES_LEFT if "processes_left" in extra else None,
        "may_be_whole": "processes_left" not in extra,
        "wreck": {"cause": reason, "message": wreck} if wreck and not result.passed else None,
    }


def _parts(result: Result, extra: Mapping[str, Any], info: Mapping[str, Any]) -> dict[str, Grade]:
    values = result.reward_parts or ({} if result.reward is None else {TASK: result.reward})
    details = extra.get("reward_details") or {}
    own = {key: value for key, value in extra.items() if key not in _OUR_KEYS}
    return {
        name: Grade(value, **details[name])
        if name in details
        else Grade(value, info.get("test_output", ""), own)
        for name, value in values.items()
    }


def _failure(result: Result, info: Mapping[str, Any]) -> Failure | None:
    if not result.error:
        return None
    name, _, message = result.error.partition(": ")
    cause = result.error_cause or name
    return Failure(name, message, cause, category=result.error_category, traceback=info.get("traceback"))
