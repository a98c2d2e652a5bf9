#!/bin/bash
# Two nodes split, and both keep quorum: the disk decides.
# shellcheck source=tests/faults.sh
source "$(dirname "$0")/../faults.sh"

has_a_loser() {
    has_exited "${worker[1]}" || has_exited "${worker[2]}"
}

lab_up 2 --size 512M --two-node
start_work 1 2
fault partition 1
eventually "$PATIENCE" has_a_loser
winner=1 loser=2
! has_exited "${worker[1]}" || winner=2 loser=1
takes_over "$winner" "$loser"
stopwatch "two nodes split" 15
has_stopped "$loser" fenced
assert has_members "$winner" "$winner"

step "the heal changes nothing"
lab heal
eventually "$PATIENCE" lab run 1 sh -c 'corosync-quorumtool -s | grep -q "Nodes: *2"'
assert_refused "input/output error" ls "${mnt[loser]}"
nothing_is_lost "$winner"

step "the loser mounts again"
lab mount "$loser"
env -C "${mnt[loser]}" witness verify "$scratch"/ledger*
