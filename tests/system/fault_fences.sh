#!/bin/bash
# Each method of fencing but reservations, through real mounts.
# shellcheck source=tests/faults.sh
source "$(dirname "$0")/../faults.sh"

# mount_directly NODE DEVICE
mount_directly() {
    lab run "$1" mount.shoal "$2" "${mnt[$1]}" -o "rejoin=no,log=$(lab log "$1")"
}

# still_waits NODE VICTIM: even once the lease of a node that died just now has run out.
still_waits() {
    assert_status 124 within 5 flock "${mnt[$1]}/node$2/lock" true
    refute has_logged "$1" "recovered slot"
}

# It kills the node's daemon, which is all that a node of the lab has to turn off.
cat >agent <<END
#!/bin/bash
tee -a $scratch/agent.input | sed -n s/^nodeid=//p | {
    read -r node
    [[ -e $scratch/powered ]] || { echo "the power switch does not answer" && exit 1; }
    $root/deploy/lab -n $SHOAL_LAB kill "\$node" || true
}
END
chmod +x agent

lab_up 3 --bare --size 512M
lab format

step "an image and its loop devices: a frozen daemon is killed"
ln "$(lab image)" image
mount_directly 1 image
mount_directly 2 "$(make_loop "$scratch/image")"
mount_directly 3 "$(make_loop "$scratch/image" --direct-io=on)"
assert status_is 1 '.fencing == "same-host"'
start_work 1 2 3
lab freeze 2
shoalctl evict 2 "${mnt[3]}"
has_died 2
assert has_logged 1 "killed process"
crash 1
takes_over 3 1
stopwatch "a daemon is killed, on an image" 5
has_died 1
nothing_is_lost 3

step "a device that offers nothing safe"
stacked=$(losetup --find --show "$(make_loop "$scratch/image")")
exec {holder}<"$stacked"
losetup --detach "$stacked" # once it is closed
assert_refused "no safe fencing.*fence=agent:PATH or fence=manual" mount_directly 1 "$stacked"
exec {holder}<&-

step "an agent that fails is tried again, and nothing is replayed meanwhile"
mount_options=fence=agent:$scratch/agent afresh
start_work 1 2 3
start_ticking 2
lab freeze 3
assert_refused "tried again.*power switch" shoalctl evict 3 "${mnt[1]}"
still_waits 1 3
assert has_logged 1 "cannot fence node 3.*power switch does not answer"
assert status_is 1 '.fencing == "agent" and (.recovery | .node == 3 and .step == "fencing" and
                    (.error | contains("power switch")))'
assert_match "$(shoalctl status "${mnt[1]}")" "fencing node 3.*last try failed.*power switch"
assert_match "$(shoalctl status "${mnt[2]}")" "node 1 is recovering node 3"
assert_match "$(setpriv --reuid 65534 shoalctl status "${mnt[1]}")" "failed: only root may see"
stop_ticking
touch powered
takes_over 1 3
has_died 3
assert_match "$(<agent.input)" "(action=off.nodename=$HOSTNAME.plug=$HOSTNAME.nodeid=3.?){2}"

step "a mount with another method is refused"
assert_refused "with fencing 'agent'.*would be 'reservations'" lab mount 3
stop_work 2
lab umount 2

step "a node that mounts after its own crash does not turn itself off"
rm agent.input
lab kill 1
has_died 1
lab mount 1 -o "fence=agent:$scratch/agent"
assert_absent agent.input
nothing_is_lost 1

step "nor do the nodes turn each other off when they all come back after an outage"
mount_options=fence=agent:$scratch/agent
afresh
start_work 1 2 3
lab freeze all
lab kill all
has_died 1 2 3
assert_refused "fenced by 'agent'.*--fenced" lab run 1 fsck.shoal -y "$device"
assert_refused "fenced by 'agent'.*--fenced" lab run 1 shoalctl tune --label other "$device"
assert_refused "fenced by 'agent'.*--fenced" lab mount 1
lab mount 1 -o "$mount_options" &
first=$!
sleep 5 # past its watch of the heartbeats
lab mount 2 -o "$mount_options" &
lab mount 3 -o "$mount_options"
wait_all "$first" $!
assert_absent agent.input
nothing_is_lost 1

# Node 3 joins and then waits for the mount lock, which node 1 holds while it waits for node 2.
crash_and_queue_mounts() {
    lab mount 2 -o "$mount_options"
    lab kill 2
    lab mount 1 -o "$mount_options" &
    first=$!
    eventually "$PATIENCE" lab pid 1 &>/dev/null
    sleep 1
    lab mount 3 -o "$mount_options" 2>/dev/null &
    last=$!
    eventually "$PATIENCE" sees 1 3 mounting 2>/dev/null
}

# let_mounts_go_on SIGNAL: node 3's helper dies of it, unless it first sees its daemon go.
let_mounts_go_on() {
    assert_status "$((128 + $(kill -l "$1")))|32" wait "$last"
    lab mount 2 -o "$mount_options"
    wait_all "$first"
    eventually "$PATIENCE" has_members 1 1,2
    lab umount 1,2
}

step "a mount that is interrupted leaves without being fenced"
crash_and_queue_mounts
lab pid 3 | xargs kill -TERM
let_mounts_go_on TERM
assert has_logged 3 "the mount was interrupted"
assert_absent agent.input

step "one that dies before it has a slot is fenced by its name"
crash_and_queue_mounts
lab freeze 3 # or the daemon may see its helper die first, and leave in order
lab kill 3
let_mounts_go_on KILL
assert_match "$(<agent.input)" "^action=off.nodename=$HOSTNAME.plug=$HOSTNAME.nodeid=3$"
rm agent.input

step "a repair on the administrator's word leaves no reservation to shut the agent's nodes out"
lab mount 1 -o "$mount_options"
lab kill 1
lab umount 1 --force
lab run 1 fsck.shoal -y --fenced "$device"
lab mount 2 -o "$mount_options"
assert_absent agent.input
lab umount 2
mount_options=

step "manual fencing waits for the administrator"
mount_options=fence=manual afresh
start_work 1 2 3
lab kill 3
has_died 3
still_waits 1 3
assert has_logged 1 "node 3 .* must be fenced by hand"
assert_match "$(shoalctl status "${mnt[1]}")" "once node 3 cannot write, run 'shoalctl fence"
assert_refused "not waiting" shoalctl fence --confirm "${mnt[2]}"
shoalctl fence --confirm "${mnt[1]}"
takes_over 2 3
stop_work 1
lab umount 1

step "so does a mount that finds a crash"
lab kill 2
has_died 2
lab mount 1 -o fence=manual &
mounter=$!
eventually "$PATIENCE" status_is 1 '.recovery.node == 2' 2>/dev/null
shoalctl fence --confirm "${mnt[1]}"
wait_all "$mounter"
nothing_is_lost 1
