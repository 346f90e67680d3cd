"""The plan of a SWE-bench task."""

import re
from typing import Any

from mimoagent.config import extras
from mimoagent.datasets.families import parsers
from mimoagent.datasets.families.dataset import Family
from mimoagent.datasets.families.marks import image_for
from mimoagent.datasets.families.plan import F2P, NOT_FAILING, P2P, PASSING, Plan, Rule
from mimoagent.datasets.families.script import CONDA, START_MARKER, make_script
from mimoagent.datasets.swebench.projects import RUNNER_FILES, command_for, find_recipe
from mimoagent.datasets.swebench.row import SWEBenchRow
from mimoagent.errors import InputError
from mimoagent.registry import nearest
from mimoagent.worktree.patches import touched_paths

_ACTIVATION_LINE = re.compile(r"(source|\.) \S+/(activate|conda\.sh)( [\w./-]+)?|conda activate [\w./-]+")
_RULES = {
    "pass_and_fail": Rule({F2P: PASSING, P2P: PASSING | {parsers.SKIPPED}}, version_5=True),
    "fail_only": Rule(dict.fromkeys((F2P, P2P), NOT_FAILING | {parsers.ERROR}), version_5=True),
}


class SWEBench(Family):
    Row = SWEBenchRow
    row: SWEBenchRow

    def make_plan(self) -> Plan:
        row = self.row
        parser, suite_ran = _parser(row)
        return Plan(
            image=row.own_image or image_for("swebench", row.instance_id),
            activation=activation(row),
            # A script holds its test patch, even if the row does not.
            test_paths=touched_paths(row.test_patch or row.eval_script),
            runner_files=RUNNER_FILES.get(row.repo, ()),
            script=row.eval_script or _classic_script(row),
            parser=parser,
            tests=row.listed,
            rule=_RULES[row.eval_type],
            suite_ran=suite_ran,
        )


def activation(row: SWEBenchRow) -> list[str]:
    if row.eval_script:
        # A script's test patch comes later, and its lines are no commands.
        opening = row.eval_script.partition(START_MARKER)[0].partition("diff --git ")[0]
        return list(dict.fromkeys(filter(_ACTIVATION_LINE.fullmatch, opening.splitlines())))
    prepare = find_recipe(row.repo, row.version).prepare
    return [*CONDA, *(line for line in prepare if line.startswith("export "))]


def _classic_script(row: SWEBenchRow) -> str:
    recipe = find_recipe(row.repo, row.version)
    tests = command_for(row.repo, recipe, row.test_patch)
    before = [*recipe.prepare, recipe.install]
    return make_script(tests, activation=CONDA, before=before, test_patch=row.test_patch)


def _parser(row: SWEBenchRow) -> tuple[parsers.Parser, re.Pattern[str] | None]:
    if not row.log_parser:
        return find_recipe(row.repo, row.version).parser, None
    if row.log_parser in parsers.BY_NAME:
        return parsers.BY_NAME[row.log_parser], None
    return _from_extra(row, row.log_parser)


def _from_extra(row: SWEBenchRow, name: str) -> tuple[parsers.Parser, re.Pattern[str]]:
    """An official parser, and the official sign that a suite ran, for parsers that report only failures."""
    with extras.required("swebench", f"{row.instance_id}: log_parser {name!r}"):
        from swebench.harness.grading import SUITE_RAN
        from swebench.harness.log_parsers import PARSER_REGISTRY
        from swebench.types import TestSpec
    if name not in PARSER_REGISTRY:
        guess = nearest(name, PARSER_REGISTRY)
        hint = f" (did you mean {guess!r}?)" if guess else ""
        raise InputError(f"{row.instance_id}: unknown log_parser {name!r}{hint}")
    fields: dict[str, Any] = row.model_dump(
        include={"instance_id", "repo", "version", "FAIL_TO_PASS", "PASS_TO_PASS"}
    )
    spec = TestSpec(**fields, image=row.image, eval_script_list=[])
    return parsers.guarded(name, lambda log: dict(PARSER_REGISTRY[name](log, spec)).items()), SUITE_RAN
