"""Changes user inside a sandbox whose exec cannot."""

from collections.abc import Sequence

from mimoagent.environments.pool import SHELL

# util-linux's setpriv takes any uid. Busybox has only su, which needs a name.
_SWITCH = """user=${0%%:*} name= uid=${0%%:*} gid=0
while IFS=: read -r n _ u g _; do
    case $user in "$n" | "$u") name=$n uid=$u gid=$g; break ;; esac
done </etc/passwd
case $0 in *:*) gid=${0#*:} ;; esac
case $uid in *[!0-9]*) echo "there is no user $user" >&2; exit 126 ;; esac
[ "$uid" = "$(id -u)" ] && exec "$@"
case $(setpriv --help 2>&1) in *--reuid*)
    [ "$name" ] && groups=init || groups=clear
    exec setpriv --reuid="$uid" --regid="$gid" --$groups-groups -- "$@"
esac
exec su -m -s /bin/sh -c 'exec "$0" "$@"' -- "${name:-$user}" "$@"
"""


def as_user(argv: Sequence[str], user: str | None) -> list[str]:
    """Run by root, this runs `argv` as `user` (a name or uid, and perhaps `:group`)."""
    return [SHELL, "-c", _SWITCH, user, *argv] if user else list(argv)
