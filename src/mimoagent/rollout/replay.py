"""`--recalc-input`: grades patches that exist already, the reference's or an earlier run's."""

import logging
from collections.abc import Sequence
from pathlib import Path

from mimoagent.errors import InputError
from mimoagent.rollout.resources import dataset_for
from mimoagent.rollout.unit import Replay, Unit
from mimoagent.store.layout import EXTRA_FILE, RESULTS_FILE, directory_name
from mimoagent.store.results_file import read_results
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
    return Replay("saved", _model_name(run, results_file) or "recalculate", run)


def replayable(units: Sequence[Unit], replay: Replay, results_file: str) -> list[Unit]:
    """The units that have a patch to grade."""
    if replay.run is None:
        kept = [unit for unit in units if dataset_for(unit).has_reference]
        lack = "a reference solution"
    else:
        # Grading work that the endpoint or the engine cut short would turn their failure into a 0.
        earlier = read_results(_results_path(replay.run, results_file)).values()
        cut_short = {r.instance_id for r in earlier if r.error and not r.exit_status.endswith("RewardError")}
        run = replay.run
        kept = [u for u in units if u.task.id not in cut_short and saved_patch(run, u.task.id) is not None]
        lack = f"a finished rollout with a patch in {replay.run}"
    if not kept:
        raise InputError(f"--recalc-input: none of the {len(units)} selected tasks has {lack}")
    if len(kept) < len(units):
        log.warning("%d of %d tasks lack %s, and are left out", len(units) - len(kept), len(units), lack)
    return kept


def saved_patch(run: Path, instance_id: str) -> str | None:
    path = run / directory_name(instance_id) / EXTRA_FILE
    try:
        patch = from_json(path.read_bytes()).get("model_patch")
    except FileNotFoundError:
        return None
    except (OSError, ValueError, AttributeError) as error:
        raise InputError(f"{path}: cannot be read: {error}") from None
    return patch if isinstance(patch, str) else None


def _results_path(run: Path, results_file: str) -> Path:
    return run / results_file if (run / results_file).exists() else run / RESULTS_FILE


def _model_name(run: Path, results_file: str) -> str | None:
    for result in read_results(_results_path(run, results_file)).values():
        return result.model_name_or_path
    try:  # the original's older format: {id: record}
        return str(next(iter(from_json((run / "results.json").read_bytes()).values()))["model_name_or_path"])
    except (OSError, ValueError, AttributeError, KeyError, TypeError, StopIteration):
        return None
