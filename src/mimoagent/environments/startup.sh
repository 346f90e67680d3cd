# Run once per user by an interactive shell, since most .bashrc files do nothing in any other. It supplies what
# a bare image lacks, and reads the start-up files. The braces keep their aliases out of this text.
# It reports on descriptor 7, in fields that end with a NUL: `:variables`, all of them, and `:end`.
# $1: the user's id, $2 and $3: the host name and process id of the sandbox's owner.
{
    # A backend may claim files of its own and yet run on the owner's, which must stay as they are.
    read -r _m_host </proc/sys/kernel/hostname
    [ "$_m_host" = "$2" ] && [ "/proc/$3/root" -ef / ] && exit

    _m_report() {
        _m_reported=$PATH
        { printf ':variables\0' && "$_m_cat" /proc/self/environ && printf ':end\0'; } >&7
    }
    _m_cat=$(command -v cat)
    _m_report

    [ -d /tmp ] || mkdir -m 1777 /tmp
    if [ ! -d "$HOME" ] || { [ "$HOME" = / ] && [ ! -w / ]; }; then
        for _m_home in "$HOME" "/tmp/home-$(id -u)"; do
            mkdir -p "$_m_home" && [ -w "$_m_home" ] && export HOME="$_m_home" && break
        done
    fi
    # Git's files of lowest rank, so that any identity that the task or the agent sets wins.
    for _m_file in /etc/gitconfig "$HOME/.gitconfig"; do
        [ -f "$_m_file" ] && case $("$_m_cat" "$_m_file") in *'[user]'*) break ;; esac
        printf '\n[user]\n\tname = Developer\n\temail = developer@localhost\n' >>"$_m_file" && break
    done
    # Without a network the host's own name does not resolve, which sudo and many servers need.
    while read -r _m_line; do
        case "$_m_line " in *[[:blank:]]"$_m_host"[[:blank:]]*) _m_host= ;; esac
    done </etc/hosts
    [ "$_m_host" ] && printf '\n127.0.1.1\t%s\n' "$_m_host" >>/etc/hosts
    for _m_file in /usr/lib/locale/C.utf8 /usr/lib/locale/C.UTF-8 /lib/ld-musl-*; do
        [ -e "$_m_file" ] && printf ':utf-8\0' >&7
    done
    while IFS=: read -r _m_name _m_line _m_id _m_line; do
        [ "$_m_id" = "$1" ] && printf ':user %s\0' "$_m_name" >&7 && break
    done </etc/passwd
    [ "$BASH" ] && printf ':shell %s\0' "$BASH" >&7
    set --

    trap _m_report EXIT
    if [ "$BASH" ]; then
        # A file that hangs still gives what it had put on PATH, and one that would `exec` goes on.
        set -T
        trap '[[ $PATH = "$_m_reported" || $BASH_SUBSHELL != 0 ]] || _m_report' DEBUG
        eval 'exec() { :; }'
        _m_profiles='.bash_profile .bash_login .profile' _m_rc=$HOME/.bashrc _m_for_scripts=$BASH_ENV
    else
        _m_profiles=.profile _m_rc=$ENV _m_for_scripts=
    fi
    _m_profile=
    for _m_file in $_m_profiles; do
        [ -f "$HOME/$_m_file" ] && _m_profile=$HOME/$_m_file && break
    done
    # Most profiles read .bashrc themselves.
    [ "$_m_profile" ] && while read -r _m_line; do
        case ${_m_line%%#*} in *.bashrc*) _m_rc= ;; esac
    done <"$_m_profile"
    for _m_file in /etc/profile "$_m_profile" "$_m_rc"; do
        [ -f "$_m_file" ] && [ -r "$_m_file" ] && . "$_m_file"
        [ "$BASH" ] || _m_report
    done
    if [ "$_m_for_scripts" ]; then
        eval "_m_file=\"$_m_for_scripts\""
        set -a
        . "$_m_file"
        set +a
    fi
    set +eu
    if [ "$BASH" ]; then
        trap - DEBUG
        # A function that stands in for a system program would also get into our own scripts.
        while read -r _m_name; do
            case $_m_name in _m_* | '') continue ;; esac
            PATH=/usr/bin:/bin type -ft -- "$_m_name" && continue
            { printf ':function %s ' "$_m_name" && declare -f -- "$_m_name" && printf '\0'; } >&7
        done <<FUNCTIONS
$(compgen -A function)
FUNCTIONS
    fi
    trap _m_report EXIT
}
