# shellcheck shell=sh
# These functions find the names, the size and the priority of the job that a hook runs for.

# shellcheck source=hooks/event.sh
. "${here:?}/event.sh"

# This prints the job's runner, repo, run id and key as JSON members, each after a comma.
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

# size_and_priority FOLDER prints MILLICPUS.MEGABYTES.PRIORITY, where a size of 0 is an equal share.
# app/job_hooks/policy.py writes the two files, and describes them.
size_and_priority() {
    sizes=/dev/null rules=/dev/null branch=
    [ ! -f "$1/sizes" ] || sizes=$1/sizes
    if [ -f "$1/priorities" ] && [ -s "$1/priorities" ]; then
        rules=$1/priorities
        # A branch counts only for the repo's own code, since anybody can call a fork's branch
        # `main`.
        case $(event_facts "${GITHUB_EVENT_PATH-}" 2>/dev/null) in
        *own) branch=${GITHUB_HEAD_REF:-${GITHUB_REF_NAME-}} ;;
        esac
    fi
    BRANCH=$branch awk -F '\t' '
    part == "sizes" && $1 "" == ENVIRON["GITHUB_REPOSITORY_ID"] &&
        $2 "" == ENVIRON["GITHUB_WORKFLOW"] && $3 "" == ENVIRON["GITHUB_JOB"] {
        cpus = $4; memory = $5; labels = $6
    }

    part == "rules" && priority == "" &&
        allows($2, ENVIRON["GITHUB_REPOSITORY"]) && allows($3, ENVIRON["GITHUB_WORKFLOW"]) &&
        allows($4, ENVIRON["BRANCH"]) && allows($5, ENVIRON["GITHUB_EVENT_NAME"]) &&
        has_labels($6) { priority = $1 }

    END {
        if (ENVIRON["STABLEHAND_POOL_MILLICPUS"]) cpus = ENVIRON["STABLEHAND_POOL_MILLICPUS"]
        if (ENVIRON["STABLEHAND_POOL_MEGABYTES"]) memory = ENVIRON["STABLEHAND_POOL_MEGABYTES"]
        printf "%d.%d.%d", cpus, memory, priority
    }

    function allows(list, name,    patterns, count, i, wanted, found) {
        if (list == "") return 1
        if (name == "") return 0
        count = split(tolower(list), patterns, "\037")
        for (i = 1; i <= count; i++) {
            if (substr(patterns[i], 1, 1) != "!") {
                wanted = 1
                found = found || matches(patterns[i], tolower(name))
            } else if (matches(substr(patterns[i], 2), tolower(name))) return 0
        }
        return found || !wanted
    }

    # In a pattern, * matches any text, and no other character is special.
    function matches(pattern, name,    parts, count, i, at) {
        count = split("\n" pattern "\n", parts, "[*]+")
        name = "\n" name "\n"
        for (i = 1; i <= count; i++) {
            if (!(at = index(name, parts[i]))) return 0
            name = substr(name, at + length(parts[i]))
        }
        return 1
    }

    function has_labels(list,    wanted, i) {
        for (i = split(list, wanted, "\037"); i > 0; i--)
            if (!index("\037" labels "\037", "\037" wanted[i] "\037")) return 0
        return 1
    }
    ' part=sizes "$sizes" part=rules "$rules"
}
