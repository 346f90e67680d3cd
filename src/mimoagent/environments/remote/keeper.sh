# The sandbox's end of a shell that outlasts its connections. The host sets $token, and calls one function.
#
# The keeper is a `tee`, process $keeper, and all else is reached through its descriptors, which have no
# names that a command could delete:
#   3  FIFO to the shell     4  FIFO from the shell     5, 6  spools     7  FIFO to the connection
# It copies 4 to both spools and then to 7. The host empties the spools in turn, so one always holds what
# may be in flight. Notes to the host are written into 4, and so have their place in all three copies.

setsid=$(command -v setsid)

note() { printf '\036%s %s\n' "$token" "$*"; }

is_alive() {
    case $(ls -l "/proc/$keeper/fd/5" 2>/dev/null) in *"$token"*) ;; *) return 1 ;; esac
}

begin() {
    for base in /var/tmp /tmp /dev/shm /dev "$HOME" ''; do
        [ -n "$base" ] || { echo 'no writable directory' >&2; exit 1; }
        base=$base/.mimoagent-$token
        mkfifo -m 600 "$base.3" "$base.4" "$base.7" 2>/dev/null && break
    done
    mask=$(umask)
    umask 077
    exec 3<>"$base.3" 4<>"$base.4" 5>>"$base.5" 6>>"$base.6" 7<>"$base.7"
    umask "$mask"
    rm -f "$base".?
    command -v tee >/dev/null && command -v wc >/dev/null || { echo 'tee or wc is missing' >&2; exit 1; }
    (trap '' HUP TERM; exec $setsid tee -a /proc/self/fd/6 /proc/self/fd/7 <&4 >&5 2>/dev/null) &
    keeper=$!
    note anchor 0 >&4
    # Detached by a pipeline that kills its own parent, since `&` would make every command ignore SIGINT.
    {
        $setsid /bin/sh -c '{ trap : HUP INT TERM; /bin/sh <&3 2>&8 3<&- 8>&-; kill -9 $0; } >&9 9>&- | kill -9 $$' \
            "$keeper" </dev/null >/dev/null 3</proc/self/fd/3 9>/proc/self/fd/4 4>&- 5>&- 6>&- 7>&- 8>&9
    } 2>/dev/null
    exec 3>&- 4>&- 5>&- 6>&- 7>&-
    attach 0
}

# Makes this exec connection number $1. A connection's processes are known by their descriptor 9.
attach() {
    is_alive || { note attached; exit; }
    exec 9<"/proc/$keeper/fd/5" 8<&0 <"/proc/$keeper/fd/7"
    for process in /proc/[0-9]*; do
        [ "$process" != /proc/$$ ] && [ "$process/fd/9" -ef /proc/$$/fd/9 ] || continue
        kill -9 "${process#/proc/}"
        while [ -e "$process/fd/9" ]; do :; done
    done 2>/dev/null
    trap '' HUP INT TERM
    # When its input ends, it tells the host how much of it reached the shell.
    (
        exec >/dev/null 2>&1 3>"/proc/$keeper/fd/3" 4>"/proc/$keeper/fd/4"
        { cat <&8; kill -9 $$; } 3>&- 4>&- | label="$token fed $1" $setsid /bin/sh -c \
            'printf "\036%s %s\n" "$label" $(tee /proc/self/fd/3 | wc -c) >&4' 8<&- 9<&- &
    )
    [ "$1" = 0 ] || (note resumed "$1" >"/proc/$keeper/fd/4" 2>/dev/null &)
    printf '%s' "$keeper"
    note attached
    exec cat 8<&-
}

# Empties spool $1, and marks the place from which it is whole again with anchor $2.
recycle() {
    is_alive && : >"/proc/$keeper/fd/$1" && note anchor "$2" >"/proc/$keeper/fd/4"
}

replay() {
    is_alive && cat "/proc/$keeper/fd/$1"
    note replayed
}

# The shell then finds its input ended, and a command that still runs is left for the host to kill.
release() {
    ! is_alive || kill -9 "$keeper"
}
