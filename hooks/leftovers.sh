# shellcheck shell=sh
# Kills the processes that a runner's jobs have left, wherever they have moved to. The guard, the
# shell that supervises the listener, and the daemon all use this, as the job's own user.
#
# A process belongs to the runner if the runner has its user to itself, if the process has inherited
# the runner's mark, or if it is in the runner's session. On Linux the mark is the soft limit on file
# locks, which the kernel ignores: unlike a variable, that survives `env -i` and servers that rewrite
# their title. On macOS it is the variable STABLEHAND_MARK.

# kill_leftovers MARK OWNS_USER MEMBER SPARED
#
# MEMBER is a live process in the runner's session. SPARED is left alone, with its ancestors and its
# descendants. Either may be 0. While SPARED runs a job other than the caller's, nothing is killed
# and the call fails, because what that job has detached looks like any other leftover. It also fails
# if SPARED has ended, since a listener that updates itself leaves its updater running.
kill_leftovers() (
    # Leftovers may fork meanwhile, so look again until no new one is found.
    killed=
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        pids=$(process_table "$1" | choose_leftovers "$2" "$3" "$4") || exit
        [ -n "$pids" ] && [ "$pids" != "$killed" ] || exit 0
        killed=$pids
        # shellcheck disable=SC2086 # Each pid is a word.
        kill -KILL $pids 2>/dev/null || true
    done
    echo "its processes keep forking" >&2
    exit 1
)

# process_table MARK prints a line for each live process: PID PARENT SESSION IS_MINE IS_MARKED IS_WORKER.
# On macOS the process group stands in for the session, which ps does not tell.
process_table() {
    if [ -d /proc/self ]; then
        printf '%s\n' /proc/[0-9]* | awk -v mark="$1" -v me="$(id -u)" '
        {
            folder = $0
            split("", status)
            while ((getline <(folder "/status")) > 0) status[$1] = $2
            close(folder "/status")
            if (status["State:"] == "" || (status["State:"] == "Z" && status["Threads:"] == 1)) next
            mine = status["Uid:"] == me
            marked = 0
            while (mine && (getline <(folder "/limits")) > 0)
                if (/^Max file locks/) marked = $4 "" == mark ""
            close(folder "/limits")
            is_worker = status["Name:"] == "Runner.Worker"
            print status["Pid:"], status["PPid:"], status["NSsid:"] + 0, mine, marked, is_worker
        }'
    else
        ps -axEww -o pid=,ppid=,pgid=,ruid=,stat=,command= | awk -v mark="$1" -v me="$(id -u)" '
        $5 !~ /^Z/ {
            marked = index($0, " STABLEHAND_MARK=" mark) > 0
            print $1, $2, $3, $4 == me, marked, $6 ~ /\/Runner[.]Worker$/
        }'
    fi
}

# choose_leftovers OWNS_USER MEMBER SPARED reads a process table, and prints the pids to kill.
choose_leftovers() {
    awk -v owns_user="$1" -v member="$2" -v spared="$3" -v caller=$$ '
    { parent[$1] = $2; session[$1] = $3; mine[$1] = $4; marked[$1] = $5; is_worker[$1] = $6 }

    END {
        if (spared && !(spared in parent)) exit 1
        runners_session = member in session ? session[member] : 0
        for (pid in mine) {
            if (!mine[pid] || is_related(pid, caller)) continue
            if (is_related(pid, spared)) {
                if (is_worker[pid]) exit 1
            } else if (owns_user || marked[pid] || (runners_session && session[pid] == runners_session))
                leftovers = leftovers " " pid
        }
        printf "%s", leftovers
    }

    function is_related(one, other) { return descends(one, other) || descends(other, one) }

    # The step count ends a cycle of parents, which a pid reused during the listing could create.
    function descends(pid, ancestor,    steps) {
        for (; pid in parent && steps++ <= NR; pid = parent[pid]) if (pid == ancestor) return 1
        return 0
    }'
}
