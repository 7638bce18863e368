#!/bin/sh
# Takes a slot for the job, and holds the job while this machine is at its limit.
# That happens in a subshell, so that no fault in it can fail the job.

case $0 in */*) here=${0%/*} ;; *) here=. ;; esac

# shellcheck source=hooks/slots.sh
(set +e && . "$here/slots.sh" && admit) </dev/null ||
    echo "Stablehand: admission control is not working here, so this job starts without a slot."

if [ -n "${STABLEHAND_NEXT_JOB_STARTED-}" ]; then
    # shellcheck source=hooks/common.sh
    . "$here/common.sh"
    continue_with "$STABLEHAND_NEXT_JOB_STARTED"
fi
