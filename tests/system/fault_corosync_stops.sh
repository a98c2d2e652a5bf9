#!/bin/bash
# corosync is stopped in order, as by systemctl. The other nodes then see the mount leave the group at
# once, and must let it park.
# shellcheck source=tests/faults.sh
source "$(dirname "$0")/../faults.sh"
usual_options=

lab_up 3 --size 512M

start_work 1 2 3
corosync=$(lab pid 1 corosync)
kill -TERM "$corosync"
eventually "$PATIENCE" sees 2 1 parked
eventually "$PATIENCE" has_exited "$corosync"
makes_progress 2 3
lab start 1
makes_progress 1
assert locks_are 2 1 held
refute has_logged 2 "recovered slot"
nothing_is_lost 2
