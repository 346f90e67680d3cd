# The sandbox's end of a channel. The host sends this text to `sh`, and then one call at a time.
# It needs a POSIX shell, Linux's /proc, cat, head, mkfifo and rm, and uses bash and setsid if they exist.
# Names start with _m_ so that they overwrite none of the image's variables.
#
# Commands write to a FIFO (descriptor 4) that a `cat`, the relay, copies to the stream. When a command
# leaves a process behind, that FIFO is drained to /dev/null from then on and a new one takes its place.

_m_which() {
    _m_rest=$PATH:/usr/bin:/bin:
    while [ -n "$_m_rest" ]; do
        _m_path=${_m_rest%%:*}/$1 _m_rest=${_m_rest#*:}
        [ -f "$_m_path" ] && [ -x "$_m_path" ] && return
    done
    _m_path=
    return 1
}

_m_find_shell() {
    _m_which setsid
    _m_setsid=$_m_path
    _m_which bash || _m_which sh || exit
    _m_shell=$_m_path
}

_m_list_processes() {
    set -- /proc/[0-9]*
    _m_processes="$* "
}

# The FIFO loses its name at once, so nothing that a command deletes can matter.
_m_start_relay() {
    for _m_fifo in /dev/shm /tmp /var/tmp /dev "$HOME" ''; do
        [ -n "$_m_fifo" ] || { echo 'no writable directory' >&2; exit 1; }
        _m_fifo=$_m_fifo/.mimoagent-$1
        mkfifo -m 600 "$_m_fifo" && break
    done
    exec 6<>"$_m_fifo" 4>"$_m_fifo" 5<"$_m_fifo" 6>&-
    rm -f "$_m_fifo"
    (trap '' HUP TERM; exec cat <&5 4>&- 5<&-) &
    _m_relay=$!
    exec 5<&-
    _m_list_processes
    _m_known=$_m_processes
}

_m_renew_relay() {
    exec 5</proc/self/fd/4 4>&-
    kill -9 "$_m_relay"
    wait "$_m_relay"
    (trap '' HUP TERM; cat <&5 >/dev/null 5<&- &)
    _m_start_relay "$1"
}

# Ends a frame. $1: nonce, $2: status. The last digit says whether a new process may hold the FIFO.
_m_end() {
    _m_list_processes
    _m_new=0
    [ "$_m_processes" = "$_m_known" ] || for _m_path in $_m_processes; do
        case $_m_known in *"$_m_path "*) ;; *) _m_new=1; break ;; esac
    done
    printf '%s>%s %s\n' "$1" "$2" "$_m_new" >&4 || exit
}

