"""A directory in the sandbox for the tools' own files, out of the way of the graded patch."""

import asyncio
from collections import Counter
from contextlib import suppress
from shlex import quote

from mimoagent.environments.base import Environment
from mimoagent.errors import MimoagentError, ToolError

# A fixed name keeps chance out of what the model reads. On the host, rollouts must not share one.
_ISOLATED = """for d in /tmp /var/tmp /dev/shm "$HOME"; do
  case $d/ in {cwd}/*) continue;; esac
  mkdir -p "$d/.mimoagent" && [ -w "$d/.mimoagent" ] && exec printf '\\n%s' "$d/.mimoagent"
done 2>/dev/null; exit 1"""
_ON_HOST = """d=$(mktemp -d "${TMPDIR:-/tmp}/mimoagent-tools.XXXXXX") && printf '\\n%s' "$d" """


class Scratch:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._directory = ""
        self._lock = asyncio.Lock()
        self._counts: Counter[str] = Counter()

    async def directory(self) -> str:
        environment = self._environment
        async with self._lock:
            if not self._directory:
                script = _ISOLATED.format(cwd=quote(environment.cwd)) if environment.isolated else _ON_HOST
                result = await environment.execute(script, cwd="/")
                if not result.ok:
                    raise ToolError("the sandbox has no temporary directory that can be written.")
                self._directory = result.output.rpartition("\n")[2]
        return self._directory

    async def new_path(self, stem: str, suffix: str) -> str:
        directory = await self.directory()
        self._counts[stem] += 1
        return f"{directory}/{stem}-{self._counts[stem]}{suffix}"

    async def remove(self) -> None:
        """Removes the directory on a backend without isolation.

        An isolated sandbox takes it along when it ends.
        """
        if self._directory and not self._environment.isolated:
            with suppress(MimoagentError):
                await self._environment.execute(f"rm -rf {quote(self._directory)}", cwd="/")
