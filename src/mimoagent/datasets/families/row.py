"""What the rows of all families have in common."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, PositiveFloat, model_validator

from mimoagent.datasets.families.plan import F2P, P2P
from mimoagent.datasets.hidden import GIVEAWAYS
from mimoagent.datasets.limits import parse_field
from mimoagent.datasets.task import Row

_OF_OTHER_TYPES = (
    *("test_command", "test_files", "files", "git_url", "unprotected_files"),
    *("eval_script", "test_sh", "task_dir"),
)
_OF_OTHER_FAMILIES = ("install_config", "test_cmds", "rebuild_cmds", "print_cmds", "test_patch", "log_parser")


def _need_git_diff(patch: str) -> str:
    if "diff --git " not in patch:
        raise ValueError("must be a git diff")
    return patch


def _as_lines(value: Any) -> Any:
    """One command, a list of them, or that list as a JSON string, as the lines of a script."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            value = parse_field(value)
        except ValueError:
            # A command may start with a bracket too, as `[ -f a ] || make` does, but no quote follows it.
            if value.lstrip().startswith(("['", '["')):
                raise
    return "\n".join(value) if isinstance(value, list) and all(isinstance(v, str) for v in value) else value


TestPatch = Annotated[str, AfterValidator(_need_git_diff)]
Commands = Annotated[str, BeforeValidator(_as_lines)]


class FamilyRow(Row):
    hidden_fields: ClassVar[frozenset[str]] = GIVEAWAYS
    foreign_fields: ClassVar[tuple[str, ...]] = (*_OF_OTHER_TYPES, *_OF_OTHER_FAMILIES)
    """Refused unless the row's class declares them, since whoever adds one expects it to be used."""
    statement_parts: ClassVar[tuple[str, ...]] = ()
    """Fields that follow the statement, each under a heading."""

    image: str | None = None
    image_name: str | None = None
    verifier_timeout_sec: PositiveFloat = 1800

    @model_validator(mode="after")
    def _refuse_foreign_fields(self) -> Self:
        for name in filter((self.model_extra or {}).get, self.foreign_fields):
            raise ValueError(
                f"{name} is not used by this family; remove it, or set dataset_type if the row is of another"
            )
        return self

    @property
    def own_image(self) -> str | None:
        return self.docker_image or self.image or self.image_name

    def user_turns(self) -> list[str | dict[str, Any]]:
        if self.user_message or self.queries:
            return super().user_turns()
        parts = (f"## {name.title()}\n\n{self[name]}" for name in self.statement_parts if self.get(name))
        return ["\n\n".join([self.problem_statement, *parts])]


class ListedRow(FamilyRow):
    """A row that lists its tests as SWE-bench does."""

    needs_failing_test: ClassVar[bool] = True

    FAIL_TO_PASS: list[str]
    PASS_TO_PASS: list[str] = []  # noqa: RUF012 (pydantic copies it)

    @model_validator(mode="after")
    def _need_tests(self) -> Self:
        if not self.FAIL_TO_PASS and not self.PASS_TO_PASS:
            raise ValueError("FAIL_TO_PASS and PASS_TO_PASS are both empty, so anything would pass")
        if not self.FAIL_TO_PASS and self.needs_failing_test:
            raise ValueError("FAIL_TO_PASS is empty, so doing nothing would pass")
        return self

    @property
    def listed(self) -> dict[str, list[str]]:
        return {F2P: self.FAIL_TO_PASS, P2P: self.PASS_TO_PASS}
