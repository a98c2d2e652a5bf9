# shellcheck shell=bash
# Successors on Linux 6.1, for a small guest. tests/system/successor_old_kernel.sh runs it.

daemon_pid() {
    sed -n 's/.*shoald\[\([0-9]*\)\].* mounted .*/\1/p' daemon.log | tail --lines 1
}

assert_match "$(uname -r)" '^6\.1\.'
mkfs.shoal -q -M local volume 256M
mkdir m
mount.shoal volume m -o log=daemon.log,commit=3600

step "a restart"
open_descriptors m/restarted
shoalctl restart m
nothing_was_lost m/restarted

step "a death"
open_descriptors m/killed
kill -KILL "$(daemon_pid)"
losses_are_reported m/killed daemon.log

step "a request that the dead daemon had read is answered by its successor"
flock m/killed/quiet/locked sleep 1000 &
holder=$!
sleep 1
flock m/killed/quiet/locked touch got-lock &
waiter=$!
sleep 1
assert_absent got-lock
kill -KILL "$(daemon_pid)"
wait_all "$waiter"
kill "$holder"
umount.shoal --shutdown m
fsck.shoal -n -f volume
