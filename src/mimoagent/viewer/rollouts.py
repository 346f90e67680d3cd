"""All that the page shows of one rollout. A damaged file costs only its own part."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mimoagent.analysis import usage
from mimoagent.errors import InputError
from mimoagent.store import layout
from mimoagent.store.saved import SavedRollout, Trajectory, damage_in
from mimoagent.trajectory import views
from mimoagent.trajectory.recorder import RECORD_FILE, read_record
from mimoagent.viewer import files
from mimoagent.viewer.conversation import threads
from mimoagent.viewer.grades import printed
from mimoagent.viewer.masks import left_out, loss_masks
from mimoagent.viewer.progress import record_header
from mimoagent.viewer.screens import screen
from mimoagent.viewer.shelf import Entry, NotFoundError
from mimoagent.viewer.timeline import timeline

_LOG_BYTES = 2_000_000


class RolloutFiles:
    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self._saved = SavedRollout(entry.run.saved, entry.result)
        self._names = [self._saved.trajectory_file, RECORD_FILE, layout.EXTRA_FILE, layout.ROLLOUT_LOG]

    def path(self, name: str) -> Path:
        if name not in self._names:
            raise NotFoundError(f"A rollout has no file {name!r}.")
        return files.confined(self._saved.run.path, self._saved.path / name)

    def stamps(self) -> dict[str, tuple[int, int]]:
        """Of the files that exist and may be shown."""
        found = {}
        for name in self._names:
            with _noting([]):
                found[name] = files.stamp(self.path(name))
        return {name: stamp for name, stamp in found.items() if stamp[0]}

    def page(self) -> dict[str, Any]:
        result, problems = self.entry.result, list[str]()
        page: dict[str, Any] = self.entry.brief() | {
            "result": result,
            "steps": result.steps,
            "tokens": result.tokens.get("total_tokens"),
            "cost": usage.cost([result], self.entry.run.manifest),
            "files": list(self.stamps()),
            "problems": problems,
            "threads": [],
            "timeline": [],
            "info": {},
            "settings": {},
            "extra": {},
            "printed": [],
            "error": result.error and screen(result.error),
            "captured": False,
        }
        with _noting(problems):
            page |= self._conversation(self._trajectory(problems))
        if self.entry.has_result:
            with _noting(problems):
                self.path(layout.EXTRA_FILE)
                page["extra"] = self._saved.extra()
            with _noting(problems), damage_in(self._saved.path):
                page["printed"] = printed(page["info"], page["extra"])
        return page

    def masks(self) -> dict[str, Any]:
        self.path(self._saved.trajectory_file)
        return loss_masks(self._saved) if self.entry.has_result else left_out("no result")

    def log(self) -> dict[str, Any]:
        path = self.path(layout.ROLLOUT_LOG)
        text, skipped = files.tail(path, _LOG_BYTES) if path.exists() else ("", 0)
        return {**screen(text), "skipped": skipped}

    def _conversation(self, trajectory: Trajectory) -> dict[str, Any]:
        segments, result = trajectory.segments, self.entry.result
        with damage_in(self._saved.path):
            started = record_header(self.path(RECORD_FILE)).get("time")
            shown = {
                "threads": threads(segments),
                "timeline": timeline(segments, result.seconds, started),
                "started": started,
                "written": files.stamp(self.path(RECORD_FILE))[0] / 1e9,
                "info": trajectory.info,
                "settings": trajectory.config,
                "captured": any("tokens" in note for note in views.model_calls(segments)),
            }
            if not self.entry.has_result:
                counts = views.model_stats(segments)
                shown |= {"steps": counts["api_calls"], "tokens": counts["total_tokens"]}
        return shown

    def _trajectory(self, problems: list[str]) -> Trajectory:
        """The record stands in while there is no finished trajectory, or no readable one."""
        if self.entry.has_result:
            with _noting(problems):
                self.path(self._saved.trajectory_file)
                if trajectory := self._saved.trajectory():
                    return trajectory
        record = self.path(RECORD_FILE)
        header, segments = read_record(record) if record.exists() else ({}, {})
        return Trajectory({}, header.get("config") or {}, segments)


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        if str(error) not in problems:
            problems.append(str(error))
