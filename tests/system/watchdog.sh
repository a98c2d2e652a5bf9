#!/bin/bash
# No user can make the daemon's loop wait for itself. A loop that is stuck all the same costs its
# mount, and one that waits for its disk does not.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
usual_options=rejoin=no

# was_ended PID [SECONDS]
was_ended() {
    eventually 30 has_exited "$1"
    eventually 30 grep -q "process $1) was stuck for ${2:-2} s" daemon.log
    assert_match "$(unmount m 2>&1)" "had died"
}

make_image volume 1G
assert_refused "bad watchdog timeout" mount_image volume m watchdog=soon

step "a direct read into a mapping of a file that is being appended to"
mount_image volume m watchdog=20
within 200 env -C m direct_into_mapping
unmount m

step "a daemon that is stopped"
mount_image volume m watchdog=2
pid=$(daemon_pid)
kill -STOP "$pid"
assert_refused "not connected|connection abort" within 30 touch m/waiting
was_ended "$pid"

step "a local volume's daemon that is stopped with a page locked gets all of its time"
mount_image volume m
head --bytes 1M /dev/zero >m/mapped
unmount m
mount_image volume m watchdog=12
pid=$(daemon_pid)
page_holder m/mapped >holder &
eventually 30 grep -q ready holder
kill -STOP "$pid"
kill -USR1 $!
eventually 60 has_exited "$pid"
kill -KILL $!
was_ended "$pid" 12

step "a daemon that is blocked, here on a trace that nobody reads"
mkfifo pipe
exec 3<>pipe
mount_image volume m watchdog=2,trace=pipe
pid=$(daemon_pid)
assert_refused "temporarily unavailable" dd if=/dev/zero of=pipe bs=1 oflag=nonblock
was_ended "$pid"
exec 3>&-

step "a daemon that is idle, or whose disk does not answer, lives on"
mount_image volume disk watchdog=0
disk_daemon=$(daemon_pid)
mkfs.shoal -q -M local disk/inner 512M
mount_image disk/inner m watchdog=2
sleep 3
kill -STOP "$disk_daemon"
dd if=/dev/zero of=m/patient count=1 conv=fsync status=none &
sleep 5
assert kill -0 $!
kill -CONT "$disk_daemon"
wait_all $!
assert_equal "$(stat --format %s m/patient)" 512

step "meanwhile one user's waiting writes cannot take all of its memory"
coproc env -C m flood
flooder=$COPROC_PID
read -r -t 120 -u "${COPROC[0]}"
kill -STOP "$disk_daemon"
echo >&"${COPROC[1]}"
eventually 120 has_exited "$flooder"
kill -CONT "$disk_daemon"
wait_all "$flooder"
unmount m
