#!/bin/sh
# The job-started hook of every runner that Stablehand starts. GitHub may give a runner any job that
# fits its labels, so the pool's rules are enforced here. A job runs only on a clear "allowed".
#
#   STABLEHAND_GUARD_REPOS          lower-case patterns, in which only * is special
#   STABLEHAND_GUARD_EVENTS         event names, or *
#   STABLEHAND_GUARD_PUBLIC         allow or refuse
#   STABLEHAND_GUARD_FORKS          allow or refuse
#   STABLEHAND_GUARD_PRIVATE_REPOS  ids of private repos, for events that do not state visibility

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
        matches "${STABLEHAND_GUARD_FORKS-}" 'allow refuse'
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
    repo=$(printf %s "${GITHUB_REPOSITORY-}" | tr '[:upper:]' '[:lower:]')
    event=${GITHUB_EVENT_NAME-}

    has_rules || conclude "the runner was started without its rules"
    case $repo:$event in :* | *: | *[!a-z0-9_./:-]*)
        conclude "the runner did not name the job's repository and event" ;;
    esac
    matches "$repo" "$STABLEHAND_GUARD_REPOS" ||
        conclude "$repo is not among this pool's \`repos\`"
    matches "$event" "$STABLEHAND_GUARD_EVENTS" ||
        conclude "$event is not among this pool's \`events\`"
    facts=$(event_facts "${GITHUB_EVENT_PATH-}") || conclude "the job's event could not be read"

    case $STABLEHAND_GUARD_PUBLIC:${facts% *} in
    allow:* | *:private) ;;
    *:public) conclude "$repo is public, and this pool does not set \`allow_public\`" ;;
    *) matches "${GITHUB_REPOSITORY_ID-}" "${STABLEHAND_GUARD_PRIVATE_REPOS-}" ||
        conclude "the event does not show that $repo is private" ;;
    esac
    case $STABLEHAND_GUARD_FORKS:${facts#* } in
    allow:* | *:own) conclude allowed ;;
    *:fork) conclude "it comes from a fork, and this pool does not set \`allow_forks\`" ;;
    *) conclude "the event does not show whether it comes from a fork" ;;
    esac
}

# After a hook that merely fails, the worker still runs `always()` steps and actions' `pre` steps.
refuse() {
    set +e
    trap '' HUP INT PIPE TERM
    use_system_tools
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
    echo "::error title=Refused by Stablehand::$here/common.sh is missing."
    kill -KILL "$PPID"
    exit 1
fi
# shellcheck source=hooks/common.sh
. "$here/common.sh"

verdict=$(judge) || verdict=
[ "$verdict" = allowed ] || refuse "${verdict:-the guard could not check it}"

if [ -n "${STABLEHAND_ADMISSION_DIR-}" ] && [ -r "$here/job-started.sh" ]; then
    # shellcheck source=hooks/job-started.sh
    . "$here/job-started.sh"
fi
