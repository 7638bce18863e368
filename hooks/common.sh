# shellcheck shell=sh disable=SC2034 # what is set here is read by the scripts that source it
# The hooks share these functions, which set a trusted PATH and identify processes on Linux and
# macOS.

# A job can put its own programs first in the PATH that a hook is given.
use_system_tools() {
    export PATH=/usr/bin:/bin:/usr/sbin:/sbin:/run/current-system/sw/bin LC_ALL=C TZ=UTC
}

# inspect PID sets `state`, `parent` and `birth`, or fails if the process cannot be seen. `birth`
# tells the process from any other that has had its pid, even across a reboot.
# shellcheck disable=SC2046,SC2086 # split into fields on purpose
inspect() {
    if [ -d /proc/self ]; then
        read -r fields <"/proc/$1/stat" || return
        [ -n "${boot-}" ] || IFS=- read -r boot _ </proc/sys/kernel/random/boot_id || boot=0
        set -- ${fields##*) }
        state=$1 parent=$2 birth=$boot-${20}
    else
        set -- $(ps -o stat= -o ppid= -o lstart= -p "$1")
        [ $# -eq 7 ] || return
        state=$1 parent=$2 birth=$7$4$5-$6
    fi
} 2>/dev/null

# is_alive PID BIRTH
is_alive() {
    if inspect "$1"; then
        [ "$birth" = "$2" ] && [ "${state#Z}" = "$state" ]
    else
        # Another user's process may be hidden, but a "not permitted" from kill shows that it
        # exists.
        case $(kill -0 "$1" 2>&1) in '' | *permitted*) true ;; *) false ;; esac
    fi
}

command_line() {
    if [ -d /proc/self ]; then
        tr '\0' ' ' <"/proc/$1/cmdline"
    else
        ps -ww -o args= -p "$1"
    fi
} 2>/dev/null

# Prints the path of the Runner.Worker that a process runs, itself or through an emulator.
# shellcheck disable=SC2046 # split into words on purpose
worker_program() {
    set -f
    set -- $(command_line "$1")
    if [ $# -gt 1 ] && [ "${1##*/}" != Runner.Worker ]; then
        shift
        while [ $# -gt 1 ] && [ "${1#-}" != "$1" ]; do shift; done
    fi
    [ $# -gt 0 ] && [ "${1##*/}" = Runner.Worker ] && printf %s "$1"
}

# Sets `worker`, `worker_birth` and `worker_path` from the nearest Runner.Worker above this hook.
find_worker() {
    worker=$PPID
    while [ "$worker" -gt 0 ] && inspect "$worker"; do
        worker_birth=$birth
        worker_path=$(worker_program "$worker") && return
        worker=$parent
    done
    return 1
}

# continue_with HOOK runs the user's own hook, if there is one, in the way that the runner would.
continue_with() {
    # The user's hook may call ours in turn, which must not start a loop.
    unset STABLEHAND_NEXT_JOB_STARTED STABLEHAND_NEXT_JOB_COMPLETED
    case $1 in
    '') ;;
    *.js)
        programs=$(use_system_tools && find_worker && printf %s "${worker_path%/*}") || true
        for node in "$programs"/../externals/node[0-9][0-9]/bin/node; do :; done
        exec "$node" "$1"
        ;;
    *.ps1) exec pwsh -command ". '$1'" ;;
    *) exec "$(command -v bash || echo sh)" -e "$1" ;;
    esac
}
