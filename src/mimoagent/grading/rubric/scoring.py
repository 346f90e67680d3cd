"""From the judge's verdict file to a reward."""

import json
from dataclasses import dataclass, field
from typing import Any

from mimoagent.grading.grade import Grade
from mimoagent.grading.rubric.config import JudgeConfig, Rubric


@dataclass(frozen=True, slots=True)
class Verdicts:
    entries: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By the item's id. Empty if the file decides no item, and so is of no use."""
    solution: dict[str, Any] = field(default_factory=dict)
    defects: list[str] = field(default_factory=list)


def read_verdicts(data: bytes, rubric: Rubric) -> Verdicts:
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        return Verdicts(defects=[f"it is not valid JSON ({error})"])
    if not isinstance(content, dict) or not isinstance(content.get("verdicts"), list):
        return Verdicts(defects=['it is not an object with a list "verdicts"'])
    count = len(rubric.rubrics)
    entries = {
        number: entry
        for entry in content["verdicts"]
        if isinstance(entry, dict) and (number := _index(entry.get("id"), count)) is not None
    }
    solution = content["solution"] if isinstance(content.get("solution"), dict) else {}
    defects = []
    if undecided := [n for n in range(count) if _index(entries.get(n, {}).get("verdict"), 2) is None]:
        defects.append(f"the ids {undecided} have no verdict that is the number 0 or 1")
    if rubric.solution and _index(solution.get("level"), len(rubric.solution.levels)) is None:
        defects.append(f"solution.level is not a number from 0 to {len(rubric.solution.levels) - 1}")
    return Verdicts(entries if len(undecided) < count else {}, solution, defects)


def score(verdicts: Verdicts, rubric: Rubric, config: JudgeConfig) -> Grade:
    """Whatever is not the number 1 counts as 0."""
    decided: list[dict[str, Any]] = [
        {
            "id": number,
            "rubric": item.text,
            "verdict": _index(verdicts.entries.get(number, {}).get("verdict"), 2) or 0,
            "reason": str(verdicts.entries.get(number, {}).get("reason") or ""),
            **item.model_dump(include={"label", "category", "subcategory"}, exclude_none=True),
        }
        for number, item in enumerate(rubric.rubrics)
    ]
    satisfied = sum(entry["verdict"] for entry in decided)
    reward = behavior = satisfied / len(decided)
    extra = {
        "rubric_verdicts": decided,
        "num_rubrics": len(decided),
        "num_satisfied": satisfied,
        "behavior_score": behavior,
    }
    report = [f"[{entry['verdict']}] {entry['rubric']}\n    {entry['reason']}" for entry in decided]
    if rubric.solution:
        level = _index(verdicts.solution.get("level"), len(rubric.solution.levels))
        quality = 0.0 if level is None else rubric.solution.levels[level].score
        weight = config.solution_weight if rubric.solution_weight is None else rubric.solution_weight
        reward = (
            quality * behavior if config.solution_combine == "product" else _mix(behavior, quality, weight)
        )
        extra |= {
            "solution_level": level,
            "solution_score": quality,
            "solution_weight": weight,
            "solution_combine": config.solution_combine,
            "solution_reason": str(verdicts.solution.get("reason") or ""),
        }
        report.append(f"Solution level {level}, score {quality:g}\n    {extra['solution_reason']}")
    return Grade(reward, "\n".join(report), {"reward_mode": "rubric", "rubric_reward": reward, **extra})


def combine(verifier: Grade, judge: Grade, config: JudgeConfig) -> Grade:
    reward = {
        "programmatic": verifier.reward,
        "rubric": judge.reward,
        "product": verifier.reward * judge.reward,
        "weighted": _mix(verifier.reward, judge.reward, config.rubric_weight),
    }[config.combine]
    both = {"reward_mode": "both", "reward_combine": config.combine, "programmatic_reward": verifier.reward}
    output = f"{verifier.output}\n=== rubric judge ===\n{judge.output}"
    return Grade(reward, output, verifier.extra | judge.extra | both)


def _mix(first: float, second: float, weight_of_second: float) -> float:
    """In this form two full scores give exactly 1, and so reach the pass threshold."""
    return first + weight_of_second * (second - first)


def _index(value: Any, count: int) -> int | None:
    """`value` as a whole number below `count`. JSON's `true` is not a number."""
    if isinstance(value, str) and value.isascii() and value.isdecimal() and len(value) < 10:
        value = int(value)
    return int(value) if type(value) in (int, float) and value in range(count) else None
