#!/bin/sh
# The runner starts every Node action through this file, also in a job's container. It adds
# Stablehand's preload, which sends the action's large downloads to the host's cache.
#
# dash drops variables such as INPUT_RESTORE-KEYS, whose names it does not allow. So the preload is
# given the original environment on descriptor 9, and puts them back.
case $0 in /*) stablehand_bin=${0%/*} ;; *) stablehand_bin=./${0%/*} ;; esac
[ -e "$stablehand_bin/node.real" ] || stablehand_bin=$(dirname "$(readlink -f "$0")")
# bash needs a temporary file for this, which it may be unable to write. It drops no variables.
exec 9</dev/null
{ command exec 9<<END; } 2>/dev/null || :
$(PATH=$PATH:/usr/bin:/bin od -An -v -tx1 "/proc/$$/environ")
END
exec "$stablehand_bin/node.real" --require "$stablehand_bin/../../stablehand/preload.js" "$@"
