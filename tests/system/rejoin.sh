#!/bin/bash
# A mount comes back by itself after each kind of trouble, and says what it has lost.
# shellcheck source=tests/faults.sh
source "$(dirname "$0")/../faults.sh"
# shellcheck source=tests/outliving.sh
source "$root/tests/outliving.sh"
usual_options=

is_back() {
    has_members "$1" 1,2,3 2>/dev/null
}

# start_mapping FILE: a process that has stored "mapped" to the file, which the kernel keeps dirty.
start_mapping() {
    : >mapper.log
    mapped_store "$1" mapped >mapper.log &
    mapper=$!
    eventually 30 grep -q stored mapper.log
}

# The watchdog would replace a frozen daemon that has a dirty page.
lab_up 3 --size 512M --token 1000 -o commit=3600,watchdog=0
mkdir bound "${mnt[1]}/shared"
echo old >"${mnt[1]}/shared/changed"
head --bytes 4096 /dev/zero >"${mnt[1]}/shared/mapped"
mount --bind "${mnt[1]}/shared" bound

step "corosync is restarted: a pause, in which callers can be killed and other nodes work"
open_descriptors "${mnt[1]}/parked"
start_mapping "${mnt[1]}/shared/mapped"
assert_equal "$(cat bound/changed)" old
lab kill 1 corosync
eventually "$PATIENCE" is_waiting 1
assert_match "$(lab status)" "node1/mnt \(waiting\)"
assert_status 137 timeout --foreground --signal KILL 0.5 cat bound/changed
cat bound/changed >seen &
waiter=$!
echo new | within "$PATIENCE" tee "${mnt[2]}/shared/changed" >/dev/null
printf other | dd of="${mnt[2]}/shared/mapped" seek=100 bs=1 conv=notrunc status=none
assert_status "1|124" within 1 flock --nonblock "${mnt[2]}/parked/quiet/locked" true
(close_descriptors && lab start 1)
wait_all "$waiter"
assert_equal "$(<seen)" new
kill -USR1 "$mapper"
wait_all "$mapper"
assert_equal "$(tr -d '\0' <"${mnt[3]}/shared/mapped")" mappedother
nothing_was_lost "${mnt[1]}/parked" "${mnt[2]}/parked"

step "a restart of the daemon, with all nodes at work"
start_work 1 2 3
start_ticking 1
open_descriptors "${mnt[1]}/restarted"
shoalctl restart "${mnt[1]}"
stop_ticking
nothing_was_lost "${mnt[1]}/restarted" "${mnt[2]}/restarted"
assert locks_are 2 1 held
stop_work 1 2 3
assert status_is 1 '.losses.count == 0'
refute grep -q "recovered slot" "$(lab log 1)" "$(lab log 2)" "$(lab log 3)"

step "a fence"
exec {deleted}<"${mnt[1]}/shared/changed"
truncate --size 0 "${mnt[1]}/shared/mapped"
truncate --size 4096 "${mnt[1]}/shared/mapped"
open_descriptors "${mnt[1]}/fenced"
start_mapping "${mnt[1]}/shared/mapped"
pid=$(lab pid 1)
# Every close of these descriptors waits for the frozen daemon, so no other process gets them.
(
    close_descriptors
    exec {deleted}<&-
    kill -STOP "$pid"
    within "$PATIENCE" flock "${mnt[2]}/fenced/quiet/locked" true
    printf 'newer\0' | dd of="${mnt[2]}/shared/mapped" conv=notrunc status=none
    rm "${mnt[2]}/shared/changed"
    shoalctl sync "${mnt[2]}"
    sleep 1
    kill -CONT "$pid"
) &
wait_all $!
start_stopwatch
within "$PATIENCE" ls bound >/dev/null
stopwatch "the mount is back" 10
assert_equal "$(lab pid 1)" "$pid"
kill -USR1 "$mapper"
assert_status 1 wait "$mapper"
assert_equal "$(tr -d '\0' <bound/mapped)" newer
assert_refused "input/output error" line_from "$deleted"
assert has_lost "${mnt[1]}" shared/changed file
{ exec {deleted}<&-; } 2>/dev/null || true
losses_are_reported "${mnt[1]}/fenced" "$(lab log 1)"
lab mount 1

step "a crash"
open_descriptors "${mnt[1]}/crashed"
start_mapping "${mnt[1]}/shared/mapped"
crash 1
within "$PATIENCE" ls bound >/dev/null
stopwatch "the mount is back" 10
kill -USR1 "$mapper"
assert_status 1 wait "$mapper"
losses_are_reported "${mnt[1]}/crashed" "$(lab log 1)"
umount --internal-only bound

step "a node that boots before its peers waits for them"
lab umount all
lab kill all corosync
lab mount 1 -o wait=120 2>/dev/null &
waiter=$!
eventually "$PATIENCE" has_logged 1 "corosync is not running"
lab start all
wait_all "$waiter"
lab mount all

step "an evicted node stays out until it mounts again"
eventually "$PATIENCE" is_back 3
shoalctl evict 3 "${mnt[2]}"
assert_refused "input/output error" within "$PATIENCE" ls "${mnt[3]}"
assert_match "$(lab status)" "node3/mnt \(dead\)"
lab mount all
assert is_back 3
