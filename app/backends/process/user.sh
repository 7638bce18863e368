# shellcheck shell=sh
# These functions do everything that is done as the job user. The daemon sends this file and one
# call to `sh -s`, so no argument, and hence no secret, appears on a command line or in sudo's log.

PATH=/usr/bin:/bin:/usr/sbin:/sbin
umask 022

on_linux() { [ -d /proc/self ]; }

clone() {
    if on_linux; then cp -RP --reflink=auto "$@"; else cp -RPc "$@" || cp -RP "$@"; fi
}

# A NAME or an ARCHIVE lies in the current folder, which the job user cannot reach by its path.

# cp is tried first, because it can share blocks. tar is the fallback, because the cp of uutils
# needs the whole path of the folder that it copies into.
copy_whole() { # NAME PACKAGE
    clone "$2"/. "$1" 2>/dev/null || { remove "$1" && copy_with_tar "$1" "$2"; } || return
    chmod 700 "$1"
}

# Gives a persistent runner the package's program, and leaves its registration and workspace.
replace_program() { # FOLDER PACKAGE
    cd "$1" && remove .program && copy_whole .program "$2" || return
    remove bin externals && mv .program/externals .program/bin . &&
        remove .program bin.* externals.*
}

# Restores the package's program if the runner has updated itself, which makes `bin` a link.
undo_update() { # FOLDER PACKAGE
    if [ ! -d "$1/bin" ] || [ -L "$1/bin" ]; then replace_program "$1" "$2"; fi
}

# A pipeline has the status of its last command, so the first tar reports a failure on descriptor 3.
copy_with_tar() { # NAME PACKAGE
    mkdir "$1" &&
        failed=$({ { tar -cf - -C "$2" . || echo yes >&3; } | tar -xof - -C "$1"; } 3>&1) &&
        [ -z "$failed" ]
}

# The daemon makes this copy before it knows which user will get it, and that user calls
# `take_over`. The copy links to the package's `externals`, which jobs cannot write to. `bin` must
# not be a link, because the runner takes the parent of `bin` for its own folder.
copy_for_anyone() { # NAME PACKAGE
    mkdir "$1" || return
    for entry in "$2"/*; do
        if [ "$entry" = "$2/externals" ]; then ln -s "$entry" "$1"; else clone "$entry" "$1"; fi ||
            return
    done
    find "$1" -type d -exec chmod 777 {} +
}

# Moves a copy into a folder that no other user can enter.
take_over() { # NAME
    mkdir -m 700 own && mv "$1"/* own && rmdir "$1" && mv own "$1"
}

# Makes folders writable, since jobs leave read-only folders such as Go's modules. Like `delete`,
# this follows no link. The daemon has already looked for bind mounts, which -xdev does not see.
unlock() { # NAME
    find "./$1" -xdev -type d \( ! -perm -500 -exec chmod u+rwx {} \; \
        -o ! -perm -700 -exec chmod u+rwx {} + \) 2>/dev/null
}

# Packs FOLDER into ARCHIVE, and fails if it takes more than KILOBYTES.
pack() { # ARCHIVE FOLDER KILOBYTES
    [ -d "$2" ] && [ ! -L "$2" ] || return
    (cd "${2%/*}" && unlock "${2##*/}")
    usage=$(du -skx "$2") || return
    if [ "${usage%%[!0-9]*}" -gt "$3" ]; then
        echo "it takes ${usage%%[!0-9]*} KiB, and there is room for $3" >&2
        return 1
    fi
    # A sparse file is larger in the archive than du says, so the archive itself is limited too.
    (ulimit -f $((4 * $3 + 2048)) && tar -cf "$1" -C "$2" .)
}

unpack() { # ARCHIVE FOLDER
    mkdir -p "$2" && tar -xpf "$1" -C "$2" && return
    cd "${2%/*}" && remove "${2##*/}"
    false
}

is_gone() { [ ! -e "./$1" ] && [ ! -L "./$1" ]; } # NAME

# Apple's find exits with 0 even if it could not delete.
delete() { # NAME...
    for name in "$@"; do find "./$name" -xdev -depth -delete && is_gone "$name" || return; done
}

remove() { # NAME...
    for path in "$@"; do
        delete "$path" 2>/dev/null
        is_gone "$path" || { unlock "$path"; delete "$path"; } || return
    done
}

