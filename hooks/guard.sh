#!/bin/sh
# The job-started hook of every runner that Stablehand starts. GitHub may give a runner any job that
# fits its labels, so the pool's rules are enforced here. A job runs only on a clear "allowed".
#
#   STABLEHAND_GUARD_REPOS     lower-case patterns: * is a wildcard, and a leading ! excludes
#   STABLEHAND_GUARD_SELECTED  not empty if the App is installed on selected repos only
#   STABLEHAND_GUARD_EVENTS    event names, or *
#   STABLEHAND_GUARD_REFS      patterns like refs/heads/main, from `branches`; empty for any ref
#   STABLEHAND_GUARD_PUBLIC    allow or refuse
#   STABLEHAND_GUARD_FORKS     allow, approved or refuse
#   STABLEHAND_GUARD_FILES     a folder with the file `repos`: what was known at launch
#   STABLEHAND_GUARD_REFUSAL   a file for the reason, which the runner itself would lose
#   STABLEHAND_GUARD_RECEIPT   a file that must be emptied unless the job may change the kept caches
#   STABLEHAND_KILL_LEFTOVERS  on a persistent runner: `user` if it has its user to itself, or `marked`
#
# A line of `repos` is a repo's id, or * for any repo, and then some of these words:
#
#   served, excluded  whatever it is called by now
#   installed         it is among the App's selected repos
#   private           for events that do not state visibility
#   approved          GitHub makes a maintainer approve an outsider's run from a fork

case $0 in */*) here=${0%/*} ;; *) here=. ;; esac

# matches WORD PATTERNS
matches() {
    for pattern in $2; do
        case $pattern in *[[?\\]*) continue ;; esac
        # shellcheck disable=SC2254 # it is a pattern
        case $1 in $pattern) return 0 ;; esac
    done
    return 1
}

# allows WORD PATTERNS works like `matches`, but a pattern that starts with ! excludes the word.
allows() {
    matches "$1" "$2" || return
    for exclusion in $2; do
        case $exclusion in !*) matches "$1" "${exclusion#!}" && return 1 ;; esac
    done
    return 0
}

has_rules() {
    [ -n "${STABLEHAND_GUARD_REPOS-}" ] && [ -n "${STABLEHAND_GUARD_EVENTS-}" ] &&
        matches "${STABLEHAND_GUARD_PUBLIC-}" 'allow refuse' &&
        matches "${STABLEHAND_GUARD_FORKS-}" 'allow approved refuse'
}

# Prints the words that `repos` has for this job's repo.
known_at_launch() {
    if [ -e "${STABLEHAND_GUARD_FILES-/dev/null}/repos" ]; then
        awk '$1 "" == ENVIRON["GITHUB_REPOSITORY_ID"] || $1 == "*" { $1 = ""; print }' \
            <"$STABLEHAND_GUARD_FILES/repos"
    elif matches "${GITHUB_REPOSITORY_ID-}" "${STABLEHAND_GUARD_PRIVATE_REPOS-}"; then
        echo private # A runner that was started before an upgrade has no `repos` file.
    fi
}

is_served() {
    matches served "$known" && return
    matches excluded "$known" && return 1
    allows "$repo" "$STABLEHAND_GUARD_REPOS"
}

conclude() {
    printf '%s\n' "$1"
    exit
}

# This checks the job's ref against `branches`. `Pool.serves_branch` in the daemon must agree.
judge_ref() {
    ref=${GITHUB_REF-}
    [ "${facts#* }" = own ] ||
        conclude "it may come from a fork, and a fork's branch never matches \`branches\`"
    allows "$ref" "$STABLEHAND_GUARD_REFS" ||
        conclude "${ref:-a run without a branch} is not among this pool's \`branches\`"
    # The rules that protect a branch do not stop a writer from pushing a tag of the same name.
    case $ref in refs/tags/*)
        [ "${ref#refs/tags/}" != "$(default_branch "$GITHUB_EVENT_PATH")" ] ||
            conclude "$ref is a tag with the default branch's name, so \`branches\` refuses it" ;;
    esac
}

# This prints "allowed", or the reason to refuse the job. It runs in a subshell.
judge() {
    set -f
    use_system_tools
    # shellcheck source=hooks/event.sh
    . "$here/event.sh"
    repo=${GITHUB_REPOSITORY-} event=${GITHUB_EVENT_NAME-}
    case $repo in *[[:upper:]]*) repo=$(printf %s "$repo" | tr '[:upper:]' '[:lower:]') ;; esac

    has_rules || conclude "the runner was started without its rules"
    case $repo:$event in :* | *: | *[!a-z0-9_./:-]*)
        conclude "the runner did not name the job's repository and event" ;;
    esac
    known=$(known_at_launch) || conclude "the runner's list of repos could not be read"
    [ -z "${STABLEHAND_GUARD_SELECTED-}" ] || matches installed "$known" ||
        conclude "the App was not installed on $repo when this runner started"
    is_served || conclude "$repo is not among this pool's \`repos\`"
    matches "$event" "$STABLEHAND_GUARD_EVENTS" ||
        conclude "$event is not among this pool's \`events\`"
    facts=$(event_facts "${GITHUB_EVENT_PATH-}") || conclude "the job's event could not be read"
    [ -z "${STABLEHAND_GUARD_REFS-}" ] || judge_ref

    case $STABLEHAND_GUARD_PUBLIC:${facts% *} in
    allow:* | *:private) ;;
    *:public) conclude "$repo is public, and this pool does not set \`allow_public\`" ;;
    *) matches private "$known" || conclude "the event does not show that $repo is private" ;;
    esac
    case $STABLEHAND_GUARD_FORKS:${facts#* } in
    allow:* | *:own) conclude allowed ;;
    *:unknown) conclude "the event does not show whether it comes from a fork" ;;
    refuse:*) conclude "it comes from a fork, and this pool does not set \`allow_forks\`" ;;
    esac
    matches "$event" 'pull_request pull_request_review pull_request_review_comment' ||
        conclude "it comes from a fork, and GitHub asks nobody to approve a $event run"
    matches approved "$known" ||
        conclude "it comes from a fork, and $repo is not known to require approval of outsiders' runs"
    conclude allowed
}

# record_refusal TEXT saves the reason. An empty TEXT clears the reason of an earlier job.
record_refusal() {
    [ -z "${STABLEHAND_GUARD_REFUSAL-}" ] || printf %s "$1" >"$STABLEHAND_GUARD_REFUSAL" || true
} 2>/dev/null

# This succeeds if the job runs the default branch's own code, with no input from anybody else. A
# scheduled run always does, and its event may not name the branch.
is_of_default_branch() (
    use_system_tools
    # shellcheck source=hooks/event.sh
    . "$here/event.sh"
    case $GITHUB_EVENT_NAME in
    schedule) ;;
    push | workflow_dispatch)
        branch=$(default_branch "$GITHUB_EVENT_PATH") && [ -n "$branch" ] &&
            [ "${GITHUB_REF-}" = "refs/heads/$branch" ]
        ;;
    *) false ;;
    esac
)

# The daemon kills leftovers when a job ends, but it may be down, or slower than the next job.
kill_earlier_jobs_leftovers() (
    use_system_tools
    # shellcheck source=hooks/leftovers.sh
    . "$here/leftovers.sh"
    if [ "$STABLEHAND_KILL_LEFTOVERS" = user ]; then owns_user=1; else owns_user=0; fi
    find_worker && inspect "$worker" && kill_leftovers "$STABLEHAND_MARK" $owns_user $$ "$parent"
) 2>/dev/null

# This gives each job of a persistent runner an empty TMPDIR. The backend removes the old folders.
renew_tmpdir() (
    use_system_tools
    mv "$TMPDIR" "$TMPDIR.$$" || true
    umask 077
    mkdir -p "$TMPDIR"
) 2>/dev/null

# This kills the worker, which after a failed hook would still run `always()` and `pre` steps.
refuse() {
    set +e
    trap '' HUP INT PIPE TERM
    use_system_tools
    record_refusal "$1"
    printf '::error title=Refused by Stablehand::This job may not run here: %s.\n' "$1"
    if find_worker; then
        # The worker needs a moment to send the error to GitHub. It starts no step while this hook
        # runs.
        sleep 1
        while is_alive "$worker" "$worker_birth"; do
            # `is_alive` also holds for a process that cannot be seen, which may be a stranger.
            inspect "$worker" && [ "$birth" = "$worker_birth" ] && kill -KILL "$worker" 2>/dev/null
            sleep 0.1 || sleep 1
        done
    fi
    exit 1
}

# This is `refuse` for when common.sh, which has `find_worker`, cannot be used. The hook's parent
# need not be the worker: an operator's hook, or a person's shell, may have called the guard.
# shellcheck disable=SC2046 # split into words on purpose
refuse_without_common() {
    set +e -f
    trap '' HUP INT PIPE TERM
    PATH=/usr/bin:/bin:/usr/sbin:/sbin:/run/current-system/sw/bin
    record_refusal "$1"
    printf '::error title=Refused by Stablehand::%s.\n' "$1"
    ancestor=$PPID
    while [ "$ancestor" -gt 0 ]; do
        if [ -d /proc/self ]; then
            set -- $(awk '$1 == "PPid:" { print $2 }' "/proc/$ancestor/status") \
                $(tr '\0' ' ' <"/proc/$ancestor/cmdline")
        else
            set -- $(ps -ww -o ppid= -o args= -p "$ancestor")
        fi
        # The words are the process's parent and its program, which may be an emulator with options.
        parent=${1:-0} program=${2-}
        while [ $# -gt 3 ] && [ "${3#-}" != "$3" ]; do shift; done
        case "/$program /${3-} " in */Runner.Worker\ *) kill -KILL "$ancestor" && break ;; esac
        ancestor=$parent
    done
    exit 1
} 2>/dev/null

