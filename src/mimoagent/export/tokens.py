"""`tokens`: a row per sequence, exactly as the engine read and sampled it."""

from collections.abc import Iterable
from typing import ClassVar

from mimoagent.export.base import Json, TrainingFormat
from mimoagent.export.files import Columns
from mimoagent.store.saved import SavedRollout
from mimoagent.trajectory.recorder import Segment
from mimoagent.trajectory.sequences import NOT_TRAINABLE, SECRET_MASKED, Merges, count_merges, merge


class Tokens(TrainingFormat):
    unfit_flags = (SECRET_MASKED, NOT_TRAINABLE)
    columns: ClassVar[Columns] = {
        "input_ids": "int32[]",
        "loss_mask": "int8[]",
        "logprobs": "float64[]",
        "policy_versions": "int64[]",
    }

    def refuses_segment(self, segment: Segment) -> str | None:
        replies = (note for note in segment.notes if "usage" in note)
        has_ids = all("sampled" in note.get("tokens", ()) for note in replies)
        return super().refuses_segment(segment) or (
            None if has_ids else "no token ids (see model.token_capture)"
        )

    def rows(self, rollout: SavedRollout, segments: list[Segment]) -> Iterable[Json]:
        # A pass of its own finds any damage. The rows are not held: unmerged, they grow quadratically.
        merges = count_merges(segments) or Merges()
        self.summary.merges.add(merges, run=rollout.run.name, unit_id=rollout.result.unit_id)
        return (sequence.row() for sequence in merge(segments, Merges()))
