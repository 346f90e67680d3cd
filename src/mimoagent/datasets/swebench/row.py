"""A SWE-bench row: classic (repo and version), or with its own eval_script as in swebench 5."""

from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from mimoagent.datasets.families.row import ListedRow
from mimoagent.datasets.families.script import END_MARKER, START_MARKER
from mimoagent.datasets.swebench.projects import find_recipe


class SWEBenchRow(ListedRow):
    foreign_fields: ClassVar[tuple[str, ...]] = ()
    needs_failing_test: ClassVar[bool] = False  # A benchmark's score counts every row that it has.

    repo: str = ""
    version: str = ""
    test_patch: str = ""
    eval_script: str | None = None
    log_parser: str | None = None
    eval_type: Literal["pass_and_fail", "fail_only"] = "pass_and_fail"
    image_assets: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _check_gradable(self) -> Self:
        if any((self.image_assets or {}).get(key) for key in ("patch", "test_patch")):
            raise ValueError("image_assets (binary files that a patch needs) are not supported")
        if not (self.eval_script and self.log_parser):
            self._check_recipe()
        if (
            self.eval_script
            and END_MARKER not in self.eval_script.partition(START_MARKER)[2].partition("\n")[2]
        ):
            raise ValueError(f"eval_script needs a line with {START_MARKER!r}, then one with {END_MARKER!r}")
        return self

    def _check_recipe(self) -> None:
        find_recipe(self.repo, self.version)
        if not self.eval_script and "diff --git " not in self.test_patch:
            raise ValueError("test_patch must be a git diff: it names the test files to run")
