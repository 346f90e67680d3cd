"""The shell text that activates a task's environment and runs its tests."""

import re
import secrets
import shlex
from collections.abc import Sequence

from mimoagent.environments.base import Environment
from mimoagent.errors import InfraError

START_MARKER = ">>>>> Start Test Output"
END_MARKER = ">>>>> End Test Output"
CONDA = ("source /opt/miniconda3/bin/activate", "conda activate testbed")

_CONDA_PREFIX = "/opt/miniconda3/envs/testbed"
# An image may set the other two by hand, but the level shows that conda has run its activation scripts.
_CONDA_IS_ACTIVE = (
    f'[ "${{CONDA_SHLVL:-0}}" != 0 ] && [ "$CONDA_PREFIX" = {_CONDA_PREFIX} ] '
    f'&& [ "${{PATH%%:*}}" = {_CONDA_PREFIX}/bin ]'
)
_DATA_SUFFIXES = (".json", ".png", "csv", ".txt", ".md", ".jpg", ".jpeg", ".pkl", ".yml", ".yaml", ".toml")
_SHELL_STATE = ("_", "SHLVL", "PWD", "OLDPWD", "PS1")
_TEST_PATCH_FAILED = re.compile(
    r"^error: .*: (patch does not apply|already exists in working directory)$", re.M
)


async def activate(environment: Environment, activation: Sequence[str]) -> None:
    """Gives every later command the variables that activation sets, which itself takes about a second."""
    if not (commands := " && ".join(activation)):
        return
    needed = list(activation)
    if tuple(needed[:2]) == CONDA and all(line.startswith("export ") for line in needed[2:]):
        # Most images' start-up files have done this already.
        needed[:2] = [f"if ! {{ {_CONDA_IS_ACTIVE}; }}; then {' && '.join(CONDA)}; fi"]
    script = f"env -0; printf '\\0'; {' && '.join(needed)} && printf '\\0\\0' && env -0"
    result = await environment.execute(f"bash -c {shlex.quote(script)}", timeout=300)
    before, _, rest = result.output.partition("\0\0")
    if not result.ok:
        said = result.output.rpartition("\0")[2][-2000:].strip() or result.reason
        raise InfraError(f"`{commands}` failed in the image: {said}", cause="setup_failed")
    for entry in set(rest.rpartition("\0\0")[2].split("\0")) - set(before.split("\0")):
        name, _, value = entry.partition("=")
        if name.isidentifier() and name not in _SHELL_STATE:
            environment.env[name] = value


def make_script(
    tests: str,
    *,
    activation: Sequence[str] = (),
    before: Sequence[str] = (),
    test_patch: str = "",
    apply: str = "apply -v",
    after: Sequence[str] = (),
) -> str:
    """The official scripts' steps, less their resets to base_commit, which would undo an install commit.

    `before` and `after` are lines around the test patch. Their failure is ignored, and they are not logged.
    """
    lines = [f"{' && '.join(activation)} || exit"] if activation else []
    lines += before
    if test_patch:
        # printf is built in, so the limit on an argument's size does not apply.
        text = shlex.quote(test_patch.removesuffix("\n"))
        lines.append(f"printf '%s\\n' {text} | git -c safe.directory='*' {apply} - || exit")
    return "\n".join([*lines, *after, f": '{START_MARKER}'", tests, f": '{END_MARKER}'"])


def files_to_run(test_patch: str) -> list[str]:
    """Every file that the test patch touches, data files aside."""
    paths = re.findall(r"^diff --git a/.* b/(.*)", test_patch, re.MULTILINE)
    return [path for path in paths if not path.endswith(_DATA_SUFFIXES)]


def with_arguments(command: str, arguments: Sequence[str]) -> str:
    return " ".join([command, *map(shlex.quote, arguments)])


class EvalScript:
    """A task's script, with markers of our own around the tests: no patch can know them in advance."""

    def __init__(self, script: str) -> None:
        token = secrets.token_hex(8)
        self._start = f">>>>> Tests start {token}\n"
        self._end = f"\n>>>>> Tests end {token}, exit code "
        lines = script.split("\n")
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
