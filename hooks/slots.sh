# shellcheck shell=sh
# Admission control: a job takes a slot, or is held until the machine has room for it.
#
# All state is in the names of empty files in slots/, and a file counts only while the process that
# it names is alive. So there is no lock for a crash to leave behind.
#
#   line.PLACE.PID.BIRTH.SINCE.CPUS.MEMORY.PRIORITY   a hook that waits
#   slot.SINCE.PID.BIRTH.KIND.HOOK.CPUS.MEMORY        a job that runs; PID is its owner
#   expired.SINCE...                                  the same, once it no longer counts
#
# A hook makes its slot and then checks again that there is room. Of two that do so together, at
# least one sees the other and steps back. Jobs can write there too: no name is trusted.

# shellcheck source=hooks/common.sh
. "${here:?}/common.sh"
# shellcheck source=hooks/job.sh
. "$here/job.sh"
# shellcheck source=hooks/queue.sh
. "$here/queue.sh"

folder=${STABLEHAND_ADMISSION_DIR-}
ticket='' slot='' dead='' question='' reason='' told=''

admit() {
    read_limits || return 0
    prepare && claim=$(size_and_priority "$folder") || return
    arrived=$now
    trap 'rm -f "$ticket"' EXIT
    join_line || return
    if [ "$mode" = enforce ]; then
        wait_for_turn
    else
        look && make_slot || return
        if may_start; then start admitted; else start would_hold; fi
    fi
}

release() {
    read_limits || return 0
    prepare || return
    for entry in slot.*."$owner.$owner_birth".* expired.*."$owner.$owner_birth".*; do
        parse "$entry" || continue
        # The end is recorded first, so that the log never shows the next job starting before it.
        record released "slot.${entry#*.}" "$owner_kind" 0 $((now - number)) "$job"
        rm -f "$entry"
        return
    done
}

# This fails while admission control is off.
read_limits() {
    mode=off
    [ -n "$folder" ] && [ -f "$folder/limits" ] || return
    {
        IFS=' =' read -r _ mode _ limit _ max_wait _ slot_ttl
        IFS=' =' read -r _ is_hard _ ceiling _ overtake_limit _ top_priority
    } <"$folder/limits"
    { [ "$mode" = enforce ] || [ "$mode" = observe ]; } &&
        is_number "$limit" && is_number "$max_wait" && is_number "$slot_ttl"
}

# This reads what only the daemon knows. The figures in `outside` lapse if the daemon dies.
read_machine() {
    total_cpus=0 total_memory=0 expiry=''
    [ ! -f "$folder/sizes" ] || IFS=' =' read -r _ total_cpus _ total_memory <"$folder/sizes"
    [ ! -f "$folder/outside" ] || {
        IFS=' =' read -r _ outside_jobs _ outside_cpus _ outside_memory _ expiry
        IFS=' =' read -r _ outside_light _ spare_cpus _ spare_memory
    } <"$folder/outside"
    is_number "$expiry" && [ "$now" -le "$expiry" ] ||
        outside_jobs=0 outside_cpus=0 outside_memory=0 outside_light=0 spare_cpus=0 spare_memory=0
} 2>/dev/null

prepare() {
    use_system_tools
    set -C
    cd "$folder/slots" && now=$(date +%s) && job=$(describe_job) || return
    if find_worker; then
        owner=$worker owner_birth=$worker_birth owner_kind=worker
    else
        inspect "$PPID" && owner=$PPID owner_birth=$birth owner_kind=fallback
    fi
}

join_line() {
    place=1
    for entry in line.*; do
        parse "$entry" && [ "$number" -ge "$place" ] && place=$((number + 1))
    done
    inspect $$ && ticket=line.$place.$$.$birth.$arrived.$claim && true >"$ticket"
}

wait_for_turn() {
    while look || return; do
        if may_start; then
            make_slot && look || return
            may_start && break
            rm -f "$slot"
        fi
        explain_hold
        if [ -n "$told" ]; then nap "0.$((ahead < 7 ? ahead + 2 : 9))"; else nap 0.05; fi || return
        before=$now
        now=$(date +%s) || return
        if ! read_limits; then
            return 0
        elif [ "$mode" = observe ]; then
            make_slot && start admitted
            return
        elif ! kill -0 $$ 2>/dev/null || ! is_alive "$owner" "$owner_birth"; then
            leave_line abandoned
            return
        elif [ "$now" != "$before" ] && is_cancelled; then
            leave_line cancelled
            return
        elif [ $((now - arrived)) -gt "$max_wait" ]; then
            make_slot && start timed_out
            return
        fi
    done
    start admitted
}

# A new job starts at once if the jobs ahead of it fit too. Jobs that were held start one by one.
may_start() {
    [ "$verdict" = start ] || { [ "$verdict" = next ] && [ -z "$told" ]; }
}

# This sets `verdict`, `running`, `ahead` and `shortfalls`.
# shellcheck disable=SC2086 # split into words on purpose
look() {
    read_machine
    list_entries
    set -- -v "limit=$limit" -v "is_hard=$is_hard" -v "ceiling=$ceiling" \
        -v "overtake_limit=$overtake_limit" -v "top_priority=$top_priority" \
        -v "total_cpus=$total_cpus" -v "total_memory=$total_memory" -v "outside_jobs=$outside_jobs" \
        -v "outside_cpus=$outside_cpus" -v "outside_memory=$outside_memory" \
        -v "outside_light=$outside_light" -v "spare_cpus=$spare_cpus" -v "spare_memory=$spare_memory"
    # `decide` runs awk, so its answer is reused for up to 3 seconds while its input is the same.
    if [ "$question" != "$((now / 3)) $* $entries" ]; then
        question="$((now / 3)) $* $entries"
        answer=$(decide "$ticket" "$entries" -v "now=$now" "$@") || return
    fi
    set -- $answer
    verdict=$1 running=$2 ahead=$3 shortfalls=$4
    shift 4
    # Only the waiting jobs that block this job are checked, since without /proc each check runs ps.
    for entry; do
        parse "$entry" && is_alive "$pid" "$born" && continue
        rm -f "$entry" 2>/dev/null
        dead="$dead $entry "
        look
        return
    done
}

