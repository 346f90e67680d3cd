"""The steps of a plan that change a sandbox. Each raises `InconclusiveError` if it fails."""

import secrets
from shlex import quote

import msgspec

from mimoagent.datasets.families.parsers import Result
from mimoagent.datasets.families.plan import Plan, SandboxParser
from mimoagent.environments.base import Environment
from mimoagent.errors import InconclusiveError
from mimoagent.worktree.files import clearing
from mimoagent.worktree.overwrites import forgetting_overwrites
from mimoagent.worktree.patches import touched_paths
from mimoagent.worktree.repository import Repository, apply_patch, run_in_repository
from mimoagent.worktree.script import encode, run_script

_CAUSE = "setup_failed"
# Bytecode and pytest's cache remember the code and the tests that were run when the image was built.
_DROP_CACHES = r"""
find . -name .venv -prune -o \( -name __pycache__ -o -name .pytest_cache \) -prune -exec rm -rf {} +
"""
# git refuses an empty patch. This one makes a file and deletes it again.
_NO_CHANGE = "".join(
    f"diff --git a/.nothing b/.nothing\n{kind} file mode 100644\n{change}\n"
    for kind, change in (
        ("new", "--- /dev/null\n+++ b/.nothing\n@@ -0,0 +1 @@\n+x"),
        ("deleted", "--- a/.nothing\n+++ /dev/null\n@@ -1 +0,0 @@\n-x"),
    )
)
_DEFINE_COPY = """
copy() { [ -e "$1" ] || [ -L "$1" ] || return 0; mkdir -p -- "$(dirname -- "$2")"; cp -a -- "$@"; }
"""
_PYTHON = """
cd "$CWD"; PATH=$TASK_PATH
PYTHON=$(command -v python3 || command -v python) || { echo "the parser needs Python in the image"; exit 1; }
LC_ALL=C.UTF-8 "$PYTHON" """


async def make_task(environment: Environment, plan: Plan) -> None:
    """Turns the image into what the agent starts from."""
    if plan.reset:
        await run_in_repository(environment, plan.reset, cause=_CAUSE)
    # With a bug, the answer is HEAD itself, so no setting may keep that history.
    async with forgetting_overwrites(environment, "strip" if plan.bug else "none"):
        await apply_patch(environment, plan.bug, cause=_CAUSE)
        if plan.hidden or plan.bug:
            script = f'cd "$CWD"\nrm -rf -- {" ".join(map(quote, plan.hidden))}{_DROP_CACHES}'
            await run_script(environment, script, as_root=True, cause=_CAUSE)


class KeptTests:
    """What a verifier takes from its image before set-up removes it, and puts back after the patch."""

    def __init__(self, plan: Plan) -> None:
        self._fetch = plan.fetch
        self._store = f"/var/tmp/.{secrets.token_hex(8)}"
        self._places = {path: f"{self._store}/{n}" for n, path in enumerate({*plan.hidden, *plan.fetched})}

    async def set_aside(self, environment: Environment) -> None:
        if self._fetch:
            await run_in_repository(environment, self._fetch, cause=_CAUSE)
        copies = "".join(f"copy {quote(path)} {place}\n" for path, place in self._places.items())
        await self._run(environment, f"mkdir -p {self._store}\n{copies}", _CAUSE)

    async def put_back(self, environment: Environment) -> None:
        script = clearing(path for path in self._places if not path.startswith("/"))
        script += "".join(f"copy {place} {quote(path)}\n" for path, place in self._places.items())
        await self._run(environment, f"{script}rm -rf {self._store}", "reset_tests_failed")

    async def _run(self, environment: Environment, script: str, cause: str) -> None:
        if self._places:
            await run_script(environment, f'{_DEFINE_COPY}cd "$CWD"\n{script}', as_root=True, cause=cause)


async def hand_over_patch(repository: Repository, path: str) -> None:
    """Moves the changes to the working tree, as protection has left them, into a patch at `path`."""
    patch = await repository.diff()
    await repository.restore(touched_paths(patch))
    await run_script(
        repository.environment,
        f'cat "$T/patch" >{quote(path)}',
        inputs={"patch": encode(patch or _NO_CHANGE)},
        as_root=True,
        cause="model_patch_apply_failed",
    )


class _Test(msgspec.Struct):
    name: str
    status: str


class _Parsed(msgspec.Struct):
    tests: list[_Test]


async def parse(environment: Environment, parser: SandboxParser, log: str) -> list[Result]:
    inputs = {name: text.encode(errors="replace") for name, text in {**parser.files, "log": log}.items()}
    found = await run_script(environment, _PYTHON + parser.arguments, inputs=inputs, cause="log_unreadable")
    return read_results(found["tests.json"])


def read_results(data: bytes) -> list[Result]:
    try:
        tests = msgspec.json.decode(data, type=_Parsed).tests
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InconclusiveError(f"the parser's output: {error}", cause="log_unreadable") from error
    # The owners count a test that passed once. What else was said of it is left to the doubts.
    return sorted(((test.name, test.status) for test in tests), key=lambda result: result[1] == "PASSED")
