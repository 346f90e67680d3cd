"""R2E-Gym. The tests and their command are in the image, and a row says how each test has to end."""

import difflib
import functools
import re
from collections.abc import Iterator
from typing import ClassVar, Literal, Self

import msgspec
from pydantic import PositiveFloat, field_validator, model_validator

from mimoagent.datasets.families import parsers
from mimoagent.datasets.families.dataset import Family
from mimoagent.datasets.families.parsers import ERROR, FAILED, PASSED
from mimoagent.datasets.families.plan import Plan, Rule
from mimoagent.datasets.families.row import FamilyRow
from mimoagent.datasets.families.script import make_script
from mimoagent.errors import InputError

_OUTCOMES = (PASSED, FAILED, ERROR)
_RULE = Rule({status: {status} for status in _OUTCOMES}, unlisted=_OUTCOMES)
_ACTIVATION = ['export PATH="$PWD/.venv/bin:$PATH"']
_HIDDEN = (
    *("/r2e_tests", "r2e_tests", "run_tests.sh"),
    # Some images keep the notes of the tools that built them.
    *("syn_issue.json", "expected_test_output.json", "execution_result.json", "parsed_commit.json"),
    *("modified_files.json", "modified_entities.json"),
)


class _File(msgspec.Struct):
    path: str


class _Header(msgspec.Struct):
    file: _File
    misc_line: str | None = None


class _FileDiff(msgspec.Struct):
    header: _Header
    old_file_content: str | None
    new_file_content: str | None


class _Commit(msgspec.Struct):
    file_diffs: list[_FileDiff]


class R2ERow(FamilyRow):
    hidden_fields: ClassVar[frozenset[str]] = FamilyRow.hidden_fields | {
        *("expected_output_json", "parsed_commit_content", "execution_result_content", "commit_hash"),
        *("modified_files", "modified_entity_summaries", "relevant_files", "prompt"),
    }

    docker_image: str
    expected_output_json: dict[str, Literal["PASSED", "FAILED", "ERROR"]]
    parsed_commit_content: str = ""
    verifier_timeout_sec: PositiveFloat = 300

    @field_validator("problem_statement")
    @classmethod
    def _take_issue(cls, statement: str) -> str:
        _, opened, rest = statement.partition("[ISSUE]")
        return rest.partition("[/ISSUE]")[0].strip() if opened else statement

    @model_validator(mode="after")
    def _need_a_pass(self) -> Self:
        if PASSED not in self.expected_output_json.values():
            raise ValueError("expected_output_json expects no test to pass")
        return self


class R2EGym(Family):
    Row = R2ERow
    row: R2ERow

    @property
    def _reference_patch(self) -> str:
        return self.row.patch or self._python_changes

    def make_plan(self) -> Plan:
        expected = {
            parsers.without_colours(test).partition(" - ")[0]: status
            for test, status in self.row.expected_output_json.items()
        }
        self._commit = _read_commit(self.row.parsed_commit_content)
        place_tests = "[ ! -d /r2e_tests ] || { rm -rf r2e_tests && cp -a /r2e_tests r2e_tests; } || exit"
        return Plan(
            image=self.row.docker_image,
            activation=_ACTIVATION,
            hidden=_HIDDEN,
            script=make_script("bash run_tests.sh", activation=_ACTIVATION, before=[place_tests]),
            parser=parsers.r2e,
            tests={kind: [test for test in expected if expected[test] == kind] for kind in _OUTCOMES},
            rule=_RULE,
        )

    @functools.cached_property
    def _python_changes(self) -> str:
        changes = (change for change in self._commit.file_diffs if change.header.file.path.endswith(".py"))
        return "".join(line for change in changes for line in _diff(change))


def _read_commit(text: str) -> _Commit:
    try:
        return msgspec.json.decode(text, type=_Commit) if text else _Commit([])
    except msgspec.DecodeError as error:
        raise InputError(f"parsed_commit_content: {error}") from None


def _diff(change: _FileDiff) -> Iterator[str]:
    path, old, new = change.header.file.path, change.old_file_content or "", change.new_file_content or ""
    note = change.header.misc_line or ""
    is_new, is_deleted = note.startswith("new file mode"), note.startswith("deleted file mode")
    if is_new or is_deleted:
        yield f"diff --git a/{path} b/{path}\n{note}\n"
    elif old != new:
        yield f"diff --git a/{path} b/{path}\n"
    names = "/dev/null" if is_new else f"a/{path}", "/dev/null" if is_deleted else f"b/{path}"
    old_lines, new_lines = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    for line in difflib.unified_diff(old_lines, new_lines, *names):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
