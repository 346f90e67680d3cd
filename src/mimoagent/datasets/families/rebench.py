"""SWE-rebench and SWE-rebench V2, whose rows say how they are tested in `install_config`."""

import functools
import re
import runpy
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from mimoagent.datasets.families import parsers, runners
from mimoagent.datasets.families.dataset import Family
from mimoagent.datasets.families.marks import image_for
from mimoagent.datasets.families.plan import ALL_PASSED, VERSION_4, Plan
from mimoagent.datasets.families.row import Commands, ListedRow, TestPatch
from mimoagent.datasets.families.script import CONDA, files_to_run, make_script, with_arguments
from mimoagent.errors import InputError
from mimoagent.worktree.patches import touched_paths

# Both forks predate swebench 5, in which parse_log_pytest_v2 stopped cutting names.
_PYTHON = parsers.BY_NAME | {"parse_log_pytest_v2": parsers.pytest_in_colour_cut}
_BUILT_IN = {
    **{
        name: _PYTHON[name]
        for name in ("parse_log_pytest", "parse_log_pytest_options", "parse_log_pytest_v2")
    },
    **{f"parse_log_{name}": runners.BY_RUNNER[name] for name in ("cargo", "jest", "vitest")},
    "parse_log_gotest": runners.go,
    "parse_log_gradle_custom": runners.gradle,
    "parse_log_js_4": runners.jest,
}
_TIMING = re.compile(
    r" ?\[[\d.]{1,12} ?m?s\]$| ?\([\d.]{1,12} ?m?s\)$| in [\d.]{1,12} m?sec\b", re.IGNORECASE
)
_STDOUT_THEN_STDERR = (
    'errors=$(mktemp)\n(\nset -e\n{}\n) 2>"$errors"\nstatus=$?; cat "$errors"; (exit $status)'
)


class InstallConfig(BaseModel):
    """The other keys say how the image was built."""

    model_config = ConfigDict(extra="allow", frozen=True)

    test_cmd: Commands = Field(min_length=1)
    install: Commands = ""
    eval_commands: Commands = ""
    log_parser: str = "parse_log_pytest"


class RebenchRow(ListedRow):
    statement_parts: ClassVar[tuple[str, ...]] = ("interface",)

    test_patch: TestPatch
    install_config: InstallConfig


class SWERebench(Family):
    Row = RebenchRow
    row: RebenchRow

    def make_plan(self) -> Plan:
        row, config = self.row, self.row.install_config
        if not (parser := (_PYTHON | runners.BY_RUNNER).get(config.log_parser)):
            raise InputError(f"unknown log_parser {config.log_parser!r}")
        command = with_arguments(config.test_cmd.strip(), files_to_run(row.test_patch))
        before = [config.eval_commands, config.install]
        return Plan(
            image=row.own_image or image_for("swerebench", row.instance_id),
            activation=CONDA,
            test_paths=touched_paths(row.test_patch),
            script=make_script(command, activation=CONDA, before=before, test_patch=row.test_patch),
            parser=parser,
            tests=row.listed,
            rule=VERSION_4,
        )


class RebenchV2Row(RebenchRow):
    repo: str


class SWERebenchV2(Family):
    Row = RebenchV2Row
    row: RebenchV2Row

    def make_plan(self) -> Plan:
        row = self.row
        if not row.own_image:
            raise InputError("image_name is missing")
        if row.install_config.eval_commands:
            raise InputError("install_config.eval_commands is not used by this family; put them in test_cmd")
        command = _STDOUT_THEN_STDERR.format(row.install_config.test_cmd)
        name = row.install_config.log_parser
        apply = "apply -v --recount --ignore-whitespace --whitespace=nowarn"
        return Plan(
            image=row.own_image,
            cwd=f"/{row.repo.rpartition('/')[2]}",
            reset="git reset -q --hard",
            test_paths=touched_paths(row.test_patch),
            script=make_script(command, test_patch=row.test_patch, apply=apply),
            parser=_without_timings(self._parser(name), like=_BUILT_IN.get(name)),
            tests={kind: list(map(_untimed, tests)) for kind, tests in row.listed.items()},
            rule=replace(ALL_PASSED, unlisted={parsers.PASSED}),
        )

    def _parser(self, name: str) -> parsers.Parser:
        checkout = self.config.family_checkouts.get("swe-rebench-v2")
        if checkout and name not in runners.BY_RUNNER:
            owners = _owners_parsers(checkout).get(name)
            # A row must not be able to call whatever else the file has imported.
            if not (name.startswith("parse_") and callable(owners)):
                raise InputError(f"log_parser {name!r} is not among the parsers in {checkout}")
            return parsers.guarded(name, lambda log: owners(log).items())
        if parser := (_BUILT_IN | runners.BY_RUNNER).get(name):
            return parser
        raise InputError(
            f"log_parser {name!r} is not built in; clone SWE-rebench/SWE-rebench-V2 and give its path as "
            "environment.family_checkouts.swe-rebench-v2"
        )


def _untimed(test: str) -> str:
    return _TIMING.sub("", test).strip()


def _without_timings(parse: parsers.Parser, like: parsers.Parser | None) -> parsers.Parser:
    """`like` is our parser of the same lines. `find_doubts` finds it by unwrapping, to choose its checks."""

    @functools.wraps(like or parse)
    def untimed(log: str) -> Iterator[parsers.Result]:
        return ((_untimed(test), status) for test, status in parse(log))

    return untimed


@functools.cache
def _owners_parsers(checkout: str) -> dict[str, Any]:
    """The user has named this code, so it may run on the host."""
    root = Path(checkout).expanduser()
    if not (file := min(root.rglob("log_parsers.py"), key=lambda path: len(path.parts), default=None)):
        raise InputError(f"environment.family_checkouts.swe-rebench-v2: {root} has no log_parsers.py")
    search_path = sys.path[:]
    sys.path += [str(root), str(file.parent.parent)]
    try:
        return runpy.run_path(str(file))
    except (ImportError, SyntaxError, OSError) as error:
        raise InputError(f"cannot load {file}: {error}") from None
    finally:
        sys.path[:] = search_path
