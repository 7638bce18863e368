#!/bin/sh
# A hand-registered runner's .env names a copy of this script, which lies in the runner's own folder
# under the name of the hook that it stands for. A runner fails its job when its hook is missing, so
# this copy lets jobs run even after Stablehand's own folder has gone.

case $0 in */*) here=${0%/*} ;; *) here=. ;; esac
shared=${STABLEHAND_ADMISSION_DIR-}/hooks

if [ -r "$shared/${0##*/}" ] && [ -r "$shared/common.sh" ]; then
    exec /bin/sh -e "$shared/${0##*/}"
fi

case $0 in
*started.sh) next=${STABLEHAND_NEXT_JOB_STARTED-} ;;
*) next=${STABLEHAND_NEXT_JOB_COMPLETED-} ;;
esac
if [ -n "$next" ]; then
    # shellcheck source=hooks/common.sh
    . "$here/common.sh"
    continue_with "$next"
fi
