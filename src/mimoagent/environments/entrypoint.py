"""Runs an image's entrypoint beside our own first process, with the arguments that Harbor gives it."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence

from mimoagent.environments.commands import Command, CommandRunner
from mimoagent.errors import InfraError

_PATIENCE = 10
"""Seconds for it to get to its arguments. One that stays alive by itself never does."""
_TIMEOUT = 300
_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_MARK = "mimoagent-entrypoint"
_ARGUMENTS = ["sh", "-c", f"echo {_MARK} ready; exec sleep infinity"]
# A pipeline that kills its own parent detaches it, since `&` would make every service ignore SIGINT.
_DETACH = f"""{{ "$@"; echo {_MARK} ended $?; }} >&3 2>&3 3>&- | kill -9 $$"""
# An entrypoint may print its arguments, so the mark alone means nothing.
# What it prints once we have stopped listening is dropped.
_SCRIPT = """{{
    (sleep {patience}; echo {mark} stays) &
    $_m_setsid /bin/sh -c {detach} sh {argv} 3>&1
}} 2>/dev/null | {{
    while IFS= read -r line; do
        printf '%s\\n' "$line"
        case $line in *'{mark} ready' | *'{mark} stays' | *'{mark} ended '*) break ;; esac
    done
    exec 3<&0; (trap '' HUP TERM; exec cat <&3 >/dev/null 2>&1) &
}}"""


async def run(runner: CommandRunner, argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> None:
    """Raises `InfraError` if it fails, since the policy would be blamed for the missing service."""
    if not argv or (len(argv) == 1 and posixpath.basename(argv[0]) in _SHELLS):
        return  # A bare shell starts nothing, and would take its arguments for a script.
    script = _SCRIPT.format(
        patience=_PATIENCE, mark=_MARK, detach=shlex.quote(_DETACH), argv=shlex.join([*argv, *_ARGUMENTS])
    )
    result = await runner.run(Command(script, _TIMEOUT, 4000, cwd, env, internal=True))
    if not re.search(rf"{_MARK} (ready|stays|ended 0)$", result.output):
        said = result.output.replace(f"{_MARK} ended", "exit status").strip() or result.reason
        raise InfraError(
            f"the image's ENTRYPOINT {shlex.join(argv)} failed: {said}", cause="entrypoint_failed"
        )
