"""What the page can ask for. It is the page's own, and no promise to other programs."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

from mimoagent.analysis.figures import figures
from mimoagent.analysis.report import split
from mimoagent.viewer import fields, listing, plots, training
from mimoagent.viewer.filters import Query, within_bounds
from mimoagent.viewer.progress import IN_PROGRESS, STOPPED
from mimoagent.viewer.rollouts import RolloutFiles
from mimoagent.viewer.search import Searcher
from mimoagent.viewer.shelf import Shelf

_REMEMBERED_SEARCHES = 4


class Answer(NamedTuple):
    revision: object
    """Cheap to find. While it stays the same, so does the answer."""
    build: Callable[[], Any]
    groundwork: Iterable[None] = ()
    """Slow work that makes `build` quick. Other questions are answered between its steps."""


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


def _split(shelf: Shelf, query: Query) -> Answer:
    run = shelf.run(query.get("run") or shelf.runs[0].name)

    def build() -> dict[str, Any]:
        results = list(run.results.values())
        datasets = ["dataset"] if len({result.dataset for result in results}) > 1 else []
        names = [*datasets, *fields.categories(results)]
        sides = split(run, query["by"]) if query.get("by") in names else []
        return {"run": run.name, "fields": names, "sides": [figures(*side) for side in sides]}

    return Answer(run.revision, build)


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


def _table(searcher_for: Callable[[str], Searcher], shelf: Shelf, query: Query) -> Answer:
    searcher = searcher_for(query.get("q", ""))

    def read_ahead() -> Iterator[None]:
        if query.get("q"):
            yield from searcher.read_ahead(within_bounds(shelf.entries(query.get("run", "")), query))

    # What a search finds also changes with each step of a rollout in progress.
    growing = [RolloutFiles(entry).stamps() for entry in shelf.begun()] if query.get("q") else []
    return Answer((shelf.revision, growing), lambda: listing.table(shelf, query, searcher), read_ahead())


def _training(shelf: Shelf, query: Query) -> Answer:
    return Answer([run.revision for run in shelf.runs], lambda: training.training(shelf, query))


def questions() -> dict[str, Callable[[Shelf, Query], Answer]]:
    return {
        "runs": _runs,
        "overview": _overview,
        "split": _split,
        "grid": lambda shelf, query: Answer(shelf.revision, lambda: listing.grid(shelf, query)),
        "table": partial(_table, lru_cache(_REMEMBERED_SEARCHES)(Searcher)),
        "training": _training,
        "rollout": _rollout,
        "log": _log,
        "masks": _masks,
    }
