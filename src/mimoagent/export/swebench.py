"""`swebench`: the predictions that the official harness grades, in a file per rollout number."""

from pathlib import Path

from mimoagent.errors import InputError
from mimoagent.export.base import Format, Summary
from mimoagent.export.selection import Filters
from mimoagent.models import wire
from mimoagent.store.saved import SavedRollout
from mimoagent.trajectory.storage import writing


class Predictions(Format):
    def __init__(self, output: Path, filters: Filters, summary: Summary) -> None:
        if output.is_dir() or output.suffix != ".jsonl":
            raise InputError(f"-o {output} must be a file whose name ends in .jsonl")
        if filters.agents or filters.roles:
            raise InputError("--agent and --role choose conversations, and predictions have none")
        super().__init__(output, filters, summary)
        self._latest: dict[int, SavedRollout] = {}

    def try_to_add(self, rollout: SavedRollout, advantage: float | None) -> str | None:
        result = rollout.result
        earlier = self._latest.get(self._number(rollout))
        if earlier and earlier.result.instance_id == result.instance_id:  # the harness would keep just one
            raise InputError(
                f"{earlier.run.path} and {rollout.run.path} both have {result.instance_id}; export them apart"
            )
        return super().try_to_add(rollout, advantage)

    def add(self, rollout: SavedRollout, advantage: float | None) -> str | None:
        prediction = {
            "instance_id": rollout.result.instance_id,
            "model_name_or_path": rollout.result.model_name_or_path or "unknown",
            "model_patch": rollout.patch() or "",
        }
        self.files.append(self._name(self._number(rollout)), wire.encode(prediction) + b"\n")
        self._latest[self._number(rollout)] = rollout
        self.summary.rows += 1
        return None

    def finish(self) -> None:
        if self._latest.keys() == {0}:
            with writing(self.output):
                self.files.path(self._name(0)).rename(self.files.path(self.output.name))
        super().finish()

    def _number(self, rollout: SavedRollout) -> int:
        return 0 if self.filters.best_of_group else rollout.result.rollout

    def _name(self, number: int) -> str:
        return f"{self.output.stem}.rollout_{number}.jsonl"
