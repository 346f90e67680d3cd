"""A finished rollout's result and files, all derived from its record and its outcome."""

import math
from dataclasses import dataclass
from typing import Any

from mimoagent.datasets.traits import traits
from mimoagent.errors import RewardError
from mimoagent.grading.grade import Grade
from mimoagent.rollout.conduct import conduct_flags
from mimoagent.rollout.config import grading_config
from mimoagent.rollout.earlier import describe
from mimoagent.rollout.logs import log_line
from mimoagent.rollout.outcome import Failure, Outcome
from mimoagent.rollout.unit import Unit
from mimoagent.store import layout
from mimoagent.store.result import Result
from mimoagent.trajectory import sequences, views
from mimoagent.trajectory.recorder import Recorder
from mimoagent.trajectory.storage import FORMAT_VERSION, Folder, from_json, to_json
from mimoagent.version import __version__

_TEST_OUTPUT_CHARS = 5000
_ERROR_CHARS = 2000


@dataclass(frozen=True, slots=True)
class Made:
    """A rollout after its last attempt."""

    unit: Unit
    outcome: Outcome
    recorder: Recorder
    folder: Folder
    attempts: int
    queued: float = 0

    @property
    def task_grade(self) -> Grade | None:
        others = {entry.part for entry in self.unit.profile.config.rewards if not entry.is_task}
        return next((grade for name, grade in self.outcome.grading.parts.items() if name not in others), None)


def finish(made: Made) -> Result:
    result, folder = _result(made), made.folder
    if folder.path is not None:
        folder.append(layout.ROLLOUT_LOG, _log_text(made, result))
        folder.write(layout.EXTRA_FILE, to_json(_extra_info(made, result), indent=2) + "\n")
        if made.unit.profile.has_trajectories:
            folder.write(layout.TRAJECTORY_FILE, to_json(_trajectory(made, result), indent=2) + "\n")
            alias = layout.trajectory_alias(layout.directory_name(made.unit.task.id))
            folder.link(layout.TRAJECTORY_FILE, alias)
    return result


def _verdict(made: Made) -> tuple[float | None, bool | None, Failure | None]:
    """The reward, whether it is a pass, and else why there is none."""
    grading, profile = made.outcome.grading, made.unit.profile
    if grading.failure or not grading.parts:
        return None, None, grading.failure
    if grading.forfeited:
        return grading_config(profile.config).wreck_reward, False, None
    if not math.isfinite(reward := profile.reward(grading.parts)):
        return (
            None,
            None,
            Failure.of(RewardError(f"the rewards add up to {reward}", cause="reward_not_finite")),
        )
    return reward, profile.passes(grading.parts), None


def _result(made: Made) -> Result:
    unit, outcome, folder, segments = made.unit, made.outcome, made.folder, made.recorder.segments
    reward, passed, failure = _verdict(made)
    ending, doubt = outcome.submission and outcome.submission.ending, outcome.grading.doubt
    status = ending.status if ending else ""
    if failure:
        status = f"{status} - RewardError" if failure.category else failure.name
    tokens, calls = views.model_stats(segments), list(views.model_calls(segments))
    seconds = {
        **outcome.seconds,
        "total": sum(outcome.seconds.values()),
        "model": sum(call.get("seconds", 0) for call in calls),
        "waited": sum(call.get("waited", 0) for call in calls),
    }
    return Result(
        instance_id=unit.task.id,
        model_name_or_path=unit.profile.model_name,
        exit_status=status + {None: "", True: " - Pass", False: " - Fail"}[passed],
        unit_id=unit.id,
        rollout=unit.rollout,
        request=unit.request,
        policy_version=unit.policy_version,
        metadata=dict(unit.metadata or {}),
        config=unit.profile.label,
        dataset=unit.task.dataset,
        row=traits(unit.task.row, unit.profile.possible_reference_fields),
        reward=reward,
        reward_parts={name: grade.reward for name, grade in outcome.grading.parts.items()},
        passed=passed,
        stop_reason=doubt.cause if doubt else ending.stop_reason if ending else "error",
        error=folder.mask(f"{failure.name}: {failure.message}")[:_ERROR_CHARS] if failure else None,
        error_cause=failure.cause if failure else None,
        error_category=failure.category if failure else None,
        traceback=folder.mask(failure.traceback)
        if failure and failure.traceback and not folder.path
        else None,
        flags=sorted(_flags(made)),
        steps=tokens.pop("api_calls"),
        tokens=tokens,
        other_tokens=views.other_stats(segments),
        seconds={phase: round(value, 3) for phase, value in seconds.items()},
        attempts=made.attempts,
        directory=unit.directory if folder.path else "",
        task_digest=unit.task.digest(),
        config_digest=unit.profile.digest,
        trajs=None if folder.path else _conversations(made),
    )


