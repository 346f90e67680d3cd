"""What the formats share."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from mimoagent.errors import InputError
from mimoagent.export.files import Columns, Files, open_table
from mimoagent.export.selection import Filters
from mimoagent.store.demands import DAMAGED, FOR_TEXT, NO_SEGMENT, Demands
from mimoagent.store.result import labels
from mimoagent.store.saved import SavedRollout, Trajectory, damage_in
from mimoagent.trajectory.recorder import Segment
from mimoagent.trajectory.sequences import Merges

log = logging.getLogger(__name__)

Json = dict[str, Any]


@dataclass
class Summary:
    rollouts: int = 0
    """Those that were exported."""
    rows: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    segments_left_out: Counter[str] = field(default_factory=Counter)
    """Of the rollouts that no filter had refused."""
    merges: Merges = field(default_factory=Merges)
    written: list[Path] = field(default_factory=list)

    def count(self, refusal: str | None) -> None:
        if refusal:
            self.left_out[refusal] += 1
        else:
            self.rollouts += 1


class Format(ABC):
    usual_demands: ClassVar[Demands] = Demands()

    def __init__(self, output: Path, filters: Filters, summary: Summary) -> None:
        self.output = output
        self.filters = filters
        self.summary = summary
        self.files = Files(output)
        usual = self.usual_demands
        self.demands = replace(
            usual, roles=filters.roles or usual.roles, reward=usual.reward and not filters.keep_ungraded
        )

    @abstractmethod
    def add(self, rollout: SavedRollout, advantage: float | None) -> str | None:
        """Writes all of a rollout, or none of it and says why."""

    def try_to_add(self, rollout: SavedRollout, advantage: float | None) -> str | None:
        try:
            with damage_in(rollout.path):
                return self.add(rollout, advantage)
        except InputError as error:
            log.warning("%s", error)
            return DAMAGED

    def finish(self) -> None:
        if self.summary.rollouts:
            self.summary.written = self.files.publish()

    def segments(self, trajectory: Trajectory | None) -> list[Segment]:
        chosen = []
        for segment in trajectory.segments.values() if trajectory else ():
            if reason := self.refuses_segment(segment):
                self.summary.segments_left_out[reason] += 1
            else:
                chosen.append(segment)
        return chosen

    def refuses_segment(self, segment: Segment) -> str | None:
        return self.demands.refuses_segment(segment) or self.filters.refuses_segment(segment)


class TrainingFormat(Format):
    """Rows of one table, by default only of what the policy said and was rewarded for."""

    usual_demands = FOR_TEXT
    columns: ClassVar[Columns]

    def __init__(self, output: Path, filters: Filters, summary: Summary) -> None:
        super().__init__(output, filters, summary)
        self._table = open_table(self.files, output, {**self.columns, **_LABELS})

    @abstractmethod
    def rows(self, rollout: SavedRollout, segments: list[Segment]) -> Iterable[Json]:
        """Damage has to show before the first row is given."""

    def add(self, rollout: SavedRollout, advantage: float | None) -> str | None:
        segments = self.segments(rollout.trajectory())
        if not segments:
            return NO_SEGMENT
        about = {**labels(rollout.result, advantage), "run": rollout.run.name}
        for row in self.rows(rollout, segments):
            self._table.add(row | about)
            self.summary.rows += 1
        return None

    def finish(self) -> None:
        self._table.flush()
        super().finish()


_LABELS: Columns = {
    "agent": "string",
    "segment": "string",
    "role": "string",
    "reward": "float64",
    "reward_parts": "json",
    "advantage": "float64",
    "instance_id": "string",
    "rollout": "int32",
    "config": "string",
    "dataset": "string",
    "run": "string",
}
