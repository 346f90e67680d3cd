"""A run directory, kept whole whenever the process dies.

A rollout's files are written first and its line last. One that replaces an earlier result is written under
`.staging/`; once complete it is marked, then moved into place, and the next start finishes a broken-off move.
"""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from mimoagent.config.secrets import Masker
from mimoagent.errors import InputError
from mimoagent.store import layout, lock, outdated
from mimoagent.store.result import Result, from_line, to_line
from mimoagent.store.results_file import append_line, drop_replaced, tidy
from mimoagent.trajectory.recorder import check_format_version
from mimoagent.trajectory.storage import FORMAT_VERSION, Folder, from_json, to_json, writing
from mimoagent.version import __version__

_READY = "ready.json"


class RunDirectory:
    def __init__(self, path: Path, results_file: str, mask: Masker) -> None:
        self.path = path
        self.folder = Folder(path, mask)
        self.results: dict[str, Result] = {}
        """What the directory held when it was opened."""
        self._results_path = path / results_file
        self._staging = path / layout.STAGING
        self._has_replaced = False
        self._outdated_path = outdated.path_beside(self._results_path)
        self.outdated: set[str] = set()
        """The units whose results are yet to be replaced. Until `mark_outdated`, the last run's."""

    @property
    def has_results(self) -> bool:
        return os.path.exists(self._results_path)  # noqa: PTH110 (it never raises)

    @contextmanager
    def opened(self) -> Iterator[None]:
        try:
            self._results_path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.path}: cannot be the output directory: {error.strerror}") from None
        with lock.holding(self.path):
            self.results = tidy(self._results_path)
            if self._finish_moves():
                self.results = tidy(self._results_path)
            self.outdated = outdated.read(self._outdated_path)
            yield

    def tidy(self) -> None:
        """Drops the lines that this run has replaced."""
        if self._has_replaced:
            drop_replaced(self._results_path)
            outdated.write(self._outdated_path, self.outdated)
        with suppress(OSError):
            self._finish_moves()

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """As it was before this run."""
        return read_manifest(self.path)

    def write_manifest(
        self,
        configs: Mapping[str, Any],
        datasets: Mapping[str, Any],
        unit_ids: Collection[str],
        skipped: Mapping[str, int] | None = None,
    ) -> None:
        """Keeps every config that ever gave a result here, and how many rollouts make the run complete."""
        earlier = self.manifest
        manifest = {
            "format_version": FORMAT_VERSION,
            "version": __version__,
            "rollouts": len(unit_ids) + sum(unit_id not in unit_ids for unit_id in self.results),
            "configs": {**earlier["configs"], **configs},
            "datasets": {**earlier.get("datasets", {}), **datasets},
            **({"skipped": skipped} if skipped else {}),
        }
        self.folder.write(layout.RUN_FILE, to_json(manifest, indent=2) + "\n")

    def write_skipped(self, skipped: Iterable[Any]) -> None:
        """The tasks that this run left out as invalid, in place of an earlier run's."""
        if lines := "".join(to_json(each) + "\n" for each in skipped):
            self.folder.write(layout.SKIPPED_FILE, lines)
        elif "skipped" in self.manifest:
            (self.path / layout.SKIPPED_FILE).unlink(missing_ok=True)

    def mark_outdated(self, unit_ids: Iterable[str]) -> None:
        """Tells readers which of the earlier results this run is going to replace."""
        self.outdated = self.results.keys() & unit_ids if self.results else set()
        outdated.write(self._outdated_path, self.outdated)

    def begin(self, unit_id: str, directory: str) -> Folder:
        """Where a rollout writes its files."""
        path = self._stage(unit_id) if unit_id in self.results else self.path / directory
        with writing(path):
            layout.remove(path / layout.ROLLOUT_LOG)
        return Folder(path, self.folder.mask)

    def commit(self, result: Result) -> None:
        line = self.folder.mask(to_line(result))
        if result.unit_id not in self.results:
            append_line(self._results_path, line)
            return
        stage, self._has_replaced = self._stage(result.unit_id), True
        with writing(stage):
            names = [path.name for path in stage.iterdir()]
        results_file = str(self._results_path.relative_to(self.path))
        Folder(stage).write(_READY, to_json({"line": line, "files": names, "results_file": results_file}))
        self._move_into_place(stage)
        if result.unit_id in self.outdated:
            self.outdated.remove(result.unit_id)
            outdated.strike(self._outdated_path, result.unit_id)

    def _stage(self, unit_id: str) -> Path:
        return self._staging / hashlib.sha256(unit_id.encode(errors="replace")).hexdigest()[:24]

    def _move_into_place(self, stage: Path) -> None:
        """May be repeated from any point."""
        ready = from_json((stage / _READY).read_bytes())
        directory = from_line(ready["line"].encode()).directory
        target = self.path / directory
        with writing(target):
            target.mkdir(parents=True, exist_ok=True)
            for name in layout.rollout_files(directory):
                if (stage / name).exists():
                    layout.remove(target / name)
                    (stage / name).rename(target / name)
                elif name not in ready["files"]:
                    layout.remove(target / name)
            append_line(self.path / ready["results_file"], ready["line"])
            layout.remove(stage)

    def _finish_moves(self) -> bool:
        ready = list(self._staging.glob(f"*/{_READY}"))
        for marker in ready:
            self._move_into_place(marker.parent)
        layout.remove(self._staging)
        return bool(ready)


def read_manifest(run: Path) -> dict[str, Any]:
    path = run / layout.RUN_FILE
    try:
        manifest: dict[str, Any] = from_json(path.read_bytes())
        if "format_version" not in manifest or not isinstance(manifest["configs"], dict):
            raise ValueError
    except FileNotFoundError:
        return {"configs": {}}
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is not a run's manifest; move it away, or choose another -o") from None
    check_format_version(manifest, path)
    return manifest
