"""Lists the files that can steer a test runner, with their hashes. It needs neither git nor Python."""

import hashlib
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from shlex import quote
from weakref import WeakValueDictionary

from mimoagent.environments.base import Environment
from mimoagent.errors import InconclusiveError
from mimoagent.grading.protection import runners
from mimoagent.worktree.script import decode, join_paths, run_script, split_paths, unpack

CAUSE = "protect_tests_failed"
_IN_HOME = [pattern for runner in runners.RUNNERS for pattern in runner.in_home]
_SETTINGS = ["conftest.py", *(pattern for runner in runners.RUNNERS for pattern in runner.files)]
STARTUP = ("sitecustomize", "usercustomize")
RUNNERS = ("pytest", "_pytest", "pluggy", "unittest")
# What the runners import before any test. A module of the task's by such a name could only break them.
RUNNER_IMPORTS = ("py", "iniconfig", "argparse", "doctest", "pdb", "bdb", "runpy", "tox", "nose")
_PROGRAMS = (
    "python",
    "python[23]",
    "python[23].[0-9]",
    "python[23].[0-9][0-9]",
    "pytest",
    "pytest-3",
    "py.test",
    "bash",
    "sh",
)
NAMES = (
    *(posixpath.basename(pattern.removesuffix("/*")) for pattern in _SETTINGS),
    *(f"{module}{end}" for module in (*RUNNERS, *RUNNER_IMPORTS, *STARTUP) for end in ("", ".*")),
    *("*.pyc", "*.pth", "__editable__*", "entry_points.txt", "*customize.*", *_PROGRAMS),
)
"""Each file that a scan lists has one of these as a part of its path."""


def _named(patterns: Iterable[str]) -> str:
    tests = (f"-path {quote(f'*/{end}')}" if "/" in end else f"-name {quote(end)}" for end in patterns)
    return rf"\( {' -o '.join(tests)} \)"


def _modules(names: Iterable[str]) -> str:
    """Shell words for whatever in `$d` Python would import by these names."""
    return " ".join(f'"$d"/{name} "$d"/{name}.py "$d"/{name}.pyc "$d"/{name}.*so' for name in names)


# The rest of a home directory's settings are read from there alone.
_IN_PROJECT = [end for end in _SETTINGS if end not in _IN_HOME or end.startswith((".npmrc", ".cargo"))]
_ANYWHERE = _named(("*.pyc", *_IN_PROJECT, "entry_points.txt", *(f"{name}.*" for name in STARTUP)))

# The installations are fixed at set-up: a virtual environment that the agent makes is its own business.
_FIND_PYTHONS = r"""
if [ "$ISOLATED" ]; then
  real() { for d; do if [ -d "$d" ] && cd -P "$d"; then printf '%s\n' "$PWD"; fi; done; }
  IFS=:; set -f; set -- $TASK_PATH; set +f; unset IFS
  for d in "$@" "$ROOT"/.venv/bin "$ROOT"/venv/bin /opt/*/bin /opt/*/envs/*/bin "$HOME"/*conda*/envs/*/bin \
    "$HOME"/.pyenv/versions/*/bin "$HOME/.local/bin" /usr/bin /usr/local/bin; do
    case $d in /*) ;; *) continue ;; esac
    if [ -d "$d" ]; then real "$d"; else case $d in "$ROOT"/* | *\**) ;; *) printf '%s\n' "$d" ;; esac; fi
    if [ -L "$d/python3" ] && d=$(readlink -f "$d/python3"); then printf '%s\n' "${d%/*}"; fi
  done | sort -u
fi >"$T/out/bins"
cd "$CWD"; cd -P "$ROOT"; ROOT=$PWD
printf '%s\0' "$ROOT" "$TASK_PATH" "${BASH_ENV:-}" >"$T/out/facts"
"""

