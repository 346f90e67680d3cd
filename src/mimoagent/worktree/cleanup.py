"""`anti_hack_cleanup`: deletes what building an image with the solution in place may have left behind."""

import shlex

from mimoagent.environments.base import Environment
from mimoagent.worktree.repository import run_in_repository
from mimoagent.worktree.script import run_script

_DEPENDENCIES = (
    "node_modules",
    "bower_components",
    ".husky",
    "vendor",
    "third_party",
    "_deps",
    "vcpkg_installed",
)
_DEPENDENCIES_BY_LANGUAGE = {
    "python": (".venv", "venv"),
    "java": (".gradle",),
    "kotlin": (".gradle",),
    "scala": (".gradle",),
    "rust": ("target",),
    "swift": (".build",),
    "crystal": ("lib",),
    "ruby": (".bundle",),
    "julia": ("Manifest.toml",),
}
_OTHER_DEPENDENCIES = (
    *(name for names in _DEPENDENCIES_BY_LANGUAGE.values() for name in names),
    *("_build", ".stack-work", "dist-newstyle"),
)

GRADING_LEFTOVERS = "/tests /logs /tmp/patch.diff /tmp/test_patch.diff /tmp/test_files.json"

# A task's own directory may be anywhere, /tests included.
_REMOVE = r"""
remove() {
  for path; do
    [ -e "$path" ] || [ -L "$path" ] || continue
    case $CWD/ in "$path"/*) ;; *) rm -rf "$path" || : ;; esac
  done
}
"""

_CLEAN_MACHINE = rf"""
remove {GRADING_LEFTOVERS} /var/log/*.log /var/log/*/*.log
remove /tmp/*.log /tmp/*.patch /tmp/*.diff /tmp/*.xml /tmp/*.out
remove /tmp/build* /tmp/pytest-of-* /tmp/go-build* /tmp/pip-* /tmp/jest*
for home in /root /home/*; do
  remove "$home"/.cache/go-build "$home"/.cache/bazel "$home"/.julia/compiled
  remove "$home"/.gradle/caches/build-cache-* "$home"/.gradle/daemon
  find "$home/.m2/repository" -type d -name '*-SNAPSHOT' -prune -exec rm -rf {{}} + || :
done
"""

_REBUILD = r"""
cd "$ROOT"
PATH=$TASK_PATH
if [ -f setup.py ] || [ -f pyproject.toml ]; then
  PYTHON=$(command -v python || command -v python3) &&
    "$PYTHON" -m pip install -q --no-deps --no-build-isolation --no-index -e . || :
fi
if [ -f Cargo.toml ] && [ -d target ]; then
  cargo metadata --offline --no-deps --format-version 1 | grep -o '"name":"[^"]*","version"' | cut -d'"' -f4 |
    while read -r crate; do cargo clean --offline -p "$crate" || :; done
fi
"""


async def remove_paths(environment: Environment, words: str) -> None:
    """Deletes the paths that the shell `words` name, except any that holds the working directory."""
    await run_script(environment, f"{_REMOVE}remove {words}", as_root=True, cause="cleanup_failed")


async def clean_up(environment: Environment, language: str | None) -> None:
    """Deletes untracked files but for dependencies, and in a sandbox logs and build caches. Best effort."""
    spared = (*_DEPENDENCIES, *_DEPENDENCIES_BY_LANGUAGE.get((language or "").lower(), _OTHER_DEPENDENCIES))
    script = f"""
[ "$ROOT" ] && [ "$ROOT" != / ] || exit 0
git clean -qfdx {" ".join(f"-e {shlex.quote(name)}" for name in spared)} || :
mkdir -p "$HERE"
printf %s "$ROOT" >"$T/out/root"
"""
    found = await run_in_repository(environment, script, as_root=True, cause="cleanup_failed")
    if not environment.isolated:
        return
    if "root" in found:
        variables = {"ROOT": found["root"].decode()}
        await run_script(environment, _REBUILD, variables=variables, timeout=1800, cause="cleanup_failed")
    await run_script(environment, _REMOVE + _CLEAN_MACHINE, as_root=True, cause="cleanup_failed")
