#!/bin/bash
# Starts the listener, starts it again after an update, and hides most of its exit statuses.
root=$(dirname "$(readlink -f "$0")")

if [ "$(id -u)" = 0 ] && [ -z "$RUNNER_ALLOW_RUNASROOT" ]; then
    echo "Must not run interactively with sudo"
    [ -z "$RUNNER_MANUALLY_TRAP_SIG" ]
    exit
fi

listen() {
    if [ -z "$RUNNER_MANUALLY_TRAP_SIG" ]; then
        "$root/bin/Runner.Listener" run "$@"
        return
    fi
    set -m
    "$root/bin/Runner.Listener" run "$@" &
    trap 'kill -INT -$!; wait $!; exit 130' INT
    trap 'kill -INT -$!; wait $!; exit 143' TERM
    wait $!
}

# The real script writes a helper here on each start, so it too needs a writable root.
touch "$root/run-helper.sh" || exit 1
while true; do
    listen "$@"
    case $? in
    2) sleep 5 ;;
    3 | 4) rm -f update.finished ;;
    7) [ "$ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE" = 1 ] && exit 7 || exit 0 ;;
    *) exit 0 ;;
    esac
done
