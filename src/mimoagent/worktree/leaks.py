"""Keeps the answer from the agent: out of the git history, and off the network. Each step fails closed."""

import dataclasses
import posixpath
import secrets
import tempfile
from collections.abc import Sequence

from mimoagent.environments.base import Environment
from mimoagent.worktree.repository import Repository, run_in_repository
from mimoagent.worktree.repository.scripts import LIST_SUBMODULES
from mimoagent.worktree.script import run_script

# Ancestry decides what stays, not dates. The object store is rebuilt from that list rather than pruned,
# since gc spares kept and cruft packs and knows nothing of alternates.
DEFINE_STRIP = r"""
git() { command git -c core.hooksPath=/dev/null -c core.logAllRefUpdates=false "$@"; }
strip_repository() {
  REAL=$(git rev-parse --absolute-git-dir)
  [ ! -f "$REAL/commondir" ] || { echo "$ROOT shares its history with other working trees"; exit 1; }
  OWNER=$(ls -ldn "$REAL" | awk '{print $3 ":" $4}')

  git symbolic-ref -q HEAD >"$T/keep" || :
  COMMIT=$(git rev-parse -q --verify 'HEAD^{commit}') || COMMIT=
  [ -z "$COMMIT" ] || git for-each-ref --format='%(refname)' --merged HEAD refs/tags >>"$T/keep"
  echo HEAD >>"$T/keep"
  git for-each-ref --format='%(refname)' >"$T/refs"
  awk 'NR == FNR { keep[$0]; next } !($0 in keep) { print "option no-deref"; print "delete " $0 }' \
    "$T/keep" "$T/refs" | git update-ref --stdin
  for remote in $(git remote); do git config --remove-section "remote.$remote" || :; done
  (
    cd "$REAL"
    rm -rf logs refs/remotes worktrees lost-found rr-cache rebase-merge rebase-apply sequencer info/refs \
      ./*_HEAD ./*_MSG AUTO_MERGE COMMIT_EDITMSG
  )

  git rev-list --objects --missing=allow-any --indexed-objects --all $COMMIT >"$T/reachable"
  is_stripped() {
    git cat-file --batch-all-objects --batch-check='%(objectname)' >"$T/present" &&
      awk 'NR == FNR && FILENAME ~ /reachable$/ { seen[$1]; next } !($1 in seen) { exit 1 }' \
        "$T/reachable" "$T/present"
  }
  if ! is_stripped; then
    mkdir -p "$REAL/objects.new/pack" "$REAL/objects.new/info"
    git pack-objects -q --window=0 --delta-base-offset "$REAL/objects.new/pack/pack" <"$T/reachable"
    rm -rf "$REAL/objects"
    mv "$REAL/objects.new" "$REAL/objects"
    is_stripped || { echo "unreachable objects remain"; exit 1; }
  fi
  LATER=$(git rev-list -n 1 --all ${COMMIT:+--not "$COMMIT"})
  [ -z "$LATER" ] || { echo "$LATER is not an ancestor of HEAD and is still reachable"; exit 1; }
  [ -O "$REAL" ] || find "$REAL" -user "$(id -u)" -exec chown -h "$OWNER" {} +
}
"""

# A submodule that is not checked out has no HEAD to keep the past of, so its repository goes whole.
_STRIP_WITH_SUBMODULES = r"""
strip_all() {
  submodules | while IFS= read -r sub; do
    (cd "./$sub"; ROOT=$PWD GIT_DIR=$PWD/.git GIT_WORK_TREE=$PWD; strip_all) </dev/null
  done
  strip_repository
  printf '%s\n' "$REAL" >>"$T/stripped"
}
strip_all
[ ! -d "$REAL/modules" ] || find "$REAL/modules" -type d -name objects -prune | while IFS= read -r store; do
  [ ! -f "${store%/*}/HEAD" ] || grep -qFx "${store%/*}" "$T/stripped" || rm -rf "${store%/*}"
done
"""

_NEED_GIT = r"""
[ "$ROOT" ] || exit 0
command -v git >/dev/null || { echo "$ROOT is a repository, but there is no git to strip it with"; exit 1; }
"""

_HIDE = r"""
mkdir -p "${PLACE%/*}"
mv "$ROOT/.git" "$PLACE"
[ ! -e "$ROOT/.git" ]
"""

_REVEAL = r"""
rm -rf "$ROOT/.git"
mv "$PLACE" "$ROOT/.git"
"""

# Engines mount /etc/hosts, so it is rewritten in place. Resolvers may stop at the first line for a name.
_BLOCK = r"""
{ cat "$T/hosts"; [ ! -f /etc/hosts ] || awk '
    NR == FNR { blocked[tolower($2)]; next }
    /^[ \t]*#/ { print; next }
    { names = ""; for (i = 2; i <= NF; i++) if (!(tolower($i) in blocked)) names = names " " $i }
    names { print $1 names }' "$T/hosts" /etc/hosts; } >"$T/new"
cat "$T/new" >/etc/hosts
cmp "$T/new" /etc/hosts
"""


async def strip_history(environment: Environment) -> None:
    """Leaves only HEAD's ancestors and their tags, in submodules too. The tree and index are untouched."""
    script = _NEED_GIT + DEFINE_STRIP + LIST_SUBMODULES + _STRIP_WITH_SUBMODULES
    await run_in_repository(environment, script, as_root=True, cause="git_strip_failed")


class HiddenHistory:
    """A repository's `.git`, moved out of the working tree while the agent is at work."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._locations = repository.git_dir, repository.objects
        # On `local` the directory is the host's, and goes when this object does.
        isolated = repository.environment.isolated
        self._temporary = None if isolated else tempfile.TemporaryDirectory(prefix="mimoagent-git-")
        self._place = f"{self._temporary.name if self._temporary else '/var/lib'}/.{secrets.token_hex(8)}"

    async def hide(self) -> None:
        await self._move(_HIDE, "git_hide_failed")
        git_dir, objects = self._locations
        if git_dir == posixpath.join(self._repository.root, ".git"):
            self._repository.git_dir = self._place
            self._repository.objects = objects.replace(f"{git_dir}/", f"{self._place}/")

    async def reveal(self) -> None:
        """Puts it back, in place of any repository that the agent made."""
        await self._move(_REVEAL, "git_restore_failed")
        self._repository.git_dir, self._repository.objects = self._locations
        if self._temporary:
            self._temporary.cleanup()

    def as_revealed(self) -> Repository:
        """The repository as `reveal` would leave it."""
        git_dir, objects = self._locations
        return dataclasses.replace(self._repository, git_dir=git_dir, objects=objects)

    async def _move(self, script: str, cause: str) -> None:
        variables = {"ROOT": self._repository.root, "PLACE": self._place}
        await run_script(self._repository.environment, script, variables=variables, as_root=True, cause=cause)


async def block_hosts(environment: Environment, hosts: Sequence[str]) -> None:
    """Makes the names resolve to no address, in IPv4 and IPv6."""
    lines = "".join(f"0.0.0.0 {host}\n:: {host}\n" for host in hosts)
    inputs = {"hosts": lines.encode()}
    await run_script(environment, _BLOCK, inputs=inputs, as_root=True, cause="answer_leak_blocklist_failed")
