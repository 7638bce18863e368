#!/bin/sh
# The job-started hook of every runner that Stablehand starts. GitHub may give a runner any job that
# fits its labels, so the pool's rules are enforced here. A job runs only on a clear "allowed".
#
#   STABLEHAND_GUARD_REPOS    lower-case patterns: * is a wildcard, and a leading ! excludes
#   STABLEHAND_GUARD_EVENTS   event names, or *
#   STABLEHAND_GUARD_PUBLIC   allow or refuse
#   STABLEHAND_GUARD_FORKS    allow, approved or refuse
#   STABLEHAND_GUARD_FILES    a folder with the file `repos`: what was known at launch
#   STABLEHAND_GUARD_REFUSAL  a file for the reason, which the runner itself would lose
#
# A line of `repos` is a repo's id, or * for any repo, and then some of these words:
#
#   served, excluded  whatever it is called by now
#   private           for events that do not state visibility
#   approved          GitHub makes a maintainer approve each run from a fork

case $0 in */*) here=${0%/*} ;; *) here=. ;; esac

# matches WORD PATTERNS
matches() {
    for pattern in $2; do
        case $pattern in *[][?\\]*) continue ;; esac
        # shellcheck disable=SC2254 # it is a pattern
        case $1 in $pattern) return 0 ;; esac
    done
    return 1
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
        echo private # a runner that was started before an upgrade has no such file
    fi
}

is_served() {
    matches served "$known" && return
    matches excluded "$known" && return 1
    matches "$repo" "$STABLEHAND_GUARD_REPOS" || return
    for exclusion in $STABLEHAND_GUARD_REPOS; do
        case $exclusion in !*) matches "$repo" "${exclusion#!}" && return 1 ;; esac
    done
    return 0
}

conclude() {
    printf '%s\n' "$1"
    exit
}

# Prints "allowed", or why not. It runs in a subshell.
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
    is_served || conclude "$repo is not among this pool's \`repos\`"
    matches "$event" "$STABLEHAND_GUARD_EVENTS" ||
        conclude "$event is not among this pool's \`events\`"
    facts=$(event_facts "${GITHUB_EVENT_PATH-}") || conclude "the job's event could not be read"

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
        conclude "it comes from a fork, and $repo is not known to require approval of every such run"
    conclude allowed
}

# record_refusal TEXT. No text clears what an earlier job on this runner left.
record_refusal() {
    [ -z "${STABLEHAND_GUARD_REFUSAL-}" ] || printf %s "$1" >"$STABLEHAND_GUARD_REFUSAL" || true
} 2>/dev/null

# A persistent runner's jobs would share one. The backend removes the old ones.
renew_tmpdir() (
    use_system_tools
    mv "$TMPDIR" "$TMPDIR.$$" || true
    umask 077
    mkdir -p "$TMPDIR"
) 2>/dev/null

# After a hook that merely fails, the worker still runs `always()` steps and actions' `pre` steps.
refuse() {
    set +e
    trap '' HUP INT PIPE TERM
    use_system_tools
    record_refusal "$1"
    printf '::error title=Refused by Stablehand::This job may not run here: %s.\n' "$1"
    if find_worker; then
        sleep 1 # for the worker to pass that line on; it starts nothing while we run
        while is_alive "$worker" "$worker_birth"; do
            kill -KILL "$worker" 2>/dev/null
            sleep 0.1 || sleep 1
        done
    fi
    exit 1
}

if [ ! -r "$here/common.sh" ]; then
    record_refusal "$here/common.sh is missing"
    echo "::error title=Refused by Stablehand::$here/common.sh is missing."
    kill -KILL "$PPID"
    exit 1
fi
# shellcheck source=hooks/common.sh
. "$here/common.sh"

verdict=$(judge) || verdict=
[ "$verdict" = allowed ] || refuse "${verdict:-the guard could not check it}"

record_refusal ''
[ -z "${STABLEHAND_RENEW_TMPDIR-}" ] || renew_tmpdir || true

if [ -n "${STABLEHAND_ADMISSION_DIR-}" ] && [ -r "$here/job-started.sh" ]; then
    # shellcheck source=hooks/job-started.sh
    . "$here/job-started.sh"
fi
continue_with "${STABLEHAND_NEXT_JOB_STARTED-}"
