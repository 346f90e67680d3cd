"""A finished rollout's files and its result, all derived from its record and its outcome."""

from typing import Any

from mimoagent.rollout.conduct import conduct_flags
from mimoagent.rollout.config import masked
from mimoagent.rollout.logs import log_line
from mimoagent.rollout.pipeline import Rollout
from mimoagent.store import layout
from mimoagent.store.layout import directory_name
from mimoagent.store.result import Result
from mimoagent.trajectory import sequences, views
from mimoagent.trajectory.storage import FORMAT_VERSION, Folder, to_json
from mimoagent.version import __version__

_TEST_OUTPUT_CHARS = 5000
_ERROR_CHARS = 2000


def finish(rollout: Rollout, folder: Folder, attempts: int) -> Result:
    outcome = rollout.outcome
    outcome.flags |= conduct_flags(rollout.recorder.segments)
    if rollout.recorder.altered or (
        folder.path and outcome.patch and folder.mask(outcome.patch) != outcome.patch
    ):
        outcome.flags.add(sequences.SECRET_MASKED)
    if sequences.token_errors(sequences.of_policy(rollout.recorder.segments)):
        outcome.flags.add(sequences.NOT_TRAINABLE)
    if folder.path is not None:
        folder.append(layout.ROLLOUT_LOG, _log_text(rollout))
        folder.write(layout.EXTRA_FILE, to_json(_extra_info(rollout), indent=2) + "\n")
        if not rollout.unit.profile.replay:
            folder.write(layout.TRAJECTORY_FILE, to_json(_trajectory(rollout, folder), indent=2) + "\n")
            folder.link(layout.TRAJECTORY_FILE, layout.trajectory_alias(directory_name(rollout.unit.task.id)))
    return _result(rollout, folder, attempts)


def _result(rollout: Rollout, folder: Folder, attempts: int) -> Result:
    unit, outcome, segments = rollout.unit, rollout.outcome, rollout.recorder.segments
    tokens = views.model_stats(segments)
    calls = list(views.model_calls(segments))
    seconds = {
        **outcome.seconds,
        "total": sum(outcome.seconds.values()),
        "model": sum(call.get("seconds", 0) for call in calls),
        "waited": sum(call.get("waited", 0) for call in calls),
    }
    return Result(
        instance_id=unit.task.id,
        model_name_or_path=unit.profile.model_name,
        exit_status=outcome.exit_status,
        unit_id=unit.id,
        rollout=unit.rollout,
        config=unit.profile.label,
        reward=outcome.reward,
        passed=outcome.passed,
        stop_reason=outcome.stop_reason or "error",
        error=outcome.error_text and folder.mask(outcome.error_text)[:_ERROR_CHARS],
        error_cause=outcome.error_cause,
        error_category=outcome.error_category,
        flags=sorted(outcome.flags),
        steps=tokens.pop("api_calls"),
        tokens=tokens,
        other_tokens=views.other_stats(segments),
        seconds={phase: round(value, 3) for phase, value in seconds.items()},
        attempts=attempts,
        directory=unit.directory if folder.path else "",
        task_digest=unit.task.digest(),
        config_digest=unit.profile.digest,
        trajs=None if folder.path else views.conversations(segments),
    )


def _trajectory(rollout: Rollout, folder: Folder) -> dict[str, Any]:
    outcome, segments = rollout.outcome, rollout.recorder.segments
    info: dict[str, Any] = {
        "exit_status": outcome.exit_status,
        "submission": outcome.submission or outcome.error_text or "",
        "model_name": rollout.unit.profile.model_name,
        "mimo_version": __version__,
        "model_stats": views.model_stats(segments),
        "other_model_stats": views.other_stats(segments),
        "tool_calls": views.tool_calls(segments),
        "reward": outcome.reward,
        "stop_reason": outcome.stop_reason or "error",
        "error": outcome.error_text,
        "flags": sorted(outcome.flags),
        "config": rollout.unit.profile.label,
    }
    if outcome.grade:
        # Masked before it is cut, or the cut could leave half a secret.
        info["test_output"] = folder.mask(outcome.grade.output)[-_TEST_OUTPUT_CHARS:]
        info["test_duration"] = int(outcome.seconds.get("grade", 0))
    if blocks := views.blocked_calls(segments):
        info["antihack"] = {"blocks": blocks}
    if merges := sequences.count_merges(sequences.of_policy(segments)):
        info["token_merges"] = merges
    if outcome.traceback:
        info["traceback"] = outcome.traceback
    return {
        "info": info,
        "trajs": views.conversations(segments),
        "segments": views.annotations(segments),
        "config": masked(rollout.config),
        "trajectory_format": "mimoagent",
        "instance_id": rollout.unit.task.id,
        "format_version": FORMAT_VERSION,
    }


def _extra_info(rollout: Rollout) -> dict[str, Any]:
    outcome = rollout.outcome
    extra = {**(outcome.grade.extra if outcome.grade else {}), **outcome.extra}
    if outcome.error_category:
        extra |= {"error_category": outcome.error_category, "error": outcome.error_cause}
    if outcome.patch is not None:
        extra["model_patch"] = outcome.patch
    return extra | {
        "tool_call_errors": views.tool_call_errors(rollout.recorder.segments),
        "format_version": FORMAT_VERSION,
    }


def _log_text(rollout: Rollout) -> str:
    outcome = rollout.outcome
    text = log_line(f"Status: {outcome.exit_status} ({outcome.stop_reason or 'error'})")
    if outcome.grade:
        text += log_line(f"Instance {rollout.unit.task.id} reward: {outcome.reward}")
        text += log_line(f"TEST RESULTS:\nReward: {outcome.reward}\n{outcome.grade.output}")
    if outcome.error:
        text += log_line(f"EXCEPTION: {outcome.error_text}\n{outcome.traceback or ''}".rstrip(), "ERROR")
    return text
