"""SWE-smith. The image holds a healthy project, and a row's `patch` puts the bug in."""

import re
from dataclasses import dataclass
from typing import Self

from pydantic import model_validator

from mimoagent.datasets.families import parsers, runners
from mimoagent.datasets.families.dataset import Family
from mimoagent.datasets.families.plan import VERSION_4, Plan
from mimoagent.datasets.families.row import ListedRow
from mimoagent.datasets.families.script import CONDA, make_script, with_arguments
from mimoagent.worktree.patches import reverse, touched_paths
from mimoagent.worktree.paths import inner_path

_PYTEST = "pytest --disable-warnings --color=no --tb=no --verbose"


@dataclass(frozen=True, slots=True)
class _Project:
    test: str = _PYTEST
    parser: parsers.Parser = parsers.pytest_verbose
    listed_files_only: bool = False


_BIG = (
    *("conan-io__conan", "dask__dask", "getmoto__moto", "iterative__dvc", "modin-project__modin"),
    *("pandas-dev__pandas", "Project-MONAI__MONAI", "scrapy__scrapy", "sqlfluff__sqlfluff"),
    *("sunpy__sunpy", "sympy__sympy", "tobymao__sqlglot"),
)
PROJECTS = {
    **dict.fromkeys(_BIG, _Project(listed_files_only=True)),
    "mido__mido": _Project(f"{_PYTEST} -rs -c /dev/null"),
    "paramiko__paramiko": _Project("pytest -rA --color=no --disable-warnings", parsers.pytest),
    "pydantic__pydantic": _Project(f"/root/.local/bin/uv run {_PYTEST}"),
    "python__mypy": _Project("pytest --color=no -rA", parsers.pytest, listed_files_only=True),
    "tkrajina__gpxpy": _Project("pytest test.py --verbose --color=no --tb=no --disable-warnings"),
    "tornadoweb__tornado": _Project("python -m tornado.test --verbose", runners.unittest),
    "un33k__python-slugify": _Project("python test.py --verbose", runners.unittest),
}
"""The Python projects that are not tested in the usual way, as of swesmith 0.0.9."""


class SmithRow(ListedRow):
    patch: str

    @model_validator(mode="after")
    def _check_runnable(self) -> Self:
        if not self.own_image:
            raise ValueError("image_name is missing")
        if self.project not in PROJECTS and not any(".py::" in test for test in self.tests):
            raise ValueError("only SWE-smith's Python projects are supported, and no listed test is pytest's")
        reverse(self.patch)
        return self

    @property
    def tests(self) -> list[str]:
        return [*self.FAIL_TO_PASS, *self.PASS_TO_PASS]

    @property
    def project(self) -> str:
        return re.split(r"\.[0-9a-f]{8}\.", self.instance_id)[0]


class SWESmith(Family):
    Row = SmithRow
    row: SmithRow

    @property
    def _reference_patch(self) -> str:
        return reverse(self.row.patch)

    def make_plan(self) -> Plan:
        row = self.row
        project = PROJECTS.get(row.project, _Project())
        files = self._files_of(row.tests)
        # A module with doctests is both a test file and part of the project, or even the code to mend.
        broken = set(touched_paths(row.patch))
        failing = self._files_of([test for test in row.FAIL_TO_PASS if not _is_doctest(test)])
        command = with_arguments(project.test, files if project.listed_files_only else [])
        return Plan(
            image=row.docker_image or _published_name(row.own_image or ""),
            activation=CONDA,
            bug=row.patch,
            hidden=[path for path in failing if path not in broken],
            test_paths=[path for path in files if path not in broken],
            doctest_modules=[path for path in files if path in broken and path.endswith(".py")],
            script=make_script(command, activation=CONDA),
            parser=project.parser,
            tests=row.listed,
            rule=VERSION_4,
        )

    def _files_of(self, tests: list[str]) -> list[str]:
        if self.row.project == "un33k__python-slugify":
            return ["test.py"]
        if self.row.project == "tornadoweb__tornado":
            modules = re.findall(r" \((tornado\.test\.\w+)\.", "\n".join(tests))
            return sorted({f"{module.replace('.', '/')}.py" for module in modules})
        # With mido's `-c /dev/null`, pytest names files from /dev.
        paths = {test.partition("::")[0].removeprefix("../dev/") for test in tests if "::" in test}
        return sorted(inner_path(path) for path in paths if path and not re.search(r"^/|\.\.|\.git/", path))


def _is_doctest(test: str) -> bool:
    """pytest names a doctest after its module, as in `src/shapes/box.py::shapes.box.area`."""
    path, _, name = test.partition(".py::")
    module = path.removesuffix("/__init__").rpartition("/")[2]
    is_dotted_name = all(map(str.isidentifier, name.split(".")))
    return is_dotted_name and module in name.split(".") and not name.startswith("test")


def _published_name(image: str) -> str:
    """Early rows give the name that the image had on the owner's machine."""
    return f"jyangballin/{image.replace('__', '_1776_').lower()}" if image.startswith("swesmith.") else image
