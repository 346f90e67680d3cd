"""The shell text behind `Repository`. It needs git 2.17 and a POSIX shell."""

from mimoagent.worktree.repository.ignore import LITTER_PATHSPECS
from mimoagent.worktree.repository.left_out import NOTE_TIME

# Git sees no config but the repository's, and none of the task's GIT_* variables.
ISOLATE = r"""
export -p >"$T/exported"
while IFS='=' read -r name _; do
  case ${name##* } in GIT_*[!A-Z0-9_]*) ;; GIT_*) unset "${name##* }" ;; esac
done <"$T/exported"
TASK_HOME=${HOME:-} TASK_CONFIG=${XDG_CONFIG_HOME:-${HOME:-}/.config}
export HOME="$T" XDG_CONFIG_HOME="$T" GIT_CONFIG_NOSYSTEM=1 GIT_ATTR_NOSYSTEM=1
export GIT_NO_REPLACE_OBJECTS=1 GIT_ALLOW_PROTOCOL=none
"""

# Sets ROOT and enters it, or leaves it empty. Naming the directory to git avoids its ownership check.
LOCATE = r"""
cd -P "$CWD"
HERE=$PWD ROOT=$PWD
until [ -f "$ROOT/.git" ] || [ -f "$ROOT/.git/HEAD" ]; do
  if [ -z "$CLIMB" ] || [ "$ROOT" = / ]; then ROOT=; break; fi
  ROOT=${ROOT%/*}; ROOT=${ROOT:-/}
done
if [ "$ROOT" ]; then cd "$ROOT"; export GIT_DIR="$ROOT/.git" GIT_WORK_TREE="$ROOT"; fi
"""

# Lists the index's submodules that are checked out, one to a line.
LIST_SUBMODULES = r"""
submodules() {
  git -c core.quotePath=false ls-files -s | grep '^160000 ' | while IFS= read -r entry; do
    sub=$(printf %s "$entry" | cut -f2-)
    if [ ! -L "$sub" ] && git rev-parse --resolve-git-dir "$sub/.git" >/dev/null 2>&1; then
      printf '%s\n' "$sub"
    fi
  done
}
"""

# Runs git with a fixed name and date, so that the same tree always gets the same commit.
AS_BASELINE_AUTHOR = r"""
as_baseline_author() {
  GIT_AUTHOR_DATE='946684800 +0000' GIT_COMMITTER_DATE='946684800 +0000' \
    git -c user.name=mimoagent -c user.email=mimoagent@localhost -c core.hooksPath=/dev/null \
    -c commit.gpgSign=false -c tag.gpgSign=false -c gc.auto=0 -c maintenance.auto=false "$@"
}
"""

# If WAS_EMPTY is set, the directory holds only the files in "$T/paths".
COMMIT = r"""
command -v git >/dev/null || exit 0
if [ -z "$ROOT" ]; then
  [ "$HERE" != / ] || exit 0
  cd "$HERE"
  git init -q --template= .
  printf '[user]\nname = agent\nemail = agent@localhost\n' >>.git/config
  git -c core.excludesFile="$T/litter" add -A ${WAS_EMPTY:+--force} .
elif [ ! -s "$T/paths" ]; then
  exit 0
fi
cd "$HERE"
# Git refuses a path inside a submodule, and with it all the others.
add() { xargs -0 "$@" git --literal-pathspecs add -f -- <"$T/paths"; }
[ "$WAS_EMPTY" ] || [ ! -s "$T/paths" ] || add || add -n 1 || :
as_baseline_author commit -q --allow-empty -m Baseline
"""

