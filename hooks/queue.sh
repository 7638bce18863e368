# shellcheck shell=sh
# Whether a waiting job may start. The daemon works out each figure with app/planner/ledger.py, and
# this script adds them up. One table of cases in the tests holds the two to the same answers.

# decide TICKET ENTRIES [-v NAME=VALUE]... takes the names in slots/ and the limits. It prints:
#
#   VERDICT RUNNING AHEAD SHORTFALLS BLOCKERS...
#
# VERDICT is `start`; `next`, if the job fits but so does a job before it; `short`, if it does not
# fit; or `line`, if the room goes to jobs before it, which are the BLOCKERS. SHORTFALLS is `-`, or
# has RESOURCE:NEEDS:FREE for each limit that binds, with a comma after each. A limit that counts
# jobs is given as RESOURCE:LIMIT:RUNNING.
decide() {
    mine=$1 entries=$2
    shift 2
    ENTRIES=$entries awk -v mine="$mine" "$@" '
    BEGIN {
        # The shares follow `limit`, which `stablehand hooks install` can change with no daemon.
        share_cpus = limit > 0 ? int(total_cpus / limit) : 0
        share_memory = limit > 0 ? int(total_memory / limit) : 0
        by_size = share_cpus > 0 && share_memory > 0
        total["ceiling"] = ceiling
        total["jobs"] = limit
        total["memory"] = total_memory
        total["cpus"] = total["light"] = total_cpus
        used["jobs"] = running = outside_jobs + 0
        used["memory"] = outside_memory
        used["cpus"] = outside_cpus
        used["light"] = outside_light
        loan["memory"] = spare_memory
        loan["cpus"] = spare_cpus

        for (i = split(ENVIRON["ENTRIES"], names, " "); i > 0; i--) {
            split(names[i], field, "[.]")
            if (field[1] == "line") enqueue(names[i])
            else { measure(field[7], field[8]); take(); running++ }
        }

        measure_ticket(mine)
        short = shortfalls()
        for (ahead = 0; ahead < waiting && line[ahead + 1] != mine; ahead++) serve(line[ahead + 1])
        measure_ticket(mine)
        verdict = short != "" ? "short" : !may_start() ? "line" : starting ? "next" : "start"
        print verdict, running, ahead, (short == "" ? "-" : short) blockers
    }

    # This keeps `line` sorted. Each minute of waiting adds 1 to a priority, up to the highest.
    function enqueue(name,    at, raised) {
        waited[name] = field[5] == "" ? 0 : now - field[5]
        raised = field[8] + int(waited[name] / 60)
        priority[name] = raised < top_priority ? raised : top_priority + 0
        place[name] = field[2] + field[3] / 1e8
        for (at = ++waiting; at > 1 && is_before(name, line[at - 1]); at--) line[at] = line[at - 1]
        line[at] = name
    }

    function is_before(one, other) {
        if (priority[one] != priority[other]) return priority[one] > priority[other]
        return place[one] < place[other]
    }

    # Other jobs may pass a job that does not fit, until that job has waited too long.
    function serve(name,    resource) {
        measure_ticket(name)
        if (may_start()) {
            take()
            starting = 1
            blockers = blockers " " name
        } else if (waited[name] >= overtake_limit) {
            for (resource in needs) if (!fits(resource) && !saved[resource]) {
                saved[resource] = 1
                blockers = blockers " " name
            }
        }
    }

    function measure_ticket(name) {
        split(name, field, "[.]")
        measure(field[6], field[7])
    }

    # A figure of 0 stands for an equal share of the machine.
    function measure(cpus, memory) {
        split("", needs)
        if (ceiling > 0) needs["ceiling"] = 1
        if (is_hard + 0 || !by_size) needs["jobs"] = is_share["jobs"] = 1
        if (!by_size) return
        is_share["cpus"] = cpus + 0 <= 0
        is_share["memory"] = memory + 0 <= 0
        needs["memory"] = (is_share["memory"] ? share_memory : memory) + 0
        cpus = (is_share["cpus"] ? share_cpus : cpus) + 0
        needs[cpus < share_cpus / 2 ? "light" : "cpus"] = cpus
        may_borrow = !(is_share["cpus"] && is_share["memory"]) && needs["memory"] <= spare_memory + 0
    }

    # A job that is larger than the whole runs alone.
    function fits(resource) {
        return used[resource] + 0 == 0 ||
            used[resource] + needs[resource] <= total[resource] + (may_borrow ? loan[resource] : 0)
    }

    function is_short(resource) {
        return (resource in needs) && !fits(resource)
    }

    # A limit that is only full of equal shares is left out, since a higher count would shrink them.
    function follows(resource, count) {
        return resource != count && is_share[resource] && is_short(count) &&
            used[resource] == needs[resource] * used[count]
    }

    function shortfalls(    order, i, resource, free, found) {
        split("ceiling jobs memory cpus light", order, " ")
        for (i = 1; i <= 5; i++) {
            resource = order[i]
            if (!is_short(resource) || follows(resource, "ceiling") || follows(resource, "jobs")) continue
            free = total[resource] - used[resource]
            if (i <= 2) found = found sprintf("%s:%d:%d,", resource, total[resource], used[resource])
            else found = found sprintf("%s:%d:%d,", resource, needs[resource], free > 0 ? free : 0)
        }
        return found
    }

    function may_start(    resource) {
        for (resource in needs) if (saved[resource] || !fits(resource)) return 0
        return 1
    }

    function take(    resource) {
        for (resource in needs) used[resource] += needs[resource]
    }'
}
