# shellcheck shell=sh
# Admission control: first come, first served, and never more jobs than the limit.
#
# There is no lock for a crash to leave behind. This is Lamport's bakery, kept in the names of empty
# files in slots/, each of which counts only while the process that it names is alive:
#
#   door.0.PID.BIRTH                  a hook that is drawing its number
#   line.NUMBER.PID.BIRTH             a hook that waits
#   slot.SINCE.PID.BIRTH.KIND.HOOK    a job that runs; PID is its owner
#
# A hook makes its next file before it removes the last, and the others look in that same order,
# so nobody is overlooked. Jobs can write there too: no file is opened, and no name is trusted.

# shellcheck source=hooks/common.sh
. "${here:?}/common.sh"

folder=${STABLEHAND_ADMISSION_DIR-}
running=0 ahead=0 held=''

admit() {
    read_limits || return 0
    prepare || return
    arrived=$now
    if [ "$mode" = enforce ]; then
        trap 'rm -f "$door" "${ticket-}"' EXIT
        join_line && wait_for_turn
    else
        count_running
        if has_room; then take_slot admitted; else take_slot would_hold; fi
    fi
}

release() {
    read_limits || return 0
    prepare || return
    for entry in slot.*."$owner.$owner_birth".*; do
        parse "$entry" || continue
        # Recorded first, so that the log never shows the next job starting before this one ends.
        record released "$entry" "$owner_kind" 0 $((now - number)) "$job"
        rm -f "$entry"
        return
    done
}

# Fails while admission control is off.
read_limits() {
    mode=off
    [ -n "$folder" ] && [ -f "$folder/limits" ] &&
        IFS=' =' read -r _ mode _ limit _ max_wait _ slot_ttl <"$folder/limits" &&
        { [ "$mode" = enforce ] || [ "$mode" = observe ]; } &&
        is_number "$limit" && is_number "$max_wait" && is_number "$slot_ttl"
}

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
    inspect $$ || return
    door=door.0.$$.$birth
    true >"$door" || return
    place=1
    for entry in line.*; do
        parse "$entry" && [ "$number" -ge "$place" ] && place=$((number + 1))
    done
    ticket=line.$place.${door#door.0.}
    true >"$ticket" && rm -f "$door"
}

wait_for_turn() {
    until is_our_turn; do
        # One look can catch a neighbour between two files, and count it twice.
        if [ -z "${looked-}" ]; then looked=yes && nap 0.05 && continue; fi
        [ -n "$held" ] || announce_hold
        nap "0.$((ahead < 7 ? ahead + 2 : 9))" || return
        before=$now
        now=$(date +%s) || return
        if ! read_limits; then
            return 0
        elif [ "$mode" = observe ]; then
            break
        elif ! kill -0 $$ 2>/dev/null || ! is_alive "$owner" "$owner_birth"; then
            leave_line abandoned
            return
        elif [ "$now" != "$before" ] && is_cancelled; then
            leave_line cancelled
            return
        elif [ $((now - arrived)) -gt "$max_wait" ]; then
            count_running
            take_slot timed_out
            return
        fi
    done
    take_slot admitted
}

# A newcomer need not queue if there is room for all before it too. Held jobs go one by one.
is_our_turn() {
    count_ahead
    [ -z "$held" ] || [ "$ahead" -eq 0 ] || return
    count_running
    has_room
}

has_room() {
    [ $((running + ahead)) -lt "$limit" ]
}

# One live hook ahead is reason enough to wait, so the rest are not examined.
count_ahead() {
    ahead=0
    for entry in door.* line.*; do
        parse "$entry" || continue
        [ "$number" -lt "$place" ] || { [ "$number" -eq "$place" ] && [ "$pid" -lt $$ ]; } ||
            continue
        if [ "$ahead" -gt 0 ] || is_alive "$pid" "$born"; then
            ahead=$((ahead + 1))
        else
            rm -f "$entry" 2>/dev/null
        fi
    done
}

count_running() {
    running=$(jobs_outside)
    for entry in slot.*; do
        parse "$entry" || continue
        if ! is_alive "$pid" "$born"; then
            reclaim reaped
        elif [ $((now - number)) -gt "$slot_ttl" ]; then
            reclaim expired
        else
            running=$((running + 1))
        fi
    done
}

# Jobs in containers cannot take slots. The daemon counts them, and its word lapses if it dies.
jobs_outside() {
    if [ -f "$folder/outside" ] && IFS=' =' read -r _ count _ expiry <"$folder/outside" &&
        is_number "$count" && is_number "$expiry" && [ "$now" -le "$expiry" ]; then
        echo "$count"
    else
        echo 0
    fi
}

announce_hold() {
    held=yes
    record held "$ticket" "$owner_kind" 0 0 "$job"
    echo "Stablehand is holding this job: this machine runs $limit at once, with $running running" \
        "and $ahead ahead in line. It starts when a slot is free, or after ${max_wait}s."
}

# The runner does not signal a hook when its job is cancelled, but the worker's own log tells.
is_cancelled() {
    [ "$owner_kind" = worker ] || return
    for diary in "${worker_path%/*}"/../_diag/Worker_*.log; do :; done
    [ -f "$diary" ] &&
        grep -qs '^\[[^]]* INFO Worker] Cancellation/Shutdown message received' "$diary"
}

leave_line() {
    record "$1" "$ticket" "$owner_kind" $((now - arrived)) 0 "$job"
    [ "$1" = abandoned ] || echo "Stablehand: the job was cancelled while it was held."
}

take_slot() {
    slot=slot.$now.$owner.$owner_birth.$owner_kind.$$
    true >"$slot" || return
    record "$1" "$slot" "$owner_kind" $((now - arrived)) 0 "$job"
    case $1:$held in
    would_hold:*) echo "Stablehand would hold this job: $running running, of $limit at most." ;;
    timed_out:*) echo "Stablehand: no slot came free in ${max_wait}s, so the job starts anyway." ;;
    *:yes) echo "Stablehand: the job starts after being held for $((now - arrived))s." ;;
    esac
}

# Frees the slot that was parsed last. Of several hooks that try, one succeeds and records it.
reclaim() {
    rm "$entry" 2>/dev/null || return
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

# The job's names, as further members of a JSON object.
describe_job() {
    awk '
    function member(name, variable,    text) {
        text = substr(ENVIRON[variable], 1, 140)
        gsub(/[\001-\037\177]/, " ", text)
        gsub(/["\\]/, "_", text)
        printf ",\"%s\":\"%s\"", name, text
    }
    BEGIN {
        member("runner", "RUNNER_NAME")
        member("repo", "GITHUB_REPOSITORY")
        member("run_id", "GITHUB_RUN_ID")
        member("job", "GITHUB_JOB")
    }'
}

# Sets `number`, `pid` and `born` from a name in slots/, or fails if no hook would have made it.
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
