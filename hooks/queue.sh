# shellcheck shell=sh
# Whether a waiting job may start. The rules are the planner's, as far as a hook can know them.

# decide TICKET ENTRIES [-v NAME=VALUE]... takes the names in slots/ and the limits. It prints:
#
#   VERDICT RUNNING AHEAD NEEDS FREE BLOCKERS...
#
# VERDICT is `start`; `next`, if it fits but so does a job before it; what is short (`jobs`,
# `memory` or `cpus`); or `line`, if the room goes to jobs before it, which are the BLOCKERS.
# For `jobs`, NEEDS and FREE give way to the limit and the count that has reached it.
decide() {
    mine=$1 entries=$2
    shift 2
    ENTRIES=$entries awk -v mine="$mine" "$@" '
    BEGIN {
        by_size = total_cpus > 0 && total_memory > 0
        total["jobs"] = by_size && !is_hard ? 1e9 : limit
        total["slots"] = ceiling > 0 ? ceiling : 1e9
        total["memory"] = total_memory
        total["cpus"] = total["light"] = total_cpus
        used["jobs"] = outside_jobs
        used["memory"] = outside_memory
        used["cpus"] = outside_cpus

        for (i = split(ENVIRON["ENTRIES"], names, " "); i > 0; i--) {
            split(names[i], field, "[.]")
            if (field[1] == "line") enqueue(names[i])
            else { measure(field[7], field[8]); take() }
        }
        running = used["jobs"] + 0

        measure_ticket(mine)
        verdict = shortage()
        if (verdict == "slots" || verdict == "jobs") {
            figures = total[verdict] " " used[verdict]
            verdict = "jobs"
        } else figures = verdict == "" ? "0 0" : sprintf("%d %d", needs[verdict], free(verdict))
        for (ahead = 0; ahead < waiting && line[ahead + 1] != mine; ahead++) serve(line[ahead + 1])
        measure_ticket(mine)
        if (verdict == "light") verdict = "cpus"
        if (verdict == "") verdict = !may_start() ? "line" : starting ? "next" : "start"
        print verdict, running, ahead, figures blockers
    }

    # Keeps `line` sorted. Each minute of waiting adds 1 to a priority, up to the highest.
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

    # Others may pass a job that does not fit, until it has waited too long.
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

    # The CPUs of light jobs add up apart from the rest, so that a lint never waits for a build.
    function measure(cpus, memory,    share) {
        split("", needs)
        needs["jobs"] = needs["slots"] = 1
        if (!by_size) return
        share = total_cpus / limit
        needs["memory"] = memory + 0 > 0 ? memory + 0 : total_memory / limit
        cpus = cpus + 0 > 0 ? cpus + 0 : share
        needs[cpus < share / 2 ? "light" : "cpus"] = cpus
    }

    # What is larger than the whole runs alone.
    function fits(resource) {
        return !used[resource] || used[resource] + needs[resource] <= total[resource] + 0.001
    }

    function free(resource) {
        return used[resource] < total[resource] + 0 ? total[resource] - used[resource] : 0
    }

    function shortage(    order, i) {
        split("slots jobs memory cpus light", order, " ")
        for (i = 1; i <= 5; i++) if ((order[i] in needs) && !fits(order[i])) return order[i]
        return ""
    }

    function may_start(    resource) {
        for (resource in needs) if (saved[resource] || !fits(resource)) return 0
        return 1
    }

    function take(    resource) {
        for (resource in needs) used[resource] += needs[resource]
    }'
}