# A git directory of our own. It takes files as they are: no attribute converts, filters or hides them.
# Its directories come with the inputs, which saves a process.
PRIVATE_INPUTS = dict.fromkeys(("git/refs/.keep", "git/info/attributes", "git/objects/info/alternates"), b"")
PRIVATE = r"""
cd "$ROOT"
export GIT_DIR="$T/git" GIT_WORK_TREE="$ROOT"
echo 'ref: refs/heads/none' >"$GIT_DIR/HEAD"
echo '* -text -filter -ident !eol !working-tree-encoding !diff' >"$GIT_DIR/info/attributes"
[ -z "$OBJECTS" ] || printf '%s\n' "$OBJECTS" >"$GIT_DIR/objects/info/alternates"
printf '[core]\nprotectNTFS = false\nlooseCompression = 1\n[pack]\nthreads = 1\n' >"$GIT_DIR/config"
if [ ${#BASE} = 64 ]; then
  printf '[core]\nrepositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n' >>"$GIT_DIR/config"
fi
"""

# Puts each submodule's own tree in place of its link, so that its files count like any others.
_GRAFT_SUBMODULES = r"""
: >"$T/grafted"
while submodules >"$T/submodules"; [ -s "$T/submodules" ]; do
  while IFS= read -r sub; do
    printf '%s/objects\n' "$(cd "$sub" && cd -P "$(git rev-parse --resolve-git-dir .git)" && pwd)" \
      >>"$GIT_DIR/objects/info/alternates"
    git update-index --force-remove -- "$sub"
    if tree=$(GIT_DIR=$sub/.git git rev-parse -q --verify 'HEAD^{tree}'); then
      git read-tree --prefix="$sub/" "$tree" && echo "^$tree" >>"$T/grafted" || :
    fi
  done <"$T/submodules"
done
"""

# Sets TREE to the working tree's id, starting from the index. `list_new` prints untracked files that count.
# `git add` is no use here: it runs `git status` in submodules, under whatever config they have.
_SNAPSHOT = rf"""
git diff-files -z --name-only --ignore-submodules --diff-filter=D -- ":(literal)$SCOPE" >"$T/list"
[ ! -s "$T/list" ] || git update-index -z --force-remove --stdin <"$T/list"
git diff-files -z --name-only --ignore-submodules -- ":(literal)$SCOPE" >"$T/list"
git update-index -z --remove --stdin <"$T/list"

# What was staged counts even if it is ignored.
GIT_INDEX_FILE="$REAL/index" git diff-index -z --name-only --ignore-submodules --diff-filter=A \
  "${{BASE:-$(git write-tree)}}" -- ":(literal)$SCOPE" {LITTER_PATHSPECS} >"$T/new" || : >"$T/new"

# Git lists a nested repository as "dir/", and looks inside only once the index has an entry there.
: >"$T/nested"
while list_new >>"$T/new" || exit; [ -s "$T/new" ]; do
  xargs -0 sh -c 'for f; do case $f in
      */) printf "%s.mimoagent-placeholder\0" "$f" >&3 ;;
      *) if [ -L "$f" ] || {{ [ -f "$f" ] && [ -r "$f" ]; }}; then printf "%s\0" "$f"; fi ;;
    esac; done' sh <"$T/new" >"$T/list" 3>"$T/inner"
  git update-index -z --add --replace --stdin <"$T/list"
  [ -s "$T/inner" ] && ! cmp -s "$T/inner" "$T/previous" || break
  xargs -0 printf "100644 $(git hash-object --stdin)\t%s\0" <"$T/inner" | git update-index -z --index-info
  cat "$T/inner" >>"$T/nested"; mv "$T/inner" "$T/previous"; : >"$T/new"
done
[ ! -s "$T/nested" ] || git update-index -z --force-remove --stdin <"$T/nested"
TREE=$(git write-tree)
"""

# What in the real git directory could run code or hide files, to tell whether the agent changed it.
FINGERPRINT = r"""
if [ -e "$REAL/hooks" ] || [ -e "$REAL/info/attributes" ] || [ -e "$REAL/refs/replace" ]; then
  find "$REAL/hooks" "$REAL/info/attributes" "$REAL/refs/replace" -type f ! -name '*.sample' \
    -exec cksum {} + 2>/dev/null || :
fi >"$T/out/hooks"
if [ -f "$REAL/config" ] && [ -r "$REAL/config" ]; then
  while IFS= read -r line || [ "$line" ]; do printf '%s\n' "$line"; done <"$REAL/config"
fi >"$T/out/config"
"""

