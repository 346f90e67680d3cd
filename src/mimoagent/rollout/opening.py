"""How a rollout begins: with which act, and with a new record or an earlier one."""

import dataclasses
import logging
from collections.abc import Collection

from mimoagent import registry
from mimoagent.errors import InputError, RewardError
from mimoagent.rollout.act import AgentWorks
from mimoagent.rollout.attempt import Act, not_restorable
from mimoagent.rollout.earlier import Earlier
from mimoagent.rollout.outcome import FROM_KEPT_SANDBOX, NOT_RESTORABLE, Failure, Grading, Outcome
from mimoagent.rollout.replay import RECALCULATED, Reference, Restore, Search
from mimoagent.rollout.unit import Unit
from mimoagent.store import layout
from mimoagent.store.saved import SavedRollout
from mimoagent.trajectory.messages import text_of
from mimoagent.trajectory.recorder import Recorder
from mimoagent.trajectory.sequences import SECRET_MASKED
from mimoagent.trajectory.storage import Folder, writing

log = logging.getLogger(__name__)


def read_earlier(unit: Unit) -> Earlier | None:
    """Blocks. None if the policy is to be sampled, or if the act needs no saved work."""
    if not isinstance(unit.earlier, SavedRollout):
        return unit.earlier
    try:
        earlier = Earlier.read(unit.earlier)
    except (InputError, OSError) as error:
        log.warning("%s", error)
        failure = Failure.of(RewardError(str(error), cause=NOT_RESTORABLE))
        earlier = Earlier(Outcome(grading=Grading(failure=failure)), [], {}, None)
    return earlier if unit.profile.replay or (earlier.outcome.submission and earlier.is_vouched_for) else None


def choose_act(unit: Unit, earlier: Outcome | None, kept: Collection[str]) -> Act:
    replay = unit.profile.replay
    if earlier and (submission := earlier.submission) and not submission.cut_short:
        if replay and replay.kind == "saved":
            return Restore(
                dataclasses.replace(submission, ending=RECALCULATED, flags=frozenset()), partly=True
            )
        parts = {name: part for name, part in earlier.grading.parts.items() if name in kept}
        return Restore(submission, parts, earlier.flags if unit.profile.task_part in parts else frozenset())
    if replay is None:
        return AgentWorks()
    return Reference() if replay.kind == "reference" else Search()


def open_record(unit: Unit, folder: Folder, earlier: Earlier | None = None) -> Recorder:
    """Clears the rollout's directory, and starts its record with what `earlier` had recorded."""
    clear_attempt(folder, unit)
    profile = unit.profile
    header = {"instance_id": unit.task.id, "unit_id": unit.id, "config": profile.saved_config}
    if not profile.has_trajectories:
        return Recorder(folder if profile.has_judge else Folder(None, folder.mask), **header)
    if earlier is None:
        sampling = {key: value for key, value in unit.own_sampling().items() if not callable(value)}
        return Recorder(folder, **header, **({"sampling": sampling} if sampling else {}))
    recorder = Recorder(folder, **header, **({"time": earlier.started} if earlier.started else {}))
    # The judge's conversation belongs to the task's part of the reward, and goes when that is computed again.
    keeps_judge = profile.task_part in unit.kept_parts and profile.task_part in earlier.outcome.grading.parts
    for segment in earlier.segments:
        if segment.role != "judge" or keeps_judge:
            recorder.adopt(segment)
    # What was masked in the earlier record looks like any other text now.
    recorder.altered |= SECRET_MASKED in earlier.outcome.flags
    for name, text in earlier.logs.items():
        folder.write(name, text)
    return recorder


def clear_attempt(folder: Folder, unit: Unit) -> None:
    """Removes what a killed or failed attempt left, but for the log that says why it failed."""
    if folder.path is not None and folder.path.exists():
        with writing(folder.path):
            for name in layout.rollout_files(unit.directory):
                if name != layout.ROLLOUT_LOG:
                    layout.remove(folder.path / name)


def with_times_of(work: Outcome, graded: Outcome) -> Outcome:
    """Bringing work back is part of grading it. The other times are those in which it was done."""
    return dataclasses.replace(graded, seconds={**work.seconds, "grade": sum(graded.seconds.values())})


def vetted(unit: Unit, earlier: Earlier, outcome: Outcome) -> Outcome:
    """Takes the reward from saved work where its new grade suggests that the patch is not all of it."""
    if not _was_asked(unit, earlier):
        log.warning(
            "The row asks something else than this rollout was asked. Is it the right dataset and split?"
        )
        outcome = dataclasses.replace(outcome, flags=outcome.flags | {"question_changed"})
    submission = None if FROM_KEPT_SANDBOX in outcome.flags else outcome.submission
    missing = submission.beyond_patch if submission else None
    if outcome.failure or _is_whole(unit, earlier, outcome, missing):
        return outcome
    why = missing or "its patch alone does worse on this very task than the work did"
    return dataclasses.replace(outcome, grading=Grading(failure=Failure.of(not_restorable(why))))


def _is_whole(unit: Unit, earlier: Earlier, outcome: Outcome, missing: str | None) -> bool:
    profile = unit.profile
    before, now = (each.grading.parts.get(profile.task_part) for each in (earlier.outcome, outcome))
    if now is None:
        return True
    if before is None or earlier.task_digest != unit.task.digest():
        return not missing or profile.passes(outcome.grading.parts)
    if missing:
        return now.reward == before.reward
    # The task is as it was. So only another grader explains a fall, or a safeguard that says what it found.
    is_built_in = registry.is_built_in(type(unit.new_dataset()))
    same_grader = is_built_in and not profile.has_judge and profile.replay and profile.replay.same_environment
    found = outcome.flags - earlier.outcome.flags - {FROM_KEPT_SANDBOX}
    return now.reward >= before.reward or not same_grader or bool(found)


def _was_asked(unit: Unit, earlier: Earlier) -> bool:
    """Whether the saved conversation holds the row's question. Ids may be shared between splits."""
    if earlier.task_digest == unit.task.digest() or not earlier.segments:
        return True
    turn = unit.task.row.user_turns()[0]
    asked = (turn if isinstance(turn, str) else text_of(turn)).strip()
    return any(asked in text_of(message) for segment in earlier.segments for message in segment.messages)
