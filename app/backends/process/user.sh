# shellcheck shell=sh
# All that is done as the job user. The daemon sends this file and one call to `sh -s`, so no
# argument, and hence no secret, appears on a command line or in sudo's log.

PATH=/usr/bin:/bin:/usr/sbin:/sbin
umask 022

on_linux() { [ -d /proc/self ]; }

clone() {
    if on_linux; then cp -RP --reflink=auto "$@"; else cp -RPc "$@" || cp -RP "$@"; fi
}

# The next seven work in the current folder, which the job user cannot reach by its path.

make_folder() { mkdir -m 700 "$1"; }

copy_whole() { # NAME PACKAGE
    clone "$2"/. "$1" && chmod 700 "$1"
}

# For a package that jobs cannot write to. `bin` must be real, since the runner takes its parent
# for its own folder.
copy_sharing_externals() { # NAME PACKAGE
    make_folder "$1" || return
    for entry in "$2"/*; do
        if [ "$entry" = "$2/externals" ]; then ln -s "$entry" "$1"; else clone "$entry" "$1"; fi ||
            return
    done
}

# Jobs leave folders that are read-only, as Go's modules are. Like `delete`, this follows no link.
# The daemon has looked for bind mounts, which -xdev does not see.
unlock() { # NAME
    find "./$1" -xdev -type d \( ! -perm -500 -exec chmod u+rwx {} \; \
        -o ! -perm -700 -exec chmod u+rwx {} + \) 2>/dev/null
}

kilobytes() { # NAME
    [ -d "$1" ] && [ ! -L "$1" ] || return
    usage=$(du -skx "$1" 2>/dev/null) || { unlock "$1"; usage=$(du -skx "$1"); }
    echo "${usage%%[!0-9]*}"
}

delete() { # NAME...
    for name in "$@"; do find "./$name" -xdev -depth -delete || return; done
}

remove() { # NAME...
    for path in "$@"; do
        delete "$path" 2>/dev/null
        if [ -e "./$path" ] || [ -L "./$path" ]; then unlock "$path"; delete "$path" || return; fi
    done
}

# It lies in /tmp, where another user could have got there first.
make_tmpdir() { # PATH
    { mkdir -m 700 "${1%/*}" "$1" 2>/dev/null || [ -O "${1%/*}" ]; } && [ ! -L "${1%/*}" ] &&
        [ -d "$1" ] && return
    echo "cannot make $1" >&2
    false
}

remove_former() { # TMPDIR
    [ -O "${1%/*}" ] && [ ! -L "${1%/*}" ] && cd "${1%/*}" && remove "${1##*/}".*
}

make_home() { # HOME ACCOUNT_HOME LINK...
    home=$1 account=$2
    shift 2
    [ -d "$home" ] || make_folder "$home" || return
    for link in "$@"; do
        # shellcheck disable=SC3013 # every sh has -ef
        if [ -e "$account/$link" ] && [ ! "$home/$link" -ef "$account/$link" ]; then
            mkdir -p "$(dirname "$home/$link")"
            mv "$home/$link" "$home/$link.$$" 2>/dev/null # what an earlier job put in its place
            ln -s "$account/$link" "$home/$link"
        fi
    done
    return 0
}

# Prints what it said, and then how it ended.
try_listener() { # FOLDER EXPORTS LISTENER
    cd "$1" && remove _diag || return
    (eval "export $2" && exec "$1/$3" --version) 2>&1
    printf '\n%s\n' "$?"
}

# Prints the name and the end of the newest logs of each kind, each ended by a zero byte.
diagnostics() { # FOLDER COUNT BYTES
    [ ! -L "$1/_diag" ] && cd "$1/_diag" 2>/dev/null || return 0
    count=$2 bytes=$3
    for kind in Runner Worker; do
        set -- "$kind"_*.log
        [ $# -le "$count" ] || shift $(($# - count))
        for log in "$@"; do
            if [ -f "$log" ] && [ ! -L "$log" ]; then
                printf '%s\0' "$log"
                tail -c "$bytes" "$log" | head -c "$bytes" | tr -d '\0'
                printf '\0'
            fi
        done
    done
}

# Runs a command, with its output on stderr, and prints its CPU time and how it ended. MARK is
# inherited by all that it starts. On Linux it is the limit on file locks, which the kernel ignores:
# unlike a variable, that survives `env -i` and servers that rewrite their title.
supervise() { # FOLDER MARK OPEN_FILES UPDATE_WAIT EXPORTS COMMAND...
    folder=$1 mark=$2 open_files=$3 update_wait=$4 exports=$5
    shift 5
    cd "$folder" || return
    # shellcheck disable=SC3045 # dash calls it -w, and other shells -x
    if on_linux; then ulimit -S -x "$mark" 2>/dev/null || ulimit -S -w "$mark"; fi
    # shellcheck disable=SC3045 # every sh has -n
    [ "$open_files" -lt 0 ] || ulimit -S -n "$open_files" 2>/dev/null
    [ "$update_wait" = 0 ] || rm -f update.finished
    # The listener lets this file override its environment, and with that the guard. Any job can
    # write it, and config.sh fills it with settings that may since have changed.
    [ ! -f .env ] || mv -f .env .env.ignored || return
    (unset OLDPWD && eval "export $exports STABLEHAND_MARK=$mark" && exec "$@") >&2
    code=$?
    case $code in 3 | 4) # it has left an updater behind, which is replacing `bin`
        while [ "$update_wait" -gt 0 ] && [ ! -e update.finished ]; do
            sleep 1
            update_wait=$((update_wait - 1))
        done ;;
    esac
    times
    echo "$code"
}

marked() {
    if on_linux; then
        grep -ls "^Max file locks  *$1 " /proc/[0-9]*/limits | cut -d / -f 3
    else
        ps -xEww -o pid=,command= | awk "/STABLEHAND_MAR[K]=$1/ { print \$1 }"
    fi
}

# Again until nothing new turns up, since they may fork meanwhile. Zombies stay listed. The PIDs
# are those of its session, since macOS hides the environment of Apple's own programs.
kill_marked() { # MARK PID...
    mark=$1 before=
    shift
    [ $# = 0 ] || kill -KILL "$@" 2>/dev/null
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        pids=$(marked "$mark")
        [ "$pids" != "$before" ] || break
        # shellcheck disable=SC2086 # a word for each pid
        kill -KILL $pids 2>/dev/null
        before=$pids
    done
}

interrupt() { kill -INT "$@" 2>/dev/null || true; }

# Prints a line for each path: which of read, write, enter, own and sticky hold for this user.
rights() {
    for path in "$@"; do
        for right in r w x O k; do
            if test "-$right" "$path"; then printf %s "$right"; fi
        done
        echo
    done
}