_OPEN_BASELINE = (
    r"""
[ "$ROOT" ] && command -v git >/dev/null || exit 0
REAL=${ROOT%/}/.git
[ -d "$REAL" ] && [ ! -L "$REAL" ] || REAL=$(git rev-parse --absolute-git-dir)
COMMON=$REAL; [ ! -f "$REAL/commondir" ] || COMMON=$(cd "$REAL" && cd -P "$(cat commondir)" && pwd)
OBJECTS=$COMMON/objects
COMMIT=$(git rev-parse -q --verify 'HEAD^{commit}') || COMMIT=
BASE=${COMMIT:-$(git hash-object -t tree --stdin)}
PREFIX=; [ "$HERE" = "$ROOT" ] || PREFIX=${HERE#"${ROOT%/}"/}
SCOPE=.; [ "$ISOLATED" ] || SCOPE=${PREFIX:-.}
[ -O "$ROOT" ] && [ -O "$REAL" ] || : >"$T/out/foreign"
# /dev is as old as the sandbox.
[ /dev -nt "$REAL/index" ] || : >"$T/out/new_index"
GLOBAL=$(HOME=$TASK_HOME XDG_CONFIG_HOME=$TASK_CONFIG git config --path core.excludesFile) ||
  GLOBAL=$TASK_CONFIG/git/ignore
for file in "$GLOBAL" "$COMMON/info/exclude"; do
  if [ -f "$file" ] && [ -r "$file" ]; then cat "$file"; echo; fi
done >"$T/out/exclude"
[ "$ROOT" != / ] || printf '/%s/\n' proc sys dev >>"$T/out/exclude"
others() { git ls-files -z -o -X "$T/out/exclude" -X "$T/litter" --exclude-per-directory=.gitignore "$@"; }
list_new() { others -- ":(literal)$SCOPE"; }
"""
    + FINGERPRINT
    + NOTE_TIME
    + PRIVATE
    + 'git read-tree "$BASE"'
)

_LIST_IGNORED = r"""
git ls-files -z -o --directory --no-empty-directory -- ":(literal)$SCOPE" >"$T/out/ignored"
"""

_SAVE_BASELINE = r"""
printf '%s\0' "$ROOT" "$PREFIX" "$REAL" "$SCOPE" "$COMMIT" "$TREE" >"$T/out/facts"
while IFS= read -r line; do printf '%s\n' "$line"; done <"$GIT_DIR/objects/info/alternates" >"$T/out/objects"
others -c -x '!.gitignore' -- ':(glob)**/.gitignore' >"$T/list"
[ ! -s "$T/list" ] || xargs -0 sh -c 'for f; do
    if [ -f "$f" ] && [ ! -L "$f" ]; then printf "%s\0" "$f"; tr -d "\000" <"$f"; printf "\0"; fi
  done' sh <"$T/list" >"$T/out/gitignores"

# The host keeps a small tree whole, and of a large one what the commit lacks.
pack() { printf '%s\n' "$@" | git pack-objects -q --revs --window=0 "$T/out/pack" >"$T/name"; }
is_small() { find "$@" -size "+$LIMIT" >"$T/large"; [ ! -s "$T/large" ]; }
if LIMIT=100 && is_small "$GIT_DIR/index"; then
  pack "$TREE"
  if LIMIT=4096 && is_small "$T"/out/pack-*; then exit 0; fi
  rm -f "$T"/out/pack-*
fi
pack "$TREE" "^$BASE^{tree}" $(cat "$T/grafted")
# Too much to send with every call: it stays with the repository, marked so that gc keeps it.
if LIMIT=16384 && ! is_small "$T"/out/pack-* && [ "$OWNED" ] && [ -w "$OBJECTS/pack" ]; then
  : >"$OBJECTS/pack/pack-$(cat "$T/name").keep"
  mv "$T"/out/pack-* "$OBJECTS/pack/"
fi
"""

