#!/bin/bash
# A daemon that dies or is restarted has a successor, under the same mount.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/outliving.sh
source "$root/tests/outliving.sh"

# append_numbers FILE: until there is a file called stop. Lists the appends that succeeded.
append_numbers() {
    local number=0
    while [[ ! -e stop ]]; do
        number=$((number + 1))
        ! dd of="$1" oflag=append,sync conv=notrunc status=none <<<$number || echo $number
    done 2>/dev/null
}

# A copy, so that the test can install other daemons.
mkdir bin
cp "$SHOAL_BUILD"/bin/{shoald,mount.shoal} bin
PATH=$scratch/bin:$PATH
make_image volume 1G
mount_image volume m commit=3600
mkdir -p m/cwd/below bound
echo bound >m/cwd/below/file
mount --bind m/cwd/below bound

step "a daemon that is killed"
exec {cwd}<m/cwd
open_descriptors m/killed
old=$(daemon_pid)
kill -STOP "$old"
cat m/cwd/below/file >waited &
waiter=$!
kill -KILL "$old"
wait_all "$waiter"
assert_equal "$(cat waited bound/file)" $'bound\nbound'
assert_equal "$(env -C "/dev/fd/$cwd" sh -c 'cat below/file; pwd -P')" "bound"$'\n'"$scratch/m/cwd"
losses_are_reported m/killed daemon.log
assert grep -q "has died, and this one takes its place" daemon.log

step "a script that mounts again succeeds"
kill -KILL "$(daemon_pid)"
mount_image volume m
assert_equal "$(cat bound/file)" bound

step "no append is made twice, and none that succeeded is missing"
append_numbers m/numbers >appended &
appender=$!
eventually 30 test -s appended
kill_daemon
lines=$(wc -l <appended)
eventually 30 awk "END { exit NR < $lines + 3 }" appended
touch stop
wait_all "$appender"
assert sort --check --unique --numeric-sort m/numbers
assert_silent comm -23 <(sort appended) <(sort m/numbers)

step "repeated deaths end the mount"
kill -KILL "$(daemon_pid)"
eventually 30 grep -q "has stopped" daemon.log
assert_refused "input/output error" cat bound/file
assert_refused "died 4 times within 5 minutes" shoalctl status m
exec {cwd}<&-
umount --internal-only bound
mount_image volume m commit=3600
mount --bind m/cwd/below bound

step "a restart loses nothing, and a wait for a lock goes on"
open_descriptors m/restarted
exec {unnamed}<>m/unnamed
rm m/unnamed
write_to "$unnamed" kept
flock m/restarted/quiet/locked touch got-lock &
waiter=$!
old=$(daemon_pid)
cp bin/shoald bin/new && mv bin/new bin/shoald
assert_match "$(shoalctl restart m)" "has taken over from process $old"
eventually 10 has_exited "$old"
assert_equal "$(readlink "/proc/$(daemon_pid)/exe")" "$scratch/bin/shoald"
assert_absent got-lock
nothing_was_lost m/restarted
wait_all "$waiter"
assert_equal "$(cat bound/file "/dev/fd/$unnamed")" $'bound\nkept'
exec {unnamed}>&-
assert_equal "$(shoalctl status --json m | jq .losses.count)" 0

step "if the new daemon cannot start, the old one goes on"
old=$(daemon_pid)
mv bin/shoald bin/good
assert_refused "cannot run .*bin/shoald" shoalctl restart m
cp /bin/false bin/shoald
assert_refused "old one goes on" shoalctl restart m

step "and so it does if the new one fails at the last moment"
open_descriptors m/refused
printf '#!/bin/sh\nprintf "\\0" >&3; head -c 1 <&3\n' >bin/shoald
assert_refused "has not taken over" shoalctl restart m
nothing_was_lost m/refused
assert_equal "$(daemon_pid)" "$old"
mv bin/good bin/shoald
umount --internal-only bound
unmount m

step "a volume that only a container still has is attached to, and --shutdown ends it there too"
mount_image volume m
old=$(daemon_pid)
unshare --mount sh -c 'mount --no-mtab --bind m/cwd bound && umount -in m && touch held && exec sleep 500' &
container=$!
eventually 30 test -e held
umount --internal-only m
assert_match "$(mount_image volume m 2>&1)" "process $old still serves"
echo shared >m/cwd/both
assert_equal "$(cat "/proc/$container/root$scratch/bound/both")" shared
within 60 umount.shoal --shutdown m
assert_refused "not connected" cat "/proc/$container/root$scratch/bound/both"
kill "$container"

step "wait= outlasts a device that is late"
mv volume late
assert_refused "no such file" mount_image volume m
mount_image volume m wait=60 2>waiting.log &
waiter=$!
eventually 30 grep -qi "no such file" waiting.log
mv late volume
wait_all "$waiter"
unmount m

step "with rejoin=no a death ends the mount"
mount_image volume m rejoin=no
kill -KILL "$(daemon_pid)"
assert_refused "not connected|connection abort" within 30 touch m/waiting
mount_image volume m
