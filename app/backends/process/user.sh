# shellcheck shell=sh
# All that is done as the job user. The daemon sends this file and one call to `sh -s`, so no
# argument, and hence no secret, appears on a command line or in sudo's log.

PATH=/usr/bin:/bin:/usr/sbin:/sbin
umask 022

on_linux() { [ -d /proc/self ]; }

clone() {
    if on_linux; then cp -RP --reflink=auto "$@"; else cp -RPc "$@" || cp -RP "$@"; fi
}

# The next five work in the current folder, which the job user cannot reach by its path.

make_folder() { mkdir -m 700 "$1"; }

copy_whole() { # NAME PACKAGE
    make_folder "$1" && clone "$2"/. "$1" && chmod 700 "$1"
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

kilobytes() {
    chmod -R u+rX "$1"
    du -sk "$1" | cut -f 1
}

remove() { # NAME
    rm -rf "./$1" 2>/dev/null || { chmod -R u+rwX "./$1" 2>/dev/null; rm -rf "./$1"; }
}

# Runs a command, with its output on stderr, and prints how it ended. MARK is inherited by all that
# it starts. On Linux it is the limit on file locks, which the kernel ignores: unlike a variable,
# that survives `env -i` and servers that rewrite their title.
supervise() { # FOLDER MARK UPDATE_WAIT EXPORTS COMMAND...
    folder=$1 mark=$2 update_wait=$3 exports=$4
    shift 4
    cd "$folder" || return
    # shellcheck disable=SC3045 # dash calls it -w, and other shells -x
    if on_linux; then ulimit -S -x "$mark" 2>/dev/null || ulimit -S -w "$mark"; fi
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
    echo "$code"
}

marked() {
    if on_linux; then
        grep -ls "^Max file locks  *$1 " /proc/[0-9]*/limits | cut -d / -f 3
    else
        ps -xEww -o pid=,command= | awk "/STABLEHAND_MAR[K]=$1/ { print \$1 }"
    fi
}

# Again until nothing new turns up, since they may fork meanwhile. Zombies stay listed.
kill_marked() {
    before=
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        pids=$(marked "$1")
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
