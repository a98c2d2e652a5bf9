#!/bin/bash
# The ways in which a mount can end without umount.shoal, and what the next one finds.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
usual_options=rejoin=no

# With no commit due for an hour, only the daemon's leaving can bring a change to the disk.
mount_lazily() {
    mount_image volume m commit=3600
}

make_image volume 512M
head --bytes 20M /dev/urandom >data

step "an unmount that bypasses the helper, then a mount at once"
mount_lazily
cp data m/bypassed
umount --internal-only m
mount_lazily
assert cmp data m/bypassed

step "the same, then the checker"
cp data m/checked
umount --internal-only m
check_image volume

step "SIGTERM with a file open and another unlinked, then a mount at once"
mount_lazily
exec 3>m/terminated 4>m/unlinked
rm m/unlinked
cat data >&3
cat data >&4
kill -TERM "$(daemon_pid)"
mount_lazily
assert_refused "not connected" sh -c 'cat data >&3'
exec 3>&- 4>&-
assert cmp data m/checked
assert cmp data m/terminated

step "a lazy unmount: the daemon leaves with the last user"
exec 3>m/lazy
pid=$(daemon_pid)
unmount -l m
refute is_mounted "$scratch/m"
cat data >&3
exec 3>&-
eventually 30 has_exited "$pid"
check_image volume

step "SIGKILL, then a mount over the dead one"
mount_lazily
assert cmp data m/lazy
dd if=data of=m/synced bs=1M conv=fsync status=none
kill -KILL "$(daemon_pid)"
mount_lazily
assert_equal "$(mounts_under "$scratch/m" | wc -l)" 1 "the number of mounts"
assert cmp data m/synced

step "SIGKILL frees a waiting program, and umount.shoal clears the mount"
pid=$(daemon_pid)
kill -STOP "$pid"
assert_refused "not connected|connection abort" touch m/waiting &
kill -KILL "$pid"
wait_all $!
eventually 10 has_exited "$pid"
assert_refused "not running" shoalctl stats m
assert_match "$(unmount m 2>&1)" "had died"
refute is_mounted "$scratch/m"

step "the commit timer needs no fsync"
mount_image volume m commit=1
cp data m/timed
commits_done() {
    shoalctl stats --json m | jq --exit-status '.cache.dirty_data_bytes == 0' >/dev/null
}
eventually 20 commits_done
sleep 3
kill -KILL "$(daemon_pid)"
mount_lazily
assert cmp data m/timed
unmount m

step "a disk that fails: errors, nothing from the kernel's caches, and an honest unmount"
loop=$(make_loop volume)
mount_image "$loop" m
exec 3<m/timed
assert cmp data m/timed
blockdev --setro "$loop"
assert_refused "input/output error" dd if=data of=m/lost bs=1M conv=fsync status=none
assert_refused "input/output error" read -r -n 1 -u 3
assert_refused "input/output error" stat m/synced
exec 3<&-
assert_refused "stopped after an error" unmount m
refute is_mounted "$scratch/m"
blockdev --setrw "$loop"
mount_image "$loop" m
assert cmp data m/timed
