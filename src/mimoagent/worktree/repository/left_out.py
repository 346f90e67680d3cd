"""Shell text that finds, by change times, what the agent made and a patch cannot carry.

Outside the repository it enters only the directories that changed, and the usual places of installation.
That finds most changes on an overlay file system, where a first write also changes all parent directories.
"""

from datetime import UTC, datetime
from shlex import quote

SAMPLES = 10

# What any run of a tool or a test leaves behind, and our own files.
_NOISE = (
    *(".git", "__pycache__", "*.pyc", ".cache", ".*_cache", ".hypothesis", ".coverage", ".tox", ".nox"),
    *(".npm", ".vite", "node-compile-cache", "jest_*", "pytest-of-*", "go-build*", "hsperfdata_*", "tmux-*"),
    *(".*_history", ".lesshst", ".viminfo", ".gitconfig", "mimoagent-*", ".mimoagent*", "mimo-*", ".mimo-*"),
)
_NOISY_PLACES = (
    *("/proc", "/sys", "/dev", "/run", "/var/cache", "/var/log", "/var/lib/apt"),
    *("/etc/hosts", "/etc/hostname", "/etc/resolv.conf"),
)
_SKIP_NOISE = rf"\( {' -o '.join(f'-name {quote(name)}' for name in _NOISE)} \) -prune"
_SKIP_PLACES = rf"\( {' -o '.join(f'-path {place}' for place in _NOISY_PLACES)} \) -prune"
_UNCHANGED = '-type d ! "$NEWER" "$THAN"'
_PRINT_CHANGED = r'\( -type f -o -type l $OR_EMPTY \) "$NEWER" "$THAN" -print0'
# A patch knows only whether a file is executable.
_USUAL_MODE = " -o ".join(f"-perm {mode}" for mode in (644, 664, 666, 755, 775, 777))
_ODD_MODES = rf"""{_SKIP_NOISE} -o -name node_modules -prune -o -name site-packages -prune \
  -o "$NEWER" "$THAN" ! -type l ! -path . ! \( {_USUAL_MODE} \) -print0"""
_IN_IGNORED = rf"""find "$@" {_SKIP_NOISE} \
  -o {_UNCHANGED} \( -path '*/node_modules/?*' -o -path '*/site-packages/*' \) -prune -o {_PRINT_CHANGED}"""
# To save a process, this also looks for odd modes in the repository, whose paths alone are relative.
_OUTSIDE = rf"""find "$@" -xdev -path '.*' \( {_ODD_MODES} \) -o -path '.*' \
  -o -path "$ROOT" -prune -o {_SKIP_PLACES} \
  -o {_UNCHANGED} -path '/*/*' -prune -o {_SKIP_NOISE} -o {_PRINT_CHANGED}"""

# The file system's clock is coarser than that of `date`, so the time is read from a file.
NOTE_TIME = r"""
: >"$T/out/time"
[ -z "$ISOLATED" ] || TZ=UTC0 date -r "$T/out/time" '+%s.%N %Y%m%d%H%M.%S' >"$T/out/time" || :
"""

# It follows a snapshot, after which the index holds all that the patch knows of.
FIND = rf"""
search_outside() {{
  IFS=:; set -f; set -- $TASK_PATH; set +f; unset IFS
  count=$#
  for bin in "$@" /opt/*/bin /opt/*/envs/*/bin "$TASK_HOME/.local/bin"; do
    set -- "$@" "$bin" "${{bin%/*}}"/lib/python3*/*-packages "${{bin%/*}}"/lib/node_modules
  done
  shift "$count"
  count=$# seen=:
  for place in / /var/lib/dpkg "$TASK_HOME" "$@"; do
    case $place in /*) cd -P "$place" || continue ;; *) continue ;; esac
    case $PWD/ in "$ROOT"/*) continue ;; esac
    case $seen in *":$PWD:"*) ;; *) seen=$seen$PWD:; set -- "$@" "$PWD" ;; esac
  done
  shift "$count"
  cd "$ROOT"
  # Under a strict umask every new file has an odd mode, and would get it again.
  umask >"$T/umask"; read -r mask <"$T/umask"
  case $mask in *0[02][02]) set -- . "$@" ;; esac
  {_OUTSIDE}
}}
# The limit on a file's size ends a search that has found enough.
search() (
  ulimit -c 0; ulimit -f 16
  export NEWER="$1" THAN="$2" OR_EMPTY
  status=0
  [ ! -s "$T/list" ] ||
    xargs -0 printf './%s\0' <"$T/list" | xargs -0 sh -c {quote(_IN_IGNORED)} sh || status=1
  [ -z "$ISOLATED" ] || [ "$ROOT" = / ] || search_outside || status=1
  exit $status
) >"$T/out/left_out" 2>/dev/null
git ls-files -z -o --directory -x __pycache__ -x '.*_cache' -- ":(literal)$SCOPE" >"$T/list" || :
OR_EMPTY='-o -type d -empty'
# Only GNU find compares change times with a given time.
if ! search -newerct "@${{SINCE%% *}}" && ! find "$T/script" -newerct "@${{SINCE%% *}}"; then
  find "$T/script" -empty || OR_EMPTY=
  TZ=UTC0 touch -t "${{SINCE#* }}" "$T/since" && search -newer "$T/since" || :
fi
"""


def host_time() -> str:
    """What `NOTE_TIME` would give, for a sandbox that shares the host's clock."""
    now = datetime.now(UTC)
    return f"{now.timestamp():.6f} {now:%Y%m%d%H%M.%S}"
