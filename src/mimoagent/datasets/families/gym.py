"""SWE-Gym: classic SWE-bench rows of eleven other projects."""

import re
from typing import Self

from pydantic import model_validator

from mimoagent.datasets.families import parsers
from mimoagent.datasets.families.dataset import Family
from mimoagent.datasets.families.marks import GYM_REPOSITORIES, image_for
from mimoagent.datasets.families.plan import VERSION_4, Plan
from mimoagent.datasets.families.row import ListedRow, TestPatch
from mimoagent.datasets.families.script import CONDA, files_to_run, make_script, with_arguments
from mimoagent.worktree.patches import touched_paths

_OPTIONS = {
    "dask/dask": "-n0 -rA --color=no",
    "facebookresearch/hydra": "-rA --tb=long",
    "iterative/dvc": "-rA",
    "pandas-dev/pandas": "-rA --tb=long",
    "project-monai/monai": "-rA",
    "pydantic/pydantic": "-rA --tb=short -vv -o console_output_style=classic --no-header",
}
_EXPORTS = {"conan-io/conan": ['export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}$PWD"']}
# The images hold editable installs, so only compiled code needs another.
_INSTALLS = {"pandas-dev/pandas": ["python -m pip install --no-deps --no-build-isolation -e ."]}


class GymRow(ListedRow):
    repo: str
    test_patch: TestPatch

    @model_validator(mode="after")
    def _check_repo(self) -> Self:
        if self.repo.lower() not in GYM_REPOSITORIES:
            raise ValueError(f"unknown repo {self.repo!r}; SWE-Gym has {', '.join(sorted(GYM_REPOSITORIES))}")
        return self


class SWEGym(Family):
    Row = GymRow
    row: GymRow

    def make_plan(self) -> Plan:
        row, repo = self.row, self.row.repo.lower()
        targets = files_to_run(row.test_patch)
        if repo == "python/mypy":
            targets = ["-k", " or ".join(re.findall(r"\[case ([^\]\n]+)\]", row.test_patch))]
        command = with_arguments(f"pytest {_OPTIONS.get(repo, '-n0 -rA')}", targets)
        activation = [*CONDA, *_EXPORTS.get(repo, ())]
        install = _INSTALLS.get(repo, ())
        return Plan(
            image=row.own_image or image_for("xingyaoww", row.instance_id, "_s_"),
            activation=activation,
            test_paths=touched_paths(row.test_patch),
            script=make_script(command, activation=activation, before=install, test_patch=row.test_patch),
            parser=parsers.pydantic if repo == "pydantic/pydantic" else parsers.pytest,
            tests=row.listed,
            rule=VERSION_4,
        )
