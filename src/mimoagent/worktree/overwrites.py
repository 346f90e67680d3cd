"""Keeps what set-up overwrites or deletes out of git's reach, since that may well be the solution.

A repository that could give it back gets one commit in place of its history. Any other is left as it is.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mimoagent.environments.base import Environment
from mimoagent.worktree.leaks import DEFINE_STRIP
from mimoagent.worktree.repository import run_in_repository
from mimoagent.worktree.repository.ignore import LITTER_PATHSPECS
from mimoagent.worktree.repository.scripts import AS_BASELINE_AUTHOR

_CAUSE = "git_strip_failed"

# Calls `visit` in the working directory's repository and in each one below it. KEY names the repository.
_VISIT_ALL = rf"""
[ "${{ROOT:=$HERE}}" != / ] && command -v git >/dev/null || exit 0
checksums() {{
  git ls-files -z -c -o --exclude-standard -- . {LITTER_PATHSPECS} | {{ xargs -0 cksum 2>/dev/null || :; }}
}}
head_commit() {{ git rev-parse -q --verify 'HEAD^{{commit}}' || :; }}
find "$ROOT" -xdev -name node_modules -prune -o -name .git -prune -print | sort -r >"$T/repositories"
while IFS= read -r GIT_DIR; do
  ROOT=${{GIT_DIR%/*}}; cd "$ROOT"
  export GIT_DIR GIT_WORK_TREE="$ROOT"
  KEY=$(printf %s "$ROOT" | cksum | tr ' ' -)
  if git ls-files >/dev/null 2>&1; then visit </dev/null; fi
done <"$T/repositories"
"""

_NOTE = r"""
visit() { checksums | sort >"$T/out/$KEY.files"; head_commit >"$T/out/$KEY.head"; }
"""

_FORGET = r"""
only_in_second() { awk 'FILENAME == ARGV[1] { seen[$0]; next } !($0 in seen)' "$@"; }
in_history() { { echo --; cat "$T/changed"; } | git --literal-pathspecs log -1 --format=%H --stdin "$@"; }

# Prints something if git may hold another version of a file that set-up changed.
other_versions() {
  touch "$T/$KEY.files" "$T/$KEY.head"
  OLD=$(cat "$T/$KEY.head") NEW=$(head_commit)
  checksums | sort >"$T/now"
  only_in_second "$T/now" "$T/$KEY.files" >"$T/lost"
  only_in_second "$T/$KEY.files" "$T/now" | cut -d' ' -f3- >"$T/changed"

  # A comparison refreshes the index, so it gets a copy.
  cp "$(git rev-parse --git-path index)" "$T/index" 2>/dev/null || rm -f "$T/index"
  GIT_INDEX_FILE=$T/index git diff -z --name-only --ignore-submodules | tr '\0' '\n' >"$T/edited"
  [ "$OLD" ] || GIT_INDEX_FILE=$T/index git ls-files -d
  [ ! -s "$T/changed" ] || grep -Fx -f "$T/changed" "$T/edited" || :
  if [ "$SPARE_CHECKOUTS" ] && [ "$OLD" != "$NEW" ]; then
    git merge-base --is-ancestor "$OLD" "$NEW" 2>/dev/null || return 0
  fi
  cat "$T/lost"
  [ -s "$T/changed" ] || return 0
  in_history --all --reflog --full-history --no-renames --diff-filter=MDT
  in_history --all --reflog --full-history ${NEW:+"^$NEW"}
}

visit() {
  other_versions >"$T/evidence"
  [ -s "$T/evidence" ] || return 0
  TAG=$(git describe --tags --abbrev=0 2>/dev/null) || TAG=
  # Reading the tree again clears the flags with which an index can overlook a change.
  git add -u; git read-tree "$(git write-tree)"; git add -u
  COMMIT=$(as_baseline_author commit-tree -m Baseline "$(git write-tree)")
  git update-ref HEAD "$COMMIT"
  # Many builds take their version from the nearest tag.
  [ -z "$TAG" ] || as_baseline_author tag -f -a -m "$TAG" "$TAG"
  strip_repository
}
"""


@asynccontextmanager
async def forgetting_overwrites(
    environment: Environment, prevention: str | None, *, spare_checkouts: bool = False
) -> AsyncIterator[None]:
    """Surrounds steps of set-up, at the cost of two round trips. Raises `InconclusiveError`.

    `prevention` is the config's `git_leak_prevention`. With `spare_checkouts`, a clone or a move to another
    commit does not count, for a type whose grading may need the history that it checked out.
    """
    if prevention == "none" or not environment.owns_cwd:
        yield
        return
    notes = await run_in_repository(environment, _NOTE + _VISIT_ALL, as_root=True, cause=_CAUSE)
    yield
    await run_in_repository(
        environment,
        DEFINE_STRIP + AS_BASELINE_AUTHOR + _FORGET + _VISIT_ALL,
        inputs=notes,
        variables={"SPARE_CHECKOUTS": "1" if spare_checkouts else ""},
        as_root=True,
        cause=_CAUSE,
    )
