"""`--recalc-input`: grades patches that exist already, the reference's or an earlier run's."""

import logging
from collections.abc import Sequence
from pathlib import Path

import msgspec

from mimoagent.errors import InputError
from mimoagent.rollout.unit import Replay, Unit
from mimoagent.store.layout import RESULTS_FILE, directory_name
from mimoagent.store.result import Result
from mimoagent.store.results_file import read_results
from mimoagent.store.saved import SavedRollout, SavedRun
from mimoagent.trajectory.storage import from_json

log = logging.getLogger(__name__)

REFERENCE = Replay("reference", "groundtruth")
UNTOUCHED = Replay("untouched", "untouched")


def parse_replay(source: str | Path, results_file: str) -> Replay:
    if source == "gt":
        return REFERENCE
    run = Path(source).resolve()
    if not run.is_dir():
        raise InputError(f"--recalc-input {source}: no such directory; give `gt` or an earlier run's output")
    return Replay("saved", _model_name(run, results_file) or "recalculate", run, same_environment=True)


def replayable(units: Sequence[Unit], replay: Replay, results_file: str) -> list[Unit]:
    """The units that have a patch to grade."""
    if replay.run is None:
        kept = [unit for unit in units if unit.new_dataset().has_reference]
        lack = "a reference solution"
    else:
        if not all(entry.is_task for entry in units[0].profile.config.rewards):
            raise InputError(
                "--recalc-input reads only patches, and `rewards` may need more. Use `mimoagent regrade`"
            )
        run, results = SavedRun(replay.run, replay.run.name), _results(replay.run, results_file)
        if any(result.unit_id != result.instance_id for result in results.values()):
            raise InputError(f"--recalc-input: {replay.run} holds groups. Use `mimoagent regrade`")
        found = ((unit, _with_patch(run, unit.task.id, results.get(unit.task.id))) for unit in units)
        kept = [msgspec.structs.replace(unit, earlier=saved) for unit, saved in found if saved]
        lack = f"a finished rollout with a patch in {replay.run}"
    if not kept:
        raise InputError(f"--recalc-input: none of the {len(units)} selected tasks has {lack}")
    if len(kept) < len(units):
        log.warning("%d of %d tasks lack %s, and are left out", len(units) - len(kept), len(units), lack)
    return kept


def _with_patch(run: SavedRun, instance_id: str, result: Result | None) -> SavedRollout | None:
    # Grading work that the endpoint or the engine cut short would turn their failure into a 0.
    if result and result.error and not result.exit_status.endswith("RewardError"):
        return None
    # The patch is enough, so a directory that holds nothing else will do.
    result = result or Result(instance_id=instance_id, exit_status="", format_version=0)
    directory = directory_name(instance_id)
    saved = SavedRollout(run, msgspec.structs.replace(result, directory=directory, steps=0, error=None))
    return None if saved.patch() is None else saved


def _results(run: Path, results_file: str) -> dict[str, Result]:
    return read_results(run / results_file if (run / results_file).exists() else run / RESULTS_FILE)


def _model_name(run: Path, results_file: str) -> str | None:
    for result in _results(run, results_file).values():
        return result.model_name_or_path
    try:  # The original's older format is {id: record}.
        return str(next(iter(from_json((run / "results.json").read_bytes()).values()))["model_name_or_path"])
    except (OSError, ValueError, AttributeError, KeyError, TypeError, StopIteration):
        return None
