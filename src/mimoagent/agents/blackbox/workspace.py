"""A CLI's place in a sandbox: its payload, its own directory and log, and the variables that it starts with.

The CLI's commands must see the task's environment and not the CLI's. Many CLIs run them in a login shell,
which resets PATH, and all pass their own variables on. bash reads $BASH_ENV after its profiles, so a script
there undoes both.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from shlex import join, quote

from mimoagent.agents.blackbox.launch import TASK, Launch, Turn, render
from mimoagent.agents.blackbox.payloads.clients import CONDA_GLIBC, architecture
from mimoagent.agents.blackbox.payloads.packages import RUNTIMES, Package
from mimoagent.environments.base import Environment
from mimoagent.environments.commands import encode
from mimoagent.environments.spec import CommandResult
from mimoagent.errors import InfraError

_TIMEOUT = 120
_MAX_LOG = 32 << 20
# Inherited from the image or, on `local`, from the user, these could lead a CLI past the gateway.
_CLI_SETTING = re.compile(
    r"(ANTHROPIC|OPENAI|CLAUDE|CODEX|DSH|GROK|HERMES|KILO|KIMI|MIMOCODE|MSWEA|OPENCLAW|OPENCODE|PI)_\w*"
)
_RUNTIME_SETTINGS = ("NODE_OPTIONS", "BUN_OPTIONS")

# /var/tmp comes first because codex will not put its helper programs under /tmp.
_PROBE = """
printf '%s\\0' "$(uname -m)" "$(command -v bash)"
if complaint=$({runtime} --version 2>&1); then printf '\\0'; else
    libc=$(getconf GNU_LIBC_VERSION 2>/dev/null) || {{ set -- /lib/ld-musl-*; [ -e "$1" ] && libc=musl; }}
    printf '%s\\0' "${{libc:-no glibc}} ($complaint)"; exit