# Sets _m_state, _m_parent, _m_session and _m_resident (a limit) of process $1. Fails if it has ended.
_m_stat() {
    _m_last=
    while read -r _m_line; do _m_last=$_m_line; done <"/proc/$1/stat"
    set -- ${_m_last##*) }
    _m_state=$1 _m_parent=$2 _m_session=$4 _m_resident=${23}
    [ -n "$1" ] && { [ "$1" != Z ] || [ "${18}" -gt 1 ]; }
}

# A command's tag is a limit that is handed down and not enforced: that on file locks or, since gVisor refuses
# to set it, that on resident memory, in KiB. Reads the tag of process $1, on which _m_stat was last called.
_m_read_tag() {
    _m_tag=unlimited
    if [ "$_m_limit" = -m ]; then
        [ "$_m_resident" -gt 0 ] && _m_tag=$((_m_resident / 1024))
        return
    fi
    while read -r _m_line _m_line _m_name _m_line _m_hard _m_line; do
        [ "$_m_name" = locks ] && { _m_tag=$_m_hard; break; }
    done <"/proc/$1/limits"
}

# Finds a limit that can be set and read back. dash calls the one on file locks -w.
_m_choose_limit() {
    for _m_limit in -x -w -m; do
        ulimit "$_m_limit" >/dev/null || continue
        (ulimit "$_m_limit" 999999 && _m_stat self && _m_read_tag self && [ "$_m_tag" = 999999 ]) && return
    done 2>/dev/null
    echo 'no resource limit can mark a command here, so its processes could not be stopped' >&2
    exit 1
}

_m_hello() {
    _m_directory=$PWD _m_home=/
    cd /
    _m_which cat && _m_which head && _m_stat $$ || { echo 'cat, head or /proc is missing' >&2; exit 1; }
    _m_find_shell
    _m_choose_limit
    _m_start_relay "$1"
    exec 2>/dev/null
    trap : HUP INT TERM
    while read -r _m_name _m_uid _m_line; do [ "$_m_name" = Uid: ] && break; done </proc/$$/status
    while IFS=: read -r _m_line _m_line _m_name _m_line _m_line _m_path _m_line; do
        [ "$_m_name" = "$_m_uid" ] && { _m_home=$_m_path; break; }
    done </etc/passwd
    _m_read_tag $$
    _m_untagged=$_m_tag
    printf '%s\0' $$ "$_m_session" "$_m_uid" "$_m_tag" "$_m_home" "$_m_directory"
    _m_end "$1" 0
}

_m_launch() {
    ulimit "$_m_limit" "$1"
    exec >&4 2>&4 4>&-
    _m_command
}

# Runs _m_command, which the host has just defined. $1: nonce, $2: tag, $3: bytes of stdin that follow.
# Always in the foreground: `&` would make the command ignore SIGINT for good.
_m_run() {
    [ -x "$_m_shell" ] && [ -x "${_m_setsid:-/}" ] || _m_find_shell
    if [ "$3" = 0 ]; then
        (_m_launch "$2") </dev/null
    else
        # Input that was left unread would be taken for our next call.
        { head -c "$3" || kill -9 $$; } | { (_m_launch "$2"); set -- $?; cat >/dev/null; exit "$1"; }
    fi
    _m_end "$1" $?
}

_m_is_target() {
    [ "$1" != 1 ] && [ "$1" != $$ ] && _m_stat "$1" || return
    [ "$1" = "$_m_root" ] && return
    case $_m_found in *" $_m_parent "*) return 0 ;; esac
    _m_read_tag "$1"
    case $_m_ours in *' untagged '*) [ "$_m_tag" = "$_m_untagged" ] && return 1 ;; esac
    case $_m_ours in
        *" $_m_session "*) [ "$_m_tag" = "$_m_untagged" ] && return 1 ;;
        *) case $_m_found in *" $_m_session "*) return 0 ;; esac ;;
    esac
    if [ "$_m_tag" != unlimited ] && [ "$_m_tag" -ge "$_m_low" ] && [ "$_m_tag" -le "$_m_high" ]; then
        [ "$_m_inverse" = 0 ]
    else
        [ "$_m_inverse" = 1 ]
    fi
}

# Signals the processes whose tag is from $3 to $4 (if $5 is 1: all others but ours), process $6, and their
# families. $1: nonce, $2: 0 to count or 9 to kill, $7: our sessions, and `untagged` if all untagged processes
# are ours, $8: 1 if every process that we can see is the sandbox's.
# Prints how many it found and how many of them it may not signal. It never forks.
_m_sweep() {
    _m_low=$3 _m_high=$4 _m_inverse=$5 _m_root=$6 _m_ours=" $7 "
    _m_found=' ' _m_before= _m_count=0 _m_refused=0 _m_spins=0 _m_rounds=0
    while [ "$_m_found" != "$_m_before" ]; do
        # One call freezes everything, even a process that keeps forking to change its id. On gVisor a
        # process can slip through, so the rounds go on until all stand still and no id has come or gone.
        [ "$2$5$8" = 911 ] && kill -STOP -1
        _m_before=$_m_found
        _m_list_processes
        _m_listed=$_m_processes
        for _m_pid in $_m_listed; do
            _m_pid=${_m_pid#/proc/}
            case $_m_found in *" $_m_pid "*) continue ;; esac
            _m_is_target "$_m_pid" || continue
            _m_found="$_m_found$_m_pid " _m_count=$((_m_count + 1))
            [ "$2" = 0 ] || kill -STOP "$_m_pid" || ! _m_stat "$_m_pid" || _m_refused=$((_m_refused + 1))
            while [ "$2$_m_refused$_m_state" = 90R ] && [ $((_m_spins += 1)) -lt 10000 ]; do
                _m_stat "$_m_pid"
            done
        done
        [ "$2$_m_refused" = 90 ] || break
        if [ "$5$8" = 11 ] && [ $((_m_rounds += 1)) -lt 100 ]; then
            _m_list_processes
            [ "$_m_processes" = "$_m_listed" ] || _m_before=
        fi
    done
    if [ "$2" = 9 ]; then
        kill -9 $_m_found
        [ "$8" = 1 ] && kill -CONT -1
        _m_spins=0
        for _m_pid in $_m_found; do
            while [ $((_m_spins += 1)) -lt 10000 ] && kill -0 "$_m_pid" && _m_stat "$_m_pid"; do :; done
        done
    fi
    printf '%s %s' "$_m_count" "$_m_refused"
    _m_end "$1" 0
}
