"""What the page can ask for. It is the page's own, and no promise to other programs."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mimoagent.viewer import listing, plots
from mimoagent.viewer.listing import Query
from mimoagent.viewer.progress import IN_PROGRESS, STOPPED
from mimoagent.viewer.rollouts import RolloutFiles
from mimoagent.viewer.shelf import Shelf


class Answer(NamedTuple):
    revision: object
    """Cheap to find. While it stays the same, so does the answer."""
    build: Callable[[], Any]


def rollout_files(shelf: Shelf, query: Query) -> RolloutFiles:
    return RolloutFiles(shelf.entry(query.get("run", ""), query.get("unit", "")))


def _runs(shelf: Shelf, query: Query) -> Answer:
    runs = [
        {
            "name": run.name,
            "path": str(run.saved.path),
            "done": len(run.results) - len(run.outdated),
            "unrun": run.unrun,
            "outdated": len(run.outdated),
            "live": shelf.activity[run.name].is_live,
            "running": shelf.activity[run.name].count(IN_PROGRESS),
            "stopped": shelf.activity[run.name].count(STOPPED),
        }
        for run in shelf.runs
    ]
    return Answer(runs, lambda: runs)


def _overview(shelf: Shelf, query: Query) -> Answer:
    run = shelf.run(query.get("run") or shelf.runs[0].name)

    def build() -> dict[str, Any]:
        report = shelf.report()
        return {
            "run": report.runs[shelf.runs.index(run)].as_json(),
            "runs": [each.figures for each in report.runs],
            "comparisons": report.comparisons,
            "histograms": plots.histograms(list(run.results.values())),
        }

    return Answer([each.revision for each in shelf.runs], build)


def _rollout(shelf: Shelf, query: Query) -> Answer:
    entry = shelf.entry(query.get("run", ""), query.get("unit", ""))
    files = RolloutFiles(entry)
    group = [member.brief() for member in shelf.of_task(entry.result.instance_id)]
    return Answer((group, files.stamps()), lambda: files.page() | {"group": group})


def _log(shelf: Shelf, query: Query) -> Answer:
    files = rollout_files(shelf, query)
    return Answer(files.stamps(), files.log)


def _masks(shelf: Shelf, query: Query) -> Answer:
    files = rollout_files(shelf, query)
    return Answer((files.entry.brief(), files.stamps()), files.masks)


QUESTIONS: dict[str, Callable[[Shelf, Query], Answer]] = {
    "runs": _runs,
    "overview": _overview,
    "grid": lambda shelf, query: Answer(shelf.revision, lambda: listing.grid(shelf, query)),
    "table": lambda shelf, query: Answer(shelf.revision, lambda: listing.table(shelf, query)),
    "rollout": _rollout,
    "log": _log,
    "masks": _masks,
}