# A hook makes its slot before it leaves the line, so listing the line first overlooks no job.
list_entries() {
    entries=
    for entry in line.*; do
        case $dead in *" $entry "*) continue ;; esac
        parse "$entry" && entries="$entries $entry"
    done
    for entry in slot.*; do
        if [ "$entry" = "$slot" ] || ! parse "$entry"; then
            continue
        elif ! is_alive "$pid" "$born"; then
            rm "$entry" && record_end reaped
        elif [ $((now - number)) -gt "$slot_ttl" ]; then
            mv -f "$entry" "expired.${entry#slot.}" && record_end expired
        else
            entries="$entries $entry"
        fi
    done
    for entry in expired.*; do
        parse "$entry" && ! is_alive "$pid" "$born" && rm -f "$entry"
    done
} 2>/dev/null

# A new reason is printed only once two checks agree, since one check can count a job twice while
# the job has both a ticket and a slot.
explain_hold() {
    last_reason=$reason reason='' rest=${shortfalls#-}
    while [ -n "$rest" ]; do
        figures=${rest%%,*} rest=${rest#*,}
        resource=${figures%%:*} free=${figures##*:} needs=${figures#*:}
        needs=${needs%:*}
        case $resource in
        ceiling | jobs) part="this machine runs $needs at once, with $free running" ;;
        memory) part="it needs $(thousandths "$needs") GB, and $(thousandths "$free") GB is free" ;;
        *) part="it needs $(thousandths "$needs") CPUs, and $(thousandths "$free") are free" ;;
        esac
        reason="$reason$part; "
    done
    reason="${reason:-the free room goes to jobs before it; }$ahead ahead in line"
    [ "$reason" = "$last_reason" ] && [ "$reason" != "$told" ] || return 0
    [ -n "$told" ] || record held "$ticket" "$owner_kind" 0 0 "$job"
    told=$reason
    echo "Stablehand is holding this job: $reason." \
        "It starts when there is room, or in $((arrived + max_wait - now))s."
}

thousandths() {
    printf %d.%d $((($1 + 50) / 1000)) $((($1 + 50) % 1000 / 100))
}

# The runner does not signal a hook when its job is cancelled, so this reads the worker's log.
is_cancelled() {
    [ "$owner_kind" = worker ] || return
    for worker_log in "${worker_path%/*}"/../_diag/Worker_*.log; do :; done
    [ -f "$worker_log" ] &&
        grep -qs '^\[[^]]* INFO Worker] Cancellation/Shutdown message received' "$worker_log"
}

leave_line() {
    record "$1" "$ticket" "$owner_kind" $((now - arrived)) 0 "$job"
    [ "$1" = abandoned ] || echo "Stablehand: the job was cancelled while it was held."
}

make_slot() {
    slot=slot.$now.$owner.$owner_birth.$owner_kind.$$.${claim%.*}
    true >"$slot"
}

# start DECISION
start() {
    waited=$((now - arrived))
    [ -n "$told" ] || [ "$waited" -gt 1 ] || waited=0 # One tick of the clock is not a wait.
    record "$1" "$slot" "$owner_kind" "$waited" 0 "$job"
    case $1:$told in
    would_hold:*) echo "Stablehand would hold this job: it has no room beside $running running." ;;
    timed_out:*) echo "Stablehand: no room came free in ${max_wait}s, so the job starts anyway." ;;
    *:?*) echo "Stablehand: the job starts after being held for ${waited}s." ;;
    esac
}

# This records the end of another job's slot, which is `entry`. If several hooks find that slot at
# once, only the hook that removed or renamed it gets here.
record_end() {
    case $entry in *.worker.*) kind=worker ;; *) kind=fallback ;; esac
    record "$1" "$entry" "$kind" 0 $((now - number)) ''
}

# record DECISION ENTRY OWNER_KIND WAITED RAN JOB. A single short append is never interleaved.
record() {
    [ -f ../admission.ndjson ] && [ ! -L ../admission.ndjson ] || return 0
    printf '{"at":%s,"decision":"%s","entry":"%s","owner_kind":"%s","waited_s":%s,"ran_s":%s%s}\n' \
        "$now" "$1" "$2" "$3" $(($4 > 0 ? $4 : 0)) $(($5 > 0 ? $5 : 0)) "$6" \
        2>/dev/null >>../admission.ndjson || true
}

# This sets `number`, `pid` and `born` from a name in slots/, or fails if no hook would make the name.
parse() {
    case $1 in *[!A-Za-z0-9.:-]*) return 1 ;; esac
    set -- "${1#*.}."
    number=${1%%.*}
    set -- "${1#*.}"
    pid=${1%%.*}
    set -- "${1#*.}"
    born=${1%%.*}
    is_number "$number" && is_number "$pid" && [ "$pid" -gt 0 ]
}

is_number() {
    case $1 in '' | *[!0-9]* | 0?* | ????????????????*) return 1 ;; esac
}

nap() {
    sleep "$1" 2>/dev/null || sleep 1
}
