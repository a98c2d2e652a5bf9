#!/bin/bash
# A cluster is shut down one node after another, so the last has no quorum.
# shellcheck source=tests/faults.sh
source "$(dirname "$0")/../faults.sh"

lab_up 3 --size 512M --token 1000 -o commit=3600

step "the log says when quorum returns"
lab umount 1,2
lab kill 1,2 corosync
eventually "$PATIENCE" has_logged 3 "waiting for the cluster to regain quorum"
lab start 2
eventually "$PATIENCE" has_logged 3 "the cluster has quorum again"

step "the last node unmounts without quorum"
within "$PATIENCE" cp /bin/bash "${mnt[3]}/unsynced"
echo old >"${mnt[3]}/mapped"
mapped_store "${mnt[3]}/mapped" new >stored &
mapper=$!
eventually "$PATIENCE" test -s stored
lab kill 2 corosync
eventually "$PATIENCE" status_is 3 '.quorum | not'
sleep 3 # for its lease to run out
kill -KILL "$mapper"
wait "$mapper" 2>/dev/null || true
start_stopwatch
within "$PATIENCE" umount.shoal "${mnt[3]}"
stopwatch "an unmount without quorum" 20
assert has_logged 3 "unmounting without the cluster"

step "and has lost only what it could not write without a lock, which it names"
lab start 1,2
lab mount 1
assert cmp /bin/bash "${mnt[1]}/unsynced"
[[ $(<"${mnt[1]}/mapped") == new ]] || assert has_logged 3 "/mapped: recent changes to it may be lost"
refute has_logged 1 "recovered slot"