BASELINE = _OPEN_BASELINE + LIST_SUBMODULES + _GRAFT_SUBMODULES + _SNAPSHOT + _LIST_IGNORED + _SAVE_BASELINE

# Stops at a repository in or around the directory, and in an empty directory sets WAS_EMPTY.
LOOK_AROUND = r"""
WAS_EMPTY=1
for entry in * .[!.]* ..?*; do if [ -e "$entry" ] || [ -L "$entry" ]; then WAS_EMPTY=; fi; done
has_one_below() { [ "$HERE" != / ] && [ -z "$WAS_EMPTY" ] && [ "$(find . -xdev -name .git -prune)" ]; }
if [ "$ROOT" ] || has_one_below; then : >"$T/out/stopped"; exit 0; fi
"""

# It follows COMMIT. A directory that was empty now holds that commit and no more, so it needs no snapshot.
BASELINE_IF_WAS_EMPTY = rf"""
[ "$WAS_EMPTY" ] || exit 0
ROOT=$HERE
export GIT_DIR="$ROOT/.git"
{_OPEN_BASELINE}
TREE=$(git write-tree)
: >"$T/out/ignored"; : >"$T/grafted"
{_SAVE_BASELINE}
"""

# It stages nothing. In our own git directory, no filter or hook of the repository runs.
REFRESH_INDEX = (
    '[ -f "$REAL/index" ] || exit 0'
    + PRIVATE
    + 'GIT_INDEX_FILE="$REAL/index" git update-index -q --unmerged --ignore-submodules --refresh || :'
)

# A new file counts unless both the baseline's rules and today's ignore it.
SNAPSHOT = (
    r"""
list_new() {
  git ls-files -z -o -X "$T/rules" -X "$T/litter" -- ":(literal)$SCOPE" &&
  git ls-files -z -o -X "$T/ignored" -X "$T/litter" --exclude-per-directory=.gitignore -- ":(literal)$SCOPE"
}
git read-tree "$BASE"
"""
    + _SNAPSHOT
)

# Without peeling, this reads no object and no index, so nothing in the repository's config can run.
RESOLVE = r"""
resolve() { GIT_DIR=$REAL git rev-parse --verify "$1"; }
"""

DIFF = r"""
set -- git --literal-pathspecs -c diff.default.binary="$BINARY" diff-tree -r -p --binary --no-renames \
  --no-ext-diff --no-textconv --ignore-submodules "$FROM" "$TREE" --
if [ -f "$T/paths" ]; then xargs -0 "$@" <"$T/paths"; else "$@"; fi >"$T/out/patch"
"""

CHANGED_PATHS = r"""
git diff-tree -r -z --name-only --no-renames "$BASE" "$TREE" >"$T/out/paths"
"""

# The objects are in the agent's reach and git trusts their names, so trees and files are hashed again.
RESTORE = r"""
git ls-tree -r -z "$BASE" >"$T/list"
git update-index -z --index-info <"$T/list"
[ "$(git write-tree --missing-ok)" = "$BASE" ] || { echo "the baseline's trees were forged"; exit 1; }
xargs -0 git --literal-pathspecs ls-files -z -- <"$T/paths" >"$T/list"
git checkout-index -f -z --stdin <"$T/list"
git update-index -z --info-only --stdin <"$T/list"
[ "$(git write-tree --missing-ok)" = "$BASE" ] || { echo "the baseline's files were forged"; exit 1; }
"""

# Our patches fit the files' bytes. Others may fit only after the line endings of .gitattributes.
APPLY = r"""
if ! command -v git >/dev/null; then
  if [ "$PARTLY" ] || patch -p1 -N --dry-run <"$T/patch"; then
    patch -p1 -N <"$T/patch" && : >"$T/out/applied" || :
  fi
  exit 0
fi
apply() { git apply --whitespace=nowarn "$@" "$T/patch"; }
if apply || { rm "$GIT_DIR/info/attributes"; apply 2>/dev/null; }; then
  : >"$T/out/applied"
elif [ "$PARTLY" ]; then
  apply --reject || xargs -0 rm -f -- <"$T/rejects"
fi
"""
