"""The repository in a DeepSWE image, which is made ready the same way for the agent and for the verifier."""

from mimoagent.datasets.deepswe.row import DeepSWERow
from mimoagent.environments.base import Environment
from mimoagent.worktree.files import clearing
from mimoagent.worktree.repository import run_in_repository
from mimoagent.worktree.script import decode, join_paths

REPOSITORY = "/app"
VENV = "/opt/venv"

# Uncommitted changes on the base commit are the build's, and tests may need them. Only a v1.0 image that is
# at another commit is reset, since that commit may hold the solution.
_PREPARE = f"""
[ -e {REPOSITORY}/.git ] || {{ echo "{REPOSITORY} is not a git repository"; exit 1; }}
COMMIT=$(git rev-parse -q --verify "$WANTED^{{commit}}") ||
  {{ echo "the base commit $WANTED is not in {REPOSITORY}"; exit 1; }}
if [ "$RESET" ] && [ "$(git rev-parse HEAD)" != "$COMMIT" ]; then
  git -c core.hooksPath=/dev/null reset -q --hard "$COMMIT"
  git clean -qfd
fi
printf %s "$COMMIT" >"$T/out/commit"
[ ! -d {VENV}/bin ] || printf %s "$TASK_PATH" >"$T/out/path"
"""

_CHECK_OUT = """
xargs -0 git --literal-pathspecs ls-tree -r -z --name-only "$COMMIT" -- <"$T/paths" >"$T/tracked"
[ ! -s "$T/tracked" ] ||
  xargs -0 git --literal-pathspecs -c core.hooksPath=/dev/null checkout -q "$COMMIT" -- <"$T/tracked"
"""


async def prepare_checkout(environment: Environment, row: DeepSWERow) -> str:
    """Activates the image's virtual environment, and returns the base commit's full id."""
    variables = {"WANTED": row.base_commit, "RESET": "" if row.has_grader else "1"}
    found = await run_in_repository(environment, _PREPARE, variables=variables, cause="setup_failed")
    if "path" in found:
        environment.env |= {"PATH": f"{VENV}/bin:{decode(found['path'])}", "VIRTUAL_ENV": VENV}
    return found["commit"].decode()


async def put_back(environment: Environment, paths: list[str], commit: str | None) -> None:
    """Removes `paths`, and restores those that `commit` has. All other files keep the image's state."""
    if paths:
        await run_in_repository(
            environment,
            clearing(paths) + (_CHECK_OUT if commit else ""),
            inputs={"paths": join_paths(paths)},
            variables={"COMMIT": commit or ""},
            cause="model_patch_apply_failed",
        )
