"""What a user of the image would have in a terminal. It is read once, so no later edit can steer grading."""

import itertools
import logging
import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources
from shlex import quote

from mimoagent.environments.commands import LONGEST_ARGUMENT, VARIABLE_NAME, Command, CommandRunner

log = logging.getLogger(__name__)

_SCRIPT = resources.files(__package__).joinpath("startup.sh").read_text()
_TIMEOUT = 20
_MAX_REPORT = 16 << 20
_SYSTEM_PATH = {"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}
_ONLY_FOR_A_TERMINAL = re.compile(
    r"_|_m_\w*|SHLVL|(OLD)?PWD|PS\d|PROMPT_COMMAND|HIST(FILE|SIZE|FILESIZE|CONTROL)|TMOUT|TERM|COLUMNS|LINES"
    r"|LS_COLORS|GREP_OPTIONS|(SHELL|BASH)OPTS|BASH_ENV"
    r"|E?UID|PPID"  # Where /bin/sh is bash, setting one of these would end every command.
)
# Nobody is there to answer an editor, a pager or an installer.
_UNATTENDED = {"EDITOR": "true", "PAGER": "cat", "TERM": "dumb", "DEBIAN_FRONTEND": "noninteractive"}


@dataclass(slots=True)
class Profile:
    variables: dict[str, str] = field(default_factory=dict)
    """What the start-up files changed."""
    for_the_agent: dict[str, str] = field(default_factory=dict)
    """What the image leaves unset. Tests do not get these, as their verdicts were established without."""
    functions: dict[str, str] = field(default_factory=dict)
    always_has_functions: bool = False
    """The image had a BASH_ENV, so any script may count on them."""

    def functions_for(self, command: str) -> list[str]:
        """Their definitions. A command that names none is spared the cost."""
        if not self.functions:
            return []
        wanted = self.always_has_functions or not self.functions.keys().isdisjoint(
            re.split(r"[^\w-]", command)
        )
        return list(self.functions.values()) if wanted else []


async def read_profile(runner: CommandRunner, user: str | None, cwd: str, env: Mapping[str, str]) -> Profile:
    # The variables are those of executor.sh. `-i` alone would have bash read .bashrc before our text.
    text = (
        'case $_m_shell in */bash) set -- --norc -i ;; *) set -- ;; esac; exec $_m_setsid "$_m_shell" "$@" '
        f'-c {quote(_SCRIPT)} "$_m_shell" "$_m_uid" {quote(socket.gethostname())} {os.getpid()} '
        "7>&1 >/dev/null 2>&1"
    )
    result = await runner.run(Command(text, _TIMEOUT, _MAX_REPORT, cwd, env, user, internal=True))
    if result.reason != "ok":
        log.warning("The image's start-up files did not end in %g s. What they had set is used.", _TIMEOUT)
    return _parse(result.data.decode(errors="surrogateescape").split("\0")[:-1])


def _parse(fields: list[str]) -> Profile:
    profile, defaults = Profile(), dict(_UNATTENDED)
    reports: list[dict[str, str]] = []
    report: dict[str, str] = {}
    for entry in fields:
        match entry.split(" ", 2) if entry.startswith(":") else None:
            case [":variables"]:
                report = {}
            case [":end"]:
                reports.append(report)
            case [":utf-8"]:
                defaults["LANG"] = "C.UTF-8"
            case [":user", name]:
                defaults |= {"USER": name, "LOGNAME": name}
            case [":shell", path]:
                defaults["SHELL"] = path
            case [":function", name, definition] if len(definition) < LONGEST_ARGUMENT:
                profile.functions[name] = f"{definition}export -f -- {quote(name)}"
            case None:
                name, _, value = entry.partition("=")
                report[name] = value
    if not reports:
        return profile
    before, after = reports[0], reports[-1]
    after["PATH"] = _merge_paths(before, after)
    profile.variables = {
        name: value
        for name, value in after.items()
        if value != before.get(name, "")
        and VARIABLE_NAME.fullmatch(name)
        and not _ONLY_FOR_A_TERMINAL.fullmatch(name)
    }
    if before.get("BASH_ENV"):
        profile.variables["BASH_ENV"], profile.always_has_functions = "", True
    profile.for_the_agent = {
        name: value for name, value in defaults.items() if name not in before | profile.variables
    }
    return profile


def _merge_paths(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    """Loses none of the image's own entries, although /etc/profile often starts afresh.

    Those that the image puts before the system's stay first, unless the files activate an environment.
    """
    own, theirs = before.get("PATH", "").split(":"), after.get("PATH", "").split(":")
    fronts = [
        list(itertools.takewhile(lambda entry: entry not in _SYSTEM_PATH, each)) for each in (own, theirs)
    ]
    changed = {name for name in after if after[name] != before.get(name)}
    if "VIRTUAL_ENV" in changed or ("CONDA_DEFAULT_ENV" in changed and after["CONDA_DEFAULT_ENV"] != "base"):
        fronts.reverse()
    return ":".join(dict.fromkeys(filter(None, itertools.chain(*fronts, own, theirs))))
