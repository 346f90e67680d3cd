"""`tokens`: a row per sequence, exactly as the engine read and sampled it."""

from collections.abc import Iterable
from typing import ClassVar

from mimoagent.export.base import Json, TrainingFormat
from mimoagent.export.files import Columns
from mimoagent.store.demands import FOR_TOKENS
from mimoagent.store.saved import SavedRollout
from mimoagent.trajectory.recorder import Segment
from mimoagent.trajectory.sequences import Merges, count_merges, merge


class Tokens(TrainingFormat):
    usual_demands = FOR_TOKENS
    columns: ClassVar[Columns] = {
        "input_ids": "int32[]",
        "loss_mask": "int8[]",
        "logprobs": "float64[]",
        "policy_versions": "int64[]",
    }

    def rows(self, rollout: SavedRollout, segments: list[Segment]) -> Iterable[Json]:
        # A pass of its own finds any damage. The rows are not held: unmerged, they grow quadratically.
        merges = count_merges(segments) or Merges()
        self.summary.merges.add(merges, run=rollout.run.name, unit_id=rollout.result.unit_id)
        return (sequence.row() for sequence in merge(segments, Merges()))
