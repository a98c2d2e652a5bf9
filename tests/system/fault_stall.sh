#!/bin/bash
# The target stalls for two minutes, or connections drop: everyone waits, and nobody is evicted.
# shellcheck source=tests/faults.sh
source "$(dirname "$0")/../faults.sh"

nobody_has_left() {
    local node
    makes_progress 1 2 3
    for node in 1 2 3; do
        eventually "$PATIENCE" has_members "$node" 1,2,3
    done
}

lab_up 3 --size 512M
start_work 1 2 3

step "a connection drops; then all do"
fault drop 2
makes_progress 2
stopwatch "a connection drops"
lab drop all
nobody_has_left

step "a path is cut, and returns"
lab cut 3
eventually "$PATIENCE" sees 1 3 stalled
eventually "$PATIENCE" sees 3 3 stalled
lab heal
nobody_has_left

step "the target stalls"
lab stall
sleep 120
assert sees 1 1 stalled
fault resume
makes_progress 1 2 3
stopwatch "the target resumes after two minutes"
nobody_has_left
nothing_is_lost 1
