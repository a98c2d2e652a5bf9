#!/bin/bash
# All nodes race, with every kind of call, while their daemons and corosyncs are restarted in turn.
# No call may fail, and every invariant of `stress` must hold.
# Too slow for CI.
# shellcheck source=tests/faults.sh
source "$(dirname "$0")/../faults.sh"
usual_options=

lab_up 3 --size 2G --token 1000
stress "${SEED:-1}" 60 "${mnt[@]}" &
racer=$!
for ((turn = 0; ; turn++)); do
    node=$((turn % 3 + 1))
    ! has_exited "$racer" || break
    if ((turn % 4 == 3)); then
        step "corosync is restarted on node $node"
        lab kill "$node" corosync
        lab start "$node"
        eventually "$PATIENCE" has_members "$node" 1,2,3 2>/dev/null
    else
        step "the daemon of node $node is restarted"
        shoalctl restart "${mnt[node]}"
    fi
done
wait_all "$racer"
for node in 1 2 3; do
    assert status_is "$node" '.losses.count == 0'
done
