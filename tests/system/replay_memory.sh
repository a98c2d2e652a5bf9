#!/bin/bash
# The largest journal is checked and replayed in little memory.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
usual_options=rejoin=no

readonly FILES=30000

# small PROGRAM...: with an eighth of the journal's size for all of its data.
small() {
    within 120 prlimit --data=$((64 << 20)) "$@"
}

make_image image 2G -N 1 -J 512M
mount_image image mnt commit=300,cache=1G
mkdir mnt/many
(cd mnt/many && seq "$FILES" | within 200 xargs touch)
sync mnt
pid=$(daemon_pid)
kill -KILL "$pid"
within 20 tail --pid "$pid" --sleep-interval 0.1 -f /dev/null

step "the journal holds more than one window"
small shoalctl inspect --json image journal 0 >journal.json
assert jq --exit-status ".live_bytes > 12 * 1024 * 1024" journal.json

step "the checker reads through it, and replays it"
small fsck.shoal -n -f image >report
assert grep -q "inodes: $((FILES + 2))," report
cp --sparse=always image copy
assert_status "0|1" small fsck.shoal -y -f --fenced copy
check_image copy >report
assert grep -q "inodes: $((FILES + 2))," report

step "a mount replays it"
mount_image image mnt cache=16M
assert grep -q "recovered slot 0" daemon.log
assert_at_most "$(awk '/^VmHWM/ { print $2 }' "/proc/$(daemon_pid)/status")" $((64 << 10)) \
    "the daemon's peak memory in KiB"
assert_equal "$(within 60 find mnt/many -type f | wc --lines)" "$FILES"