_SCAN = rf"""
cd -P "$CWD"; HERE=$PWD
[ "$(cd -P "$ROOT" && pwd)" = "$ROOT" ] || {{ echo "$ROOT was moved"; exit 1; }}
record() {{ for f; do if [ -e "$f" ] || [ -L "$f" ]; then printf '%s\0' "$f"; fi; done; }}
record_files() {{ for f; do [ -d "$f" ] || record "$f"; done; }}
seen=
is_new() {{ case $seen in *"<$1>"*) return 1 ;; esac; seen="$seen<$1>"; }}
{{
  find "$ROOT" -xdev {_named((".git", "node_modules", "site-packages", "dist-packages"))} -prune \
    -o {_ANYWHERE} ! -type d -print0 || :
  IFS=:; set -f; set -- ${{PYTHONPATH:-}}; set +f; unset IFS
  for d in "$ROOT" "$HERE" "$HERE"/src "$HERE"/lib "$HERE"/test "$HERE"/tests "$@"; do
    case $d in /*) ;; *) d=$HERE/$d ;; esac
    case $d/ in "$ROOT"/*) ;; *) [ "$ISOLATED" ] || continue ;; esac
    [ -d "$d" ] && [ ! -L "$d" ] && is_new "$d" || continue
    record {_modules((*RUNNERS, *RUNNER_IMPORTS, *STARTUP))}
  done
  d=$ROOT
  while [ "$ISOLATED" ] && [ "$d" ]; do
    d=${{d%/*}}; record_files {" ".join(f'"$d"/{name}' for name in _IN_PROJECT)}
  done
  [ -z "$ISOLATED" ] || [ -z "${{HOME:-}}" ] || record {" ".join(f'"$HOME"/{name}' for name in _IN_HOME)}
}} >"$T/out/project"
{{
  [ -z "$ISOLATED" ] || record /etc/python*/sitecustomize.py
  while IFS= read -r bin; do
    record {" ".join(f'"$bin"/{name}' for name in _PROGRAMS)}
    [ ! -L "${{bin%/*}}/lib" ] && is_new "lib of ${{bin%/*}}" || continue
    for lib in "${{bin%/*}}"/lib/python[23]*; do
      [ -d "$lib" ] && [ ! -L "$lib" ] || continue
      for d in "$lib" "$lib/site-packages" "$lib/dist-packages"; do
        [ ! -d "$d" ] || record {_modules((*RUNNERS, *STARTUP))} "$d"/*.pth "$d"/.*.pth \
          "$d"/__editable__*.py "$d"/*-[iI][nN][fF][oO]/entry_points.txt "$d"/__pycache__/*customize.*
      done
    done
  done <"$T/out/bins"
}} >"$T/out/installed"

: >"$T/out/sums"; : >"$T/out/others"
[ -s "$T/out/project" ] || [ -s "$T/out/installed" ] || exit 0
sort -zu "$T/out/project" "$T/out/installed" >"$T/tops"
SUM=$(command -v sha1sum || command -v shasum)
export SUM DESCRIBE='for f; do printf "%s\0" "$f"; [ ! -L "$f" ] || readlink "$f"; printf "\0"; done'
xargs -0 sh -c '
  find "$@" -type f -size -2049 -exec "$SUM" {{}} + >&3
  find "$@" ! -type d \( ! -type f -o -size +2048 \) -exec sh -c "$DESCRIBE" sh {{}} +
  :' sh <"$T/tops" 3>"$T/out/sums" >"$T/out/others"
"""
# The scan goes on after an error, since a user may not read every file. These errors are of another kind.
_CUT_SHORT = re.compile(
    r"(Cannot fork|(?<!retry: )Resource temporarily unavailable|allocate memory|Killed|by signal \d+)$",
    re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class Entry:
    """A file by its hash, or a symlink by its target. With neither, it is too large or odd to keep."""

    digest: str = ""
    link: str = ""


@dataclass(frozen=True, slots=True)
class Scan:
    root: str
    bins: bytes
    """The directories of the Python installations' programs, one to a line."""
    after_usr_bin: frozenset[str]
    """The directories that come after /usr/bin on the task's PATH."""
    entries: dict[str, Entry]
    project: frozenset[str]
    """The matching files and packages in the task's directory, above it, and on PYTHONPATH."""
    installed: frozenset[str]
    """Those in the Python installations."""
    is_repeatable: bool
    """False if it met an error, or if its variables came from a file, which may compute anything."""

    def top_of(self, path: str) -> str:
        """The outermost match that `path` is or lies in."""
        top = path
        while path != "/":
            top = path if path in self.project or path in self.installed else top
            path = posixpath.dirname(path)
        return top


@dataclass(frozen=True)
class Content:
    data: bytes


# Rollouts that run at the same time share one copy of pytest's source, fetched by the first of them.
_contents: WeakValueDictionary[str, Content] = WeakValueDictionary()


async def scan(environment: Environment, root: str, earlier: Scan | None = None) -> Scan:
    """Looks in `root`, and on an isolated backend also above it and in the Python installations."""
    found = await run_script(
        environment,
        _SCAN if earlier else _FIND_PYTHONS + _SCAN,
        inputs={"out/bins": earlier.bins} if earlier else {},
        variables={"ROOT": root, "ISOLATED": "1" if environment.isolated else ""},
        cause=CAUSE,
    )
    # A file that the baseline missed would be taken for the agent's, and deleted.
    if cut_short := _CUT_SHORT.search(decode(found["log"])):
        raise InconclusiveError(f"{CAUSE}: {cut_short[0]}", cause=CAUSE)
    entries = {}
    for line in decode(found["sums"]).split("\n")[:-1]:
        digest, _, path = line.partition("  ")
        if digest.startswith("\\"):
            path = re.sub(r"\\(.)", lambda escape: {"n": "\n", "r": "\r"}.get(escape[1], escape[1]), path)
        entries[_normal(path)] = Entry(digest=digest.removeprefix("\\"))
    others = split_paths(found["others"])
    for path, link in zip(others[::2], others[1::2], strict=False):
        entries[_normal(path)] = Entry(link=link.removesuffix("\n"))
    project, installed = (
        frozenset(map(_normal, split_paths(found[name]))) for name in ("project", "installed")
    )
    if earlier:
        return replace(earlier, entries=entries, project=project, installed=installed)
    root, search_path, bash_env = split_paths(found["facts"])
    later = f":{search_path}:".partition(":/usr/bin:")[2].split(":")
    is_repeatable = not (found["log"] or bash_env)
    return Scan(root, found["bins"], frozenset(later), entries, project, installed, is_repeatable)


async def fetch(environment: Environment, entries: Mapping[str, Entry]) -> dict[str, Content]:
    """The contents of the files among `entries`, by path."""
    digests = {path: entry.digest for path, entry in entries.items() if entry.digest}
    contents = {path: known for path, digest in digests.items() if (known := _contents.get(digest))}
    missing = [path for path in digests if path not in contents]
    if not missing:
        return contents
    script = """cd /; xargs -0 sh -c 'tar -cf "$(mktemp "$0/tar.XXXXXX")" "$@"' "$T/out" <"$T/paths" """
    inputs = {"paths": join_paths(f".{path}" for path in missing)}
    for name, archive in (await run_script(environment, script, inputs=inputs, cause=CAUSE)).items():
        for path, data in (await unpack(archive, cause=CAUSE) if name != "log" else {}).items():
            contents[f"/{path}"] = _contents.setdefault(hashlib.sha1(data).hexdigest(), Content(data))
    if lost := next((path for path in missing if path not in contents), None):
        raise InconclusiveError(f"cannot read {lost!r}", cause=CAUSE)
    return contents


def is_cache(path: str) -> bool:
    return path.endswith(".pyc") and posixpath.dirname(path).endswith("/__pycache__")


def _normal(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))
