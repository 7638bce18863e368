#!/bin/bash
# Registers this folder as a runner, or with `remove` undoes that.
root=$(dirname "$(readlink -f "$0")")

if [ "$(id -u)" = 0 ] && [ -z "$RUNNER_ALLOW_RUNASROOT" ]; then
    echo "Must not run with sudo"
    exit 1
fi

cd "$root" || exit 1
echo "$PATH" >.path
touch .env
if [ -n "$LANG" ] && ! grep -q '^LANG=' .env; then
    echo "LANG=$LANG" >>.env
fi

if [ "$1" = remove ]; then
    exec bin/Runner.Listener "$@"
fi
exec bin/Runner.Listener configure "$@"