# A full disk can leave common.sh empty or cut short.
# shellcheck source=hooks/common.sh
(. "$here/common.sh" && command -v continue_with) >/dev/null 2>&1 ||
    refuse_without_common "$here/common.sh is missing or damaged"
# shellcheck source=hooks/common.sh
. "$here/common.sh"

# The receipt is emptied first, so that it stays empty whatever goes wrong. app/backends/caches.py
# explains it.
receipt=
if [ -n "${STABLEHAND_GUARD_RECEIPT-}" ]; then
    read -r receipt <"$STABLEHAND_GUARD_RECEIPT" || true
    true >"$STABLEHAND_GUARD_RECEIPT" || refuse "the guard could not protect the kept caches"
fi

verdict=$(judge) || verdict=
[ "$verdict" = allowed ] || refuse "${verdict:-the guard could not check it}"

record_refusal ''
if [ -n "$receipt" ] && is_of_default_branch; then
    printf %s "$receipt" >"$STABLEHAND_GUARD_RECEIPT" || true
fi
[ -z "${STABLEHAND_KILL_LEFTOVERS-}" ] || kill_earlier_jobs_leftovers || true
[ -z "${STABLEHAND_RENEW_TMPDIR-}" ] || renew_tmpdir || true

if [ -n "${STABLEHAND_ADMISSION_DIR-}" ] && [ -r "$here/job-started.sh" ]; then
    # shellcheck source=hooks/job-started.sh
    . "$here/job-started.sh"
fi
continue_with "${STABLEHAND_NEXT_JOB_STARTED-}"