def _flags(made: Made) -> set[str]:
    segments, submission = made.recorder.segments, made.outcome.submission
    flags = {*map(str, made.outcome.flags), *conduct_flags(segments)}
    if made.recorder.altered or (
        submission and (patch := submission.patch) and made.folder.mask(patch) != patch
    ):
        flags.add(sequences.SECRET_MASKED)
    if sequences.token_errors(sequences.of_policy(segments)):
        flags.add(sequences.NOT_TRAINABLE)
    return flags


def _conversations(made: Made) -> dict[str, Any]:
    """They are masked in memory as they would be on disk."""
    conversations = views.conversations(made.recorder.segments)
    if made.recorder.altered:
        conversations = from_json(made.folder.mask(to_json(conversations)).encode())
    return conversations


def _trajectory(made: Made, result: Result) -> dict[str, Any]:
    outcome, segments = made.outcome, made.recorder.segments
    error = f"{outcome.failure.name}: {outcome.failure.message}" if outcome.failure else result.error
    info: dict[str, Any] = {
        "exit_status": result.exit_status,
        "submission": (outcome.submission and outcome.submission.ending.text) or error or "",
        "model_name": result.model_name_or_path,
        "mimo_version": __version__,
        "model_stats": views.model_stats(segments),
        "other_model_stats": result.other_tokens,
        "tool_calls": views.tool_calls(segments),
        "reward": result.reward,
        "reward_parts": result.reward_parts,
        "stop_reason": result.stop_reason,
        "error": error,
        "flags": result.flags,
        "config": result.config,
    }
    if outcome.grading.parts:
        # It is masked before it is cut, or the cut could leave half a secret.
        info["test_output"] = made.folder.mask(verifier_output(made))[-_TEST_OUTPUT_CHARS:]
        info["test_duration"] = int(outcome.seconds.get("grade", 0))
    if blocks := views.blocked_calls(segments):
        info["antihack"] = {"blocks": blocks}
    if merges := sequences.count_merges(sequences.of_policy(segments)):
        info["token_merges"] = merges
    if outcome.failure and outcome.failure.traceback:
        info["traceback"] = outcome.failure.traceback
    return {
        "info": info,
        "trajs": views.conversations(segments),
        "segments": views.annotations(segments),
        "config": made.unit.profile.saved_config,
        "trajectory_format": "mimoagent",
        "instance_id": result.instance_id,
        "format_version": FORMAT_VERSION,
    }


def verifier_output(made: Made) -> str:
    """The verifier's, or without one what the reward functions had to say."""
    if task := made.task_grade:
        return task.output
    return "\n".join(grade.output for grade in made.outcome.grading.parts.values() if grade.output)


def _extra_info(made: Made, result: Result) -> dict[str, Any]:
    submission, grading, task = made.outcome.submission, made.outcome.grading, made.task_grade
    extra = {**(task.extra if task else {}), **(grading.doubt.extra if grading.doubt else {})}
    if result.error_category:
        extra |= {"error_category": result.error_category, "error": result.error_cause}
    if details := {
        n: {"output": g.output, "extra": g.extra} for n, g in grading.parts.items() if g is not task
    }:
        extra["reward_details"] = details
    if grading.forfeited:
        extra["forfeited"] = True
    if submission:
        extra |= submission.extra
        if submission.wreck:
            extra |= {"model_patch": "", "model_patch_error": submission.wreck.message}
        elif submission.patch is not None:
            extra["model_patch"] = submission.patch
        if not submission.cut_short:
            extra["submission"] = describe(submission)
    errors = views.tool_call_errors(made.recorder.segments)
    return extra | {"tool_call_errors": errors, "format_version": FORMAT_VERSION}


def _log_text(made: Made, result: Result) -> str:
    text = log_line(f"Status: {result.exit_status} ({result.stop_reason})")
    if made.outcome.grading.parts:
        text += log_line(f"Instance {result.instance_id} reward: {result.reward}")
        text += log_line(f"TEST RESULTS:\nReward: {result.reward}\n{verifier_output(made)}")
    if failure := made.outcome.failure:
        text += log_line(
            f"EXCEPTION: {failure.name}: {failure.message}\n{failure.traceback or ''}".rstrip(), "ERROR"
        )
    return text