# The folder lies in /tmp, where another user could have made it first.
make_tmpdir() { # PATH
    { mkdir -m 700 "${1%/*}" "$1" 2>/dev/null || [ -O "${1%/*}" ]; } && [ ! -L "${1%/*}" ] &&
        [ -d "$1" ] && return
    echo "cannot make $1" >&2
    false
}

remove_former() { # TMPDIR
    [ -O "${1%/*}" ] && [ ! -L "${1%/*}" ] && cd "${1%/*}" && remove "${1##*/}".*
}

inode_of() { # FOLDER
    [ -L "$1" ] || [ ! -d "$1" ] || { cd "$1" && ls -di .; } 2>/dev/null || true
}

# The next job's guard may replace TMPDIR at any moment, so only the folder with INODE is emptied.
empty_tmpdir() { # TMPDIR INODE
    [ -O "${1%/*}" ] && [ ! -L "${1%/*}" ] && [ ! -L "$1" ] && cd "$1" || return 0
    [ "$(ls -di .)" != "$2" ] || remove ./* .[!.]* ..?*
}

make_home() { # HOME [LINK TARGET]...
    home=$1
    shift
    [ ! -L "$home" ] || rm "$home" || return
    [ -d "$home" ] || mkdir "$home" || return
    while [ $# -gt 0 ]; do
        # shellcheck disable=SC3013 # every sh has -ef
        if [ -e "$2" ] && [ ! "$home/$1" -ef "$2" ]; then
            mkdir -p "$(dirname "$home/$1")"
            mv "$home/$1" "$home/$1.$$" 2>/dev/null # An earlier job may have put a file there.
            ln -s "$2" "$home/$1"
        fi
        shift 2
    done
}

# A persistent runner may still have a home of its own from earlier settings, which is set aside.
link_home() { # HOME ACCOUNT_HOME
    if [ -L "$1" ]; then rm "$1"; elif [ -e "$1" ]; then mv "$1" "$1.$$"; fi && ln -s "$2" "$1"
}

write_file() { printf %s "$2" >"$1"; } # PATH TEXT

# A runner without its ticket or its wrapper only goes without the download cache.
write_ticket() { # PATH TEXT
    if [ -d "${1%/*}" ]; then rm -f "$1"; else mkdir "${1%/*}"; fi && write_file "$@"
    true
} 2>/dev/null

wrap_node() { sh "$1" "$2" 2>/dev/null || true; } # SCRIPT EXTERNALS

# Prints the lines that hold TEXT near the start of the two newest workers' logs.
search_worker_log() { # FOLDER TEXT
    newest=''
    for log in "$1"/_diag/Worker_*.log; do earlier=$newest newest=$log; done
    for log in "$earlier" "$newest"; do
        [ ! -f "$log" ] || head -c 4000000 "$log"
    done | grep -aF "$2" | head -c 100000
}

read_file() { [ ! -f "$1" ] || head -c 100 "$1"; } # PATH

# Prints the listener's output, and then its exit code.
try_listener() { # FOLDER EXPORTS LISTENER
    cd "$1" && remove _diag || return
    (eval "export $2" && exec "$1/$3" --version) 2>&1
    printf '\n%s\n' "$?"
}

# Prints the name and the last BYTES of the newest logs of each kind. A zero byte ends each field.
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

# Runs COMMAND with its output on stderr, kills what COMMAND left running without waiting for the
# daemon, and prints its CPU time and exit code. All that COMMAND starts inherits MARK; see
# hooks/leftovers.sh. PROCESSES limits the user's processes. PROCESSES is 0 unless the runner has
# its user to itself, so it also tells whether all of that user's processes are the runner's.
supervise() { # FOLDER MARK OPEN_FILES PROCESSES UPDATE_WAIT EXPORTS COMMAND...
    folder=$1 mark=$2 open_files=$3 processes=$4 update_wait=$5 exports=$6
    shift 6
    cd "$folder" || return
    [ "$update_wait" = 0 ] || rm -f update.finished
    # The listener lets .env override its environment, and so switch off the guard. Any job can
    # write .env, and config.sh fills it with settings that may since have changed.
    [ ! -f .env ] || mv -f .env .env.ignored || return
    (set_limits; unset OLDPWD && eval "export $exports STABLEHAND_MARK=$mark" && rank && exec "$@") >&2
    code=$?
    case $code in 3 | 4) # The listener has left an updater behind, which is replacing `bin`.
        while [ "$update_wait" -gt 0 ] && [ ! -e update.finished ]; do
            sleep 1
            update_wait=$((update_wait - 1))
        done ;;
    esac
    times
    case $code in 3 | 4) ;; *) kill_leftovers "$mark" "$processes" $$ 0 >/dev/null 2>&1 ;; esac
    echo "$code"
}

# shellcheck disable=SC3045 # dash has -w and -p where other shells have -x and -u.
set_limits() {
    if on_linux; then ulimit -S -x "$mark" || ulimit -S -w "$mark"; fi
    [ "$open_files" -lt 0 ] || ulimit -S -n "$open_files"
    [ "$processes" = 0 ] || ulimit -u "$processes" || ulimit -p "$processes"
} 2>/dev/null

# The runner sets a step's oom_score_adj only after the step has started. A process that the step
# starts before then inherits the listener's score, so the listener is given the steps' score.
rank() { [ -z "$PIPELINE_JOB_OOMSCOREADJ" ] || set_oom_score_adj "$PIPELINE_JOB_OOMSCOREADJ" self; }

# `kill_everything`, `unschedule` and `delete_own_files` are only for a user whose lease the host holds.

# The kernel signals all of a user's processes at once, so none escapes by forking. On macOS that
# includes this shell.
kill_everything() { # UID
    [ "$1" != 0 ] && [ "$(id -u)" = "$1" ] || return
    on_linux || launchctl bootout "user/$1" >/dev/null 2>&1
    kill -KILL -1 2>/dev/null || true
}

# Cancels whatever would start a process for this user later, and prints what it found.
unschedule() { # NAME
    if crontab -r; then echo cron; fi
    for job in $(atq | cut -f 1); do atrm "$job" && echo at; done
    if [ -e "/var/lib/systemd/linger/$1" ]; then
        loginctl --no-ask-password disable-linger "$1"
        echo linger
    fi
    true
} 2>/dev/null

# Deletes what this user owns in the SHARED folders, and what it has changed in its account's home
# since LEASE was written. Prints each of those folders in which a file remains. A folder that holds
# other users' files stays.
delete_own_files() { # UID LEASE ACCOUNT_HOME SHARED...
    uid=$1 lease=$2 home=$3
    shift 3
    if on_linux; then
        ipcrm -a
        for keyring in @u @us "$(keyctl get_persistent @s)"; do keyctl clear "$keyring"; done
    elif own=$(getconf DARWIN_USER_DIR); then
        delete_owned "${own:?}/.." # The system's own agents may make files there again at once.
    fi >/dev/null 2>&1
    for folder in "$@"; do delete_owned "$folder"; done
    [ ! -O "$home" ] || { chmod 700 "$home" && delete_owned "$home" -cnewer "$lease"; }
}

delete_owned() { # FOLDER [TEST]...
    cd "$1" || return 0
    shift
    set -- -xdev -mindepth 1 -user "$uid" "$@"
    [ -n "$(find . "$@" -print -quit)" ] || return 0
    find . "$@" -type d ! -perm -700 -execdir chmod u+rwx {} \;
    find . -depth "$@" -delete
    [ -z "$(find . "$@" \( ! -type d -o ! -perm -700 \) -print -quit)" ] || echo "$PWD"
} 2>/dev/null

interrupt() { kill -INT "$@" 2>/dev/null || true; }

# The interrupted listener fails its job on GitHub, and starts no further step.
end_job() { # LISTENER PID...
    interrupt "$1"
    shift
    kill -KILL "$@" 2>/dev/null || true
}

kill_groups() { # PROCESS_GROUP...
    for group in "$@"; do kill -s KILL -- "-$group" || true; done
} 2>/dev/null

set_oom_score_adj() { # SCORE PID...
    score=$1
    shift
    for pid in "$@"; do echo "$score" >"/proc/$pid/oom_score_adj" || true; done
} 2>/dev/null

# The kernel accepts only ten such changes a second from users other than root, so each is retried.
set_autogroups() { # NICENESS PID...
    niceness=$1
    shift
    for pid in "$@"; do
        for _ in 1 2 3 4 5 6 7 8 9 10; do
            if [ ! -w "/proc/$pid/autogroup" ] || echo "$niceness" >"/proc/$pid/autogroup"; then break; fi
            sleep 0.1
        done
    done
} 2>/dev/null

# Prints a line for each path: which of read, write, enter, own and sticky hold for this user.
rights() {
    for path in "$@"; do
        for right in r w x O k; do
            if test "-$right" "$path"; then printf %s "$right"; fi
        done
        echo
    done
}
