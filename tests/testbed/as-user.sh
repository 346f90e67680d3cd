#!/usr/bin/env bash
# Run a command as an ordinary user who has a subuid range, or with NO_RANGE=1 has none.
# The user exists only in a private mount namespace, so the host's /etc stays as it is.
#   as-user.sh HOME_DIR COMMAND...
set -euo pipefail
[[ $EUID == 0 && $# -ge 2 ]] || { echo "usage, as root: ${0##*/} HOME_DIR COMMAND..." >&2; exit 1; }
[[ ${AS_USER_UNSHARED:-} ]] || AS_USER_UNSHARED=1 exec unshare --mount "$0" "$@"
unset AS_USER_UNSHARED
home=$(realpath -m "$1") name=mimoagent-test id=61234
shift
install -d -o $id -g $id "$home" "$home/tmp"

# replace FILE TEXT: in this namespace, FILE holds TEXT.
replace() {
  local copy
  copy=$(mktemp)
  echo "$2" >"$copy" && chmod 644 "$copy" && mount --bind "$copy" "$1" && rm "$copy"
}
replace /etc/passwd "$(cat /etc/passwd; echo "$name:x:$id:$id::$home:/bin/sh")"
replace /etc/group "$(cat /etc/group; echo "$name:x:$id:")"
for table in /etc/subuid /etc/subgid; do
  replace $table "$([[ ${NO_RANGE:-} ]] || echo "$name:1500000000:65536")"
done
HOME=$home TMPDIR=$home/tmp USER=$name LOGNAME=$name \
  exec setpriv --reuid=$id --regid=$id --clear-groups --inh-caps=-all "$@"
