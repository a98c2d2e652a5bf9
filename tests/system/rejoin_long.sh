#!/bin/bash
# Trouble that lasts: beyond the grace time, beyond the disk's timeout, and until an unmount.
# Too slow for CI.
# shellcheck source=tests/faults.sh
source "$(dirname "$0")/../faults.sh"
# shellcheck source=tests/outliving.sh
source "$root/tests/outliving.sh"
usual_options=

lab_up 3 --size 512M --token 1000 -o commit=3600,grace=4,disk_timeout=5

step "a SQLite database in WAL mode stays with its node through a restart"
mkfifo statements
sqlite3 -bail "${mnt[1]}/wal" <statements >rows &
database=$!
exec {statements}>statements
echo "pragma journal_mode = wal; create table t (x); insert into t values (1); select 'open';" >&$statements
eventually 30 grep -q open rows
shoalctl restart "${mnt[1]}"
assert_refused "I/O error" within "$PATIENCE" sqlite3 "${mnt[2]}/wal" "insert into t values (9)"
within "$PATIENCE" sqlite3 "${mnt[1]}/wal" "insert into t values (2)"
echo "insert into t values (3);" >&$statements
exec {statements}>&-
wait_all "$database"
assert_equal "$(within "$PATIENCE" sqlite3 "${mnt[2]}/wal" "select sum(x) from t")" 6

step "a partition that outlasts the grace time loses file locks, and no write"
open_descriptors "${mnt[1]}/late"
lab partition 1
within "$PATIENCE" flock "${mnt[2]}/late/quiet/locked" true
fault heal
unharmed_descriptors_work "${mnt[1]}/late"
stopwatch "the mount is back" 10
assert_refused "input/output error" write_to "$locked" mine
write_to "$unsynced" two
assert_equal "$(cat "${mnt[2]}"/late/quiet/{unsynced,closed})" $'one\ntwo\none'
assert status_is 1 '[.losses.latest[].lost] == ["locks"]'
close_descriptors

step "a lost path to the disk"
open_descriptors "${mnt[1]}/cut"
lab cut 1
within "$PATIENCE" flock "${mnt[2]}/cut/quiet/locked" true
eventually "$PATIENCE" is_waiting 1
fault heal
within "$PATIENCE" ls "${mnt[1]}" >/dev/null
stopwatch "the mount is back" 10
losses_are_reported "${mnt[1]}/cut" "$(lab log 1)"

step "a mount that waits can be unmounted or told to stop, and has lost nothing"
echo kept | tee "${mnt[1]}/first" >"${mnt[2]}/second"
lab kill 1,2 corosync
eventually "$PATIENCE" is_waiting 1
eventually "$PATIENCE" is_waiting 2
lab umount 1
cat "${mnt[2]}/second" 2>/dev/null &
waiter=$!
within 20 umount.shoal --shutdown "${mnt[2]}"
assert_status 1 wait "$waiter"
lab start 1,2
lab mount all
assert_equal "$(cat "${mnt[3]}"/{first,second})" $'kept\nkept'
