#!/bin/sh
# Frees the job's slot. That happens in a subshell, so that no fault in it can fail the job.

case $0 in */*) here=${0%/*} ;; *) here=. ;; esac

# shellcheck source=hooks/slots.sh
(set +e && . "$here/slots.sh" && release) </dev/null ||
    echo "Stablehand: this job's slot could not be freed, and lapses when the job ends."

if [ -n "${STABLEHAND_NEXT_JOB_COMPLETED-}" ]; then
    # shellcheck source=hooks/common.sh
    . "$here/common.sh"
    continue_with "$STABLEHAND_NEXT_JOB_COMPLETED"
fi
