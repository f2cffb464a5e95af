#!/bin/sh
# Runs a command, then waits for its attached member to stop.
# A container ends with its first process, which would kill the member before it has handed over.
"$@" &
command=$!
trap 'signalled=yes; kill -TERM "$command" 2>/dev/null' TERM INT
signalled=yes
while [ "$signalled" ]; do
    signalled=
    wait "$command"
    status=$?
done
# The member keeps this file open. BusyBox may have no flock, so the shell itself looks.
member_runs() {
    for file in /proc/[0-9]*/fd/*; do
        [ "$file" -ef "$COORDKIT_DATA_DIR/attach/running" ] && return 0
    done
    return 1
}
tries=150
while member_runs && [ $((tries -= 1)) -gt 0 ]; do sleep 0.1; done
exit "$status"
