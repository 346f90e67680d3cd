"""How a rollout begins: with which act, and with a new record or an earlier one."""

import dataclasses
import logging

from mimoagent.errors import InputError, RewardError
from mimoagent.rollout.act import AgentWorks
from mimoagent.rollout.attempt import Act, not_restorable
from mimoagent.rollout.earlier import Earlier
from mimoagent.rollout.outcome import NOT_RESTORABLE, Failure, Grading, Outcome
from mimoagent.rollout.replay import RECALCULATED, Reference, Restore, Untouched
from mimoagent.rollout.unit import Unit
from mimoagent.store import layout
from mimoagent.store.saved import SavedRollout
from mimoagent.trajectory.recorder import Recorder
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


def choose_act(unit: Unit, earlier: Outcome | None, *, keep_parts: bool) -> Act:
    replay = unit.profile.replay
    if earlier and (submission := earlier.submission) and not submission.cut_short:
        if replay and replay.kind == "saved":
            return Restore(
                dataclasses.replace(submission, ending=RECALCULATED, flags=frozenset()), partly=True
            )
        own = {entry.part for entry in unit.profile.config.rewards if not entry.is_for_groups}
        parts = {name: part for name, part in earlier.grading.parts.items() if keep_parts and name in own}
        return Restore(dataclasses.replace(submission, flags=earlier.flags) if parts else submission, parts)
    if replay is None:
        return AgentWorks()
    return Reference() if replay.kind == "reference" else Untouched()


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
    keeps_judge = unit.keeps_parts and profile.task_part in earlier.outcome.grading.parts
    for segment in earlier.segments:
        if segment.role != "judge" or keeps_judge:
            recorder.adopt(segment)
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
    """Takes the reward from a patch that may not be all of the work, unless its grade shows that it is.

    On the task as it was, it has to give the verdict that the work gave. On a changed task it has to pass.
    """
    profile, parts = unit.profile, outcome.grading.parts
    missing = outcome.submission and outcome.submission.beyond_patch
    if outcome.failure or (earlier.is_vouched_for and not missing):
        return outcome
    before, now = earlier.outcome.grading.parts.get(profile.task_part), parts.get(profile.task_part)
    if before and now and earlier.task_digest == unit.task.digest():
        is_whole = now.reward == before.reward or (now.reward > before.reward and not missing)
    else:
        is_whole = not (now and missing) or profile.passes(parts)
    if is_whole:
        return outcome
    failure = Failure.of(
        not_restorable(missing or "its patch alone does worse on this very task than it did")
    )
    return dataclasses.replace(outcome, grading=Grading(failure=failure))
