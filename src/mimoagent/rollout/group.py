"""The rewards that compare the rollouts of one task, given once all of those have their other parts."""

import dataclasses
from collections.abc import Mapping, Sequence, Set
from typing import NoReturn

from mimoagent.errors import InputError, RewardError
from mimoagent.grading.grade import Grade
from mimoagent.grading.rewards.calling import as_grade, call
from mimoagent.grading.rewards.config import RewardEntry
from mimoagent.rollout.attempt import view_of
from mimoagent.rollout.grade import crashed
from mimoagent.rollout.outcome import Failure
from mimoagent.rollout.outputs import Made


async def with_group_rewards(group: Sequence[Made]) -> list[Made]:
    """A rollout that failed or wrecked its sandbox takes no part, and keeps the outcome that it has."""
    members = [made for made in group if not (made.outcome.failure or made.outcome.grading.forfeited)]
    gradings = {made.unit.id: made.outcome.grading for made in group}
    for profile in dict.fromkeys(made.unit.profile for made in members):
        for entry in profile.group_rewards:
            try:
                grades, failure = await _grades(entry, members), None
            except Exception as error:  # noqa: BLE001
                grades, failure = (
                    {},
                    Failure.of(error if isinstance(error, RewardError) else crashed(entry, error)),
                )
            for unit_id in (made.unit.id for made in members if made.unit.profile is profile):
                so_far = gradings[unit_id]
                parts = {**so_far.parts, entry.part: grades[unit_id]} if grades else so_far.parts
                gradings[unit_id] = dataclasses.replace(
                    so_far, parts=parts, failure=so_far.failure or failure
                )
    return [
        dataclasses.replace(made, outcome=dataclasses.replace(made.outcome, grading=gradings[made.unit.id]))
        for made in group
    ]


async def _grades(entry: RewardEntry, members: Sequence[Made]) -> dict[str, Grade]:
    rollouts = [
        view_of(
            m.unit, m.recorder.segments, m.outcome.submission, m.outcome.flags, _gone, m.outcome.grading.parts
        )
        for m in members
    ]
    values = await call(entry, rollouts)
    if isinstance(values, Mapping | Set | str | bytes):
        raise RewardError(
            f"the reward {entry.part} must give a list, in the order of the rollouts", cause="grader_crashed"
        )
    values = list(values)
    if len(values) != len(members):
        message = f"the reward {entry.part} gave {len(values)} numbers for {len(members)} rollouts"
        raise RewardError(message, cause="grader_crashed")
    grades = (as_grade(value, f"the reward {entry.part}") for value in values)
    return {made.unit.id: grade for made, grade in zip(members, grades, strict=True)}


def _gone() -> NoReturn:
    raise InputError("a group reward has no sandbox; read it in a reward of weight 0, and use `reward_parts`")
