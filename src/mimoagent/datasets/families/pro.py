"""SWE-bench Pro. Each task has its own script and parser, and takes its tests from the fix's commit."""

import ast
import json
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import field_validator, model_validator

from mimoagent.datasets.families.dataset import Family
from mimoagent.datasets.families.plan import ALL_PASSED, F2P, P2P, Plan, SandboxParser
from mimoagent.datasets.families.row import FamilyRow
from mimoagent.datasets.families.script import make_script
from mimoagent.errors import InputError
from mimoagent.worktree.patches import touched_paths
from mimoagent.worktree.paths import inner_path

_WORKSPACE = "/tmp/mimoagent-tests"
_IN_CHECKOUT = {
    "run_script": "run_scripts/{}/run_script.sh",
    "parser_script": "run_scripts/{}/parser.py",
    "base_dockerfile": "dockerfiles/base_dockerfile/{}/Dockerfile",
    "instance_dockerfile": "dockerfiles/instance_dockerfile/{}/Dockerfile",
}
_CHECKOUT_LINE = re.compile(r"git checkout (\w+) -- (.+)")
_RUN = f"""bash {_WORKSPACE}/run_script.sh {{}} >{_WORKSPACE}/stdout 2>{_WORKSPACE}/stderr
status=$?; cat {_WORKSPACE}/stdout {_WORKSPACE}/stderr; (exit $status)"""


def _from_literal(name: str, value: Any) -> Any:
    if not isinstance(value, str) or not value.strip():
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    try:
        return ast.literal_eval(value.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise ValueError(f"{name} must be a list, in JSON or as a Python literal") from None


def _without_binary_stubs(patch: str) -> str:
    """git refuses a whole patch for one binary file whose content the patch lacks."""
    parts = re.split(r"(?m)^(?=diff --git )", patch)
    return "".join(part for part in parts if not re.search(r"(?m)^Binary files .* differ$", part))


class ProRow(FamilyRow):
    hidden_fields: ClassVar[frozenset[str]] = FamilyRow.hidden_fields | {
        *("before_repo_set_cmd", "selected_test_files_to_run", *_IN_CHECKOUT)
    }
    statement_parts: ClassVar[tuple[str, ...]] = ("requirements", "interface")

    base_commit: str
    before_repo_set_cmd: str
    dockerhub_tag: str = ""
    test_patch: str = ""
    requirements: str = ""
    interface: str = ""
    fail_to_pass: list[str]
    pass_to_pass: list[str] = []  # noqa: RUF012 (pydantic copies it)
    selected_test_files_to_run: list[str]
    run_script: str = ""
    parser_script: str = ""
    base_dockerfile: str = ""
    instance_dockerfile: str = ""

    @model_validator(mode="before")
    @classmethod
    def _read_lists(cls, data: Any) -> Any:
        """This runs before `Row` would refuse them as bad JSON."""
        lists = ("fail_to_pass", "pass_to_pass", "selected_test_files_to_run")
        return data | {name: _from_literal(name, data[name]) for name in lists if name in data}

    @field_validator("problem_statement", "requirements", "interface")
    @classmethod
    def _unquote(cls, text: str) -> str:
        with suppress(ValueError):
            return str(json.loads(text, strict=False)) if text.startswith('"') else text
        return text

    @model_validator(mode="after")
    def _check_runnable(self) -> Self:
        if not self.fail_to_pass and not self.pass_to_pass:
            raise ValueError("fail_to_pass and pass_to_pass are both empty, so anything would pass")
        if not self.own_image and not self.dockerhub_tag:
            raise ValueError("dockerhub_tag is missing")
        self.tests_in_history()
        return self

    def tests_in_history(self) -> tuple[str, list[str]]:
        """The commit that has the tests, and their paths."""
        if not (line := _CHECKOUT_LINE.fullmatch(self.before_repo_set_cmd.strip().rpartition("\n")[2])):
            raise ValueError("before_repo_set_cmd must end in `git checkout COMMIT -- FILES`")
        return line[1], list(map(inner_path, shlex.split(line[2])))


class SWEBenchPro(Family):
    Row = ProRow
    row: ProRow

    @property
    def _reference_patch(self) -> str:
        return _without_binary_stubs(self.row.patch or "")

    def make_plan(self) -> Plan:
        row = self.row
        commit, paths = row.tests_in_history()
        run_script, parser = self._text("run_script"), self._text("parser_script")
        if not run_script or not parser:
            raise InputError(
                "the task's run_script.sh and parser.py are missing; clone scaleapi/SWE-bench_Pro-os and "
                "give its path as environment.family_checkouts.swe-bench-pro"
            )
        dockerfiles = f"{self._text('base_dockerfile')}\n{self._text('instance_dockerfile')}"
        settings = re.findall(r"(?m)^ *ENV +(\w+=.*)", dockerfiles.replace("\\\n", " "))
        write = (
            f"mkdir {_WORKSPACE} && printf %s {shlex.quote(run_script)} >{_WORKSPACE}/run_script.sh || exit"
        )
        command = _RUN.format(shlex.quote(",".join(row.selected_test_files_to_run)))
        # An image whose later history was removed lacks the commit, and the test patch has the same files.
        test_patch = _without_binary_stubs(row.test_patch).removesuffix("\n")
        apply = f"printf '%s\\n' {shlex.quote(test_patch)} | git apply --index -"
        reset = (
            f"git reset -q --hard $(git rev-parse -q --verify {shlex.quote(row.base_commit + '^{commit}')})"
        )
        return Plan(
            image=row.own_image or f"jefzda/sweap-images:{row.dockerhub_tag}",
            cwd="/app",
            reset=reset,
            fetch=f"{reset}\ngit checkout {commit} -- {shlex.join(paths)} || {apply}",
            fetched=[*paths, *touched_paths(row.test_patch)],
            script=make_script(command, before=[write, *(f"export {setting}" for setting in settings)]),
            parser=SandboxParser(
                {"parser.py": parser},
                f'"$T/parser.py" {_WORKSPACE}/stdout {_WORKSPACE}/stderr "$T/out/tests.json"',
            ),
            tests={F2P: row.fail_to_pass, P2P: row.pass_to_pass},
            rule=ALL_PASSED,
        )

    def _text(self, name: str) -> str:
        """From the row, else from the owner's checkout. Empty if neither has it."""
        checkout = self.config.family_checkouts.get("swe-bench-pro")
        if self.row[name] or not checkout:
            return str(self.row[name])
        try:
            path = Path(checkout).expanduser() / inner_path(_IN_CHECKOUT[name].format(self.row.instance_id))
            return path.read_text(encoding="utf-8")
        except FileNotFoundError:
            return ""
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read the task's {name} in {checkout}: {error}") from None
