#!/bin/bash
# One node loses its path to the disk, and the others evict it long before its disk_timeout.
# shellcheck source=tests/faults.sh
source "$(dirname "$0")/../faults.sh"

lab_up 3 --size 512M

start_work 1 2 3
fault cut 1
takes_over 2 1
stopwatch "a node loses its path" 30
assert grep -q "evicting node 1, whose heartbeat has not reached the disk" "$(lab log 2)" "$(lab log 3)"
lab heal
has_stopped 1 "evicted|fenced"
assert has_members 2 2,3
nothing_is_lost 2