fi
for parent in /var/tmp /tmp /dev/shm ''; do
    case $parent/ in "$PWD"/*) continue ;; esac
    [ "$parent" ] && state=$(exec 2>/dev/null; {make_state}) && break
done
printf '%s\\0' "$state"
cat /proc/self/environ
"""
_FILL_IN_TASK = {
    "node": "process.argv = process.argv.map(argument => argument.replace({marker!r}, "
    "() => require('fs').readFileSync({path!r}, 'utf8')))",
    "python": "import sys; sys.argv = [argument.replace({marker!r}, "
    "open({path!r}, newline='').read()) for argument in sys.argv]",
}


@dataclass(frozen=True)
class Workspace:
    environment: Environment
    package: Package
    root: str
    state: str
    bash: str
    task_env: Mapping[str, str]
    extra_env: Mapping[str, str]

    @classmethod
    async def create(
        cls, environment: Environment, package: Package, root: str, extra_env: Mapping[str, str]
    ) -> "Workspace":
        """Raises `InfraError` if the payload cannot run in this image."""
        state = f'"$parent"/.mimo-{package.name}'
        # The model sees this path, so it has no random part where nobody else can have taken it.
        fixed = f"mkdir -m 700 {state} && echo {state} || " if environment.isolated else ""
        runtime = quote(f"{root}/{RUNTIMES[package.runtime]}")
        script = _PROBE.format(runtime=runtime, make_state=f"{fixed}mktemp -d {state}.XXXXXX")
        result = await environment.execute(f"printf '\\0'; {script}", env=extra_env, timeout=_TIMEOUT)
        fields = result.data.decode(errors="surrogateescape").split("\0")[1:]
        machine, bash, wrong_libc, state, *variables = [*fields, "", "", "", ""]
        if machine and architecture(machine) != package.arch:
            raise _unfit(package, f"it is built for {package.arch}, and the image is {machine}")
        if wrong_libc:
            raise _unfit(package, f"it needs glibc {CONDA_GLIBC} or later, and the image has {wrong_libc}")
        if not state:
            raise _unfit(package, "none of /var/tmp, /tmp and /dev/shm is writable and outside the task")
        task_env = dict(variable.split("=", 1) for variable in variables if "=" in variable)
        return cls(environment, package, root, state, bash, task_env, extra_env)

    @property
    def runtime(self) -> str:
        return f"{self.root}/{RUNTIMES[self.package.runtime]}"

    @property
    def path(self) -> str:
        return self.task_env.get("PATH") or "/usr/local/bin:/usr/bin:/bin"

    async def prepare(self, turn: Turn, launch: Launch) -> str:
        """Writes the CLI's files, and returns the command that starts it. Raises `OSError`."""
        variables = self._variables(launch)
        files = {**launch.files, "task.md": turn.task, "restore.sh": self._restoring(variables)}
        program, *arguments = self.package.command(self.root)
        if any(TASK in argument for argument in launch.arguments):
            code = _FILL_IN_TASK[self.package.runtime].format(marker=TASK, path=turn.task_file)
            if self.package.runtime == "python":
                arguments[-1] = f"{code}; {arguments[-1]}"
            else:
                files["task.cjs"] = code
                arguments[:0] = ["--require", f"{self.state}/task.cjs"]
        for name, content in files.items():
            await self.environment.write_file(f"{self.state}/{name}", encode(render(name, content)))
        stdin = turn.task_file if launch.task_on_stdin else "/dev/null"
        command = join([program, *arguments, *launch.arguments])
        return f"{_assigning(variables)}exec {command} <{quote(stdin)} >>{self._log} 2>&1"

    async def link(self, sources: Sequence[str], folder: str) -> None:
        """Links each into a folder of the CLI's own directory. Raises `OSError`."""
        target = quote(f"{self.state}/{folder}/")
        if not (result := await self._run(f"mkdir -p {target} && ln -s {join(sources)} {target}")).ok:
            raise OSError(f"cannot fill {folder}: {result.output.strip() or result.reason}")

    async def log_size(self) -> bytes:
        return (await self._run(f"wc -c <{self._log}")).data

    async def log_tail(self) -> str:
        return (await self._run(f"tail -c 2000 {self._log}")).output.strip()

    async def remove(self) -> str:
        """Removes the CLI's files from the sandbox, and returns its log."""
        script = f"[ -f {self._log} ] && cat {self._log}; rm -rf {quote(self.state)} 2>/dev/null"
        return (await self._run(script)).output

    @property
    def _log(self) -> str:
        return quote(f"{self.state}/output.log")

    async def _run(self, script: str) -> CommandResult:
        return await self.environment.execute(script, cwd="/", timeout=_TIMEOUT, max_output=_MAX_LOG)

    def _variables(self, launch: Launch) -> dict[str, str | None]:
        """How the CLI's environment differs from the task's. None is unset."""
        inherited = self.task_env.keys() - self.environment.env.keys()
        variables: dict[str, str | None] = dict.fromkeys(filter(_CLI_SETTING.fullmatch, sorted(inherited)))
        variables |= dict.fromkeys(name for name in _RUNTIME_SETTINGS if name in self.task_env)
        if any(name.lower().endswith("_proxy") for name in self.task_env):
            direct = self.task_env.get("no_proxy") or self.task_env.get("NO_PROXY")
            variables |= dict.fromkeys(
                ("no_proxy", "NO_PROXY"), ",".join(filter(None, [direct, "127.0.0.1"]))
            )
        if self.bash:
            variables["SHELL"] = self.bash
        variables |= {name: str(value) for name, value in launch.env.items() if value is not None}
        variables = {name: value for name, value in variables.items() if name not in self.extra_env}
        if self.package.ripgrep:
            variables["PATH"] = f"{self.path}:{self.root}/tools"
        return variables | {"BASH_ENV": f"{self.state}/restore.sh"}

    def _restoring(self, variables: Mapping[str, str | None]) -> str:
        script = _assigning({name: self.task_env.get(name) for name in variables if name != "PATH"})
        # What the CLI added, such as codex's apply_patch, stays, behind the task's own programs.
        path = quote(self.path)
        script += f'case $PATH: in {path}:*) ;; *) export PATH={path}:"$PATH" ;; esac\n'
        return script + ('. "$BASH_ENV"\n' if self.task_env.get("BASH_ENV") else "")


def _assigning(variables: Mapping[str, str | None]) -> str:
    return "".join(
        f"unset {name}\n" if value is None else f"export {name}={quote(value)}\n"
        for name, value in variables.items()
    )


def _unfit(package: Package, why: str) -> InfraError:
    return InfraError(f"the {package.name} payload cannot run in this sandbox: {why}", cause="image_unfit")
