#!/bin/bash
# shoalctl freeze and thaw on the lab: a slow copy is clean, reads go on, and thaw fails whenever the
# freeze has had a break.
# shellcheck source=tests/faults.sh
source "$(dirname "$0")/../faults.sh"
usual_options=

# ctl NODE COMMAND ARGUMENT...: on that node's mount.
ctl() {
    within 120 shoalctl "$2" "${mnt[$1]}" "${@:3}"
}

writes_of() {
    ctl "$1" stats --json | jq '.disk.writes + .disk.atime.writes'
}

has_held_call() {
    ctl "$1" stats --prometheus | awk '/^shoal_oldest_operation_seconds/ { exit !($2 > 0.3) }'
}

lab_up 3 --size 300M --mkfs '-N 3 -J 8M' -o commit=3600,strictatime
mkdir "${mnt[1]}"/{quiet,held}
echo unsynced >"${mnt[2]}/quiet/file"
echo 'not yet' >"${mnt[3]}/quiet/mapped"
mapped_store "${mnt[3]}/quiet/mapped" 'by mmap' >stored &
mapper=$!
eventually "$PATIENCE" test -s stored
start_work 1 2

step "only root may freeze, and there is nothing to thaw"
cp "$(type -P shoalctl)" . # the build folder may be closed to other users
assert_refused 'only root' setpriv --reuid 5001 --regid 5001 --clear-groups ./shoalctl freeze "${mnt[1]}"
assert_refused 'not frozen' ctl 1 thaw
assert_status 2 ctl 1 freeze --timeout 0
assert_status 2 ctl 1 thaw --id ''

step "a freeze shows on every node, and there is only one"
id=$(ctl 1 freeze --timeout 400)
writes=$(for node in 1 2 3; do writes_of "$node"; done)
dd if="$(lab image)" of=copy bs=1M count=40 conv=sparse status=none
for node in 1 2 3; do
    assert status_is "$node" '.freeze.node == 1'
    assert_match "$(ctl "$node" stats --prometheus)" 'shoal_frozen\{[^}]*\} 1'
    assert_refused 'frozen already, by node 1' ctl "$node" freeze
done
assert_match "$(ctl 2 status)" 'frozen +by node 1'
assert_refused 'the volume is frozen' ctl 2 status --check
assert_refused 'is frozen' ctl 1 restart
assert_refused 'another one goes on' ctl 2 thaw --id 7

step "reads go on, and a held caller can be killed"
for node in 1 2 3; do
    assert_equal "$(within "$PATIENCE" cat "${mnt[node]}/quiet/file")" unsynced
    within "$PATIENCE" ls -l "${mnt[node]}/quiet" >/dev/null
    within "$PATIENCE" df "${mnt[node]}" >/dev/null
done
mkdir "${mnt[3]}/held/killed" &
eventually "$PATIENCE" has_held_call 3
kill -KILL $!
assert_status 137 wait $!
kill -USR1 "$mapper"
wait_all "$mapper"
assert_equal "$(for node in 1 2 3; do writes_of "$node"; done)" "$writes" "the nodes' writes"

step "a node unmounts and mounts meanwhile"
lab umount 3
lab mount 3
assert_equal "$(<"${mnt[3]}/quiet/mapped")" 'by mmap'
mkdir "${mnt[3]}/held/later" &
later=$!
eventually "$PATIENCE" has_held_call 3
assert_equal "$(writes_of 3)" 1 "the new mount's writes, but for its journal's header"
dd if="$(lab image)" of=copy bs=1M skip=40 seek=40 conv=sparse status=none

step "another node thaws, and the slow copy is clean and has everything"
assert_match "$(ctl 2 thaw --id "$id")" 'the freeze held for'
eventually "$PATIENCE" status_is 2 '.freeze == null'
wait_all "$later"
assert_absent "${mnt[1]}/held/killed"
stop_work 1 2
fsck.shoal -n -f copy >findings &
checker=$!
mount_image copy m snapshot
assert_equal "$(cat m/quiet/{file,mapped})" $'unsynced\nby mmap'
assert_absent m/held/later
unmount m
wait_all "$checker"
refute grep -E 'replaying [1-9]' findings

step "the time limit ends a freeze"
id=$(ctl 2 freeze --timeout 1)
within "$PATIENCE" touch "${mnt[1]}/held/expired"
assert_refused 'its time limit ran out' ctl 1 thaw --id "$id"

step "a freeze outlasts another node's death, but not that of the node that asked"
id=$(ctl 3 freeze --timeout 400)
crash 1
eventually "$PATIENCE" has_logged 1 rejoined
assert_match "$(ctl 1 thaw --id "$id")" 'the freeze held for'
id=$(ctl 3 freeze --timeout 400)
crash 3
within "$PATIENCE" touch "${mnt[1]}/held/orphaned"
assert_refused 'not frozen' ctl 2 thaw --id "$id"
eventually "$PATIENCE" has_logged 3 rejoined
assert_refused 'not frozen' ctl 3 thaw --id "$id"

step "a local volume"
make_image image 256M
mount_image image m commit=3600
echo local >m/file
shoalctl freeze m
touch m/held &
toucher=$!
cp --sparse=always image copy
shoalctl thaw m
wait_all "$toucher"
shoalctl freeze m
unmount m
mount_image copy m
assert_equal "$(ls m):$(<m/file)" file:local
