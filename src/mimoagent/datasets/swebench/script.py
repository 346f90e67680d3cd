"""The shell text that activates a row's environment and runs its tests."""

import re
import secrets
import shlex

from mimoagent.datasets.swebench.projects import command_for, find_recipe
from mimoagent.datasets.swebench.row import END_MARKER, START_MARKER, SWEBenchRow
from mimoagent.environments.base import Environment
from mimoagent.errors import InfraError

_ACTIVATE = ("source /opt/miniconda3/bin/activate", "conda activate testbed")
_ACTIVATION_LINE = re.compile(r"(source|\.) \S+/(activate|conda\.sh)( [\w./-]+)?|conda activate [\w./-]+")
_SHELL_STATE = ("_", "SHLVL", "PWD", "OLDPWD", "PS1")
_TEST_PATCH_FAILED = re.compile(
    r"^error: .*: (patch does not apply|already exists in working directory)$", re.M
)


async def activate(environment: Environment, row: SWEBenchRow) -> None:
    """Gives every later command the variables that activation sets, which itself takes about a second."""
    if not (commands := " && ".join(activation(row))):
        return
    script = f"env -0; printf '\\0'; {commands} && printf '\\0\\0' && env -0"
    result = await environment.execute(f"bash -c {shlex.quote(script)}", timeout=300)
    before, _, rest = result.output.partition("\0\0")
    if not result.ok:
        said = result.output.rpartition("\0")[2][-2000:].strip() or result.reason
        raise InfraError(f"`{commands}` failed in the image: {said}", cause="setup_failed")
    for entry in set(rest.rpartition("\0\0")[2].split("\0")) - set(before.split("\0")):
        name, _, value = entry.partition("=")
        if name.isidentifier() and name not in _SHELL_STATE:
            environment.env[name] = value


def activation(row: SWEBenchRow) -> list[str]:
    """The commands that give a shell the environment in which the tests run."""
    if row.eval_script:
        # A script's test patch comes later, and its lines are no commands.
        opening = row.eval_script.partition(START_MARKER)[0].partition("diff --git ")[0]
        return list(dict.fromkeys(filter(_ACTIVATION_LINE.fullmatch, opening.splitlines())))
    prepare = find_recipe(row.repo, row.version).prepare
    return [*_ACTIVATE, *(line for line in prepare if line.startswith("export "))]


def _classic_script(row: SWEBenchRow) -> str:
    """The official script's steps, less its resets to base_commit, which would undo an install commit."""
    recipe = find_recipe(row.repo, row.version)
    test_patch = shlex.quote(row.test_patch.removesuffix("\n"))
    return "\n".join(
        [
            " && ".join(_ACTIVATE) + " || exit",
            *recipe.prepare,
            recipe.install,
            # printf is built in, so the limit on an argument's size does not apply.
            f"printf '%s\\n' {test_patch} | git -c safe.directory='*' apply -v - || exit",
            f": '{START_MARKER}'",
            command_for(row.repo, recipe, row.test_patch),
            f": '{END_MARKER}'",
        ]
    )


class EvalScript:
    """A row's script, with markers of our own around the tests: no patch can know them in advance."""

    def __init__(self, row: SWEBenchRow) -> None:
        token = secrets.token_hex(8)
        self._start = f">>>>> Tests start {token}\n"
        self._end = f"\n>>>>> Tests end {token}, exit code "
        lines = (row.eval_script or _classic_script(row)).split("\n")
        end = max(number for number, line in enumerate(lines) if END_MARKER in line)
        start = max(number for number, line in enumerate(lines[:end]) if START_MARKER in line)
        # The redirection keeps these commands out of the trace of `set -x`.
        lines.insert(end, f"{{ printf '%s%d\\n' '{self._end}' $?; }} 2>/dev/null")
        lines.insert(start + 1, f"{{ printf %s '{self._start}'; }} 2>/dev/null")
        self.text = "\n".join([*lines, ""])

    def split(self, output: str) -> tuple[str, int | None]:
        """What the tests printed, and their exit code, which is None unless they started and ended."""
        opening, _, rest = output.partition(self._start)
        log, ended, rest = rest.rpartition(self._end)
        exit_code = re.match(r"\d{1,3}", rest)
        # Official scripts go on when their test patch fails, and would then run the old tests.
        if not ended or not exit_code or _TEST_PATCH_FAILED.search(opening):
            return "", None
        return log, int(exit_code[0])
