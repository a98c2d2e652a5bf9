#!/bin/bash
# This build and release 0.1.0 share a volume: upgrades, rollbacks, failures and features.
# shellcheck source=tests/faults.sh
source "$(dirname "$0")/../faults.sh"
usual_options= # the old release has no rejoin=

"$root/tests/build-release" 438cba1 "$SHOAL_BUILD/release-0.1.0"
old=$SHOAL_BUILD/release-0.1.0/bin
version=$(shoalctl --version)
version=${version##* }

mount_old() {
    within "$PATIENCE" "$root/deploy/lab" run "$1" "$old/mount.shoal" "$device" "${mnt[$1]}" \
        -o "initiator=$(lab initiator "$1"),log=$(lab log "$1")" </dev/null
}

# uses_protocol NODE VERSION
uses_protocol() {
    status_is "$1" ".protocol == $2"
}

has_quorum() {
    [[ $(lab run "$1" corosync-quorumtool -s) =~ Quorate:\ +Yes ]]
}

has_parked_slot() {
    [[ $(lab run 1 shoalctl info "$device") == *parked* ]]
}

# insert_on_both FIRST SECOND: the second node tries while the first has the database open.
insert_on_both() {
    within "$PATIENCE" sqlite3 "${mnt[$1]}/wal" "insert into t values (1)" \
        ".shell sqlite3 ${mnt[$2]}/wal 'insert into t values (2)' 2>&1 || true"
}

# crashes_and_is_read WRITER READER: both are folders of programs.
crashes_and_is_read() {
    PATH=$1:$PATH mount_image image m "$([[ $1 == "$old" ]] || echo rejoin=no)"
    echo "$1" >m/file
    sync m/file m
    kill -KILL "$(daemon_pid)"
    abandon_mounts "$scratch"
    PATH=$2:$PATH mount_image image m
    assert_equal "$(<m/file)" "$1"
    unmount m
}

step "each release replays the other's journal"
make_image image 256M -O ^reflink
crashes_and_is_read "$old" "$SHOAL_BUILD/bin"
crashes_and_is_read "$SHOAL_BUILD/bin" "$old"
assert_status 0 "$old/fsck.shoal" -n -f image

step "an old volume gains its protective MBR with a change, and the old release keeps it"
PATH=$old:$PATH make_image plain 256M
assert_silent wipefs plain
shoalctl tune --label new plain
"$old/shoalctl" tune --slots 2 plain
assert_equal "$(wipefs --noheadings --output TYPE plain)" dos
assert_status 0 "$old/fsck.shoal" -n -f plain

step "shoalctl sync works on an old daemon, given any folder of its mount"
PATH=$old:$PATH mount_image image m commit=3600
mkdir m/folder
echo kept | tee m/beside >m/folder/within
shoalctl sync m/folder
kill -KILL "$(daemon_pid)"
abandon_mounts "$scratch"
mount_image image m
assert_equal "$(cat m/beside m/folder/within)" $'kept\nkept'
unmount m

step "any user's shoalctl reaches an old daemon"
PATH=$old:$PATH mount_image image m
cp "$(type -P shoalctl)" . # the build folder may be closed to other users
assert_match "$(setpriv --reuid 5001 --regid 5001 --clear-groups ./shoalctl stats m)" operations
unmount m

step "the old release finishes emptying a directory whose index this one has rearranged"
make_image huge 512M -J 4M -O ^reflink
mount_image huge m
mkdir m/spool
seq --format m/spool/%.0f 14000 | xargs touch
seq --format m/spool/%.0f 4000 | xargs rm
unmount m
assert_status 0 "$old/fsck.shoal" -n -f huge
PATH=$old:$PATH mount_image huge m
seq --format m/spool/%.0f 4001 14000 | xargs rm
rmdir m/spool
unmount m

step "the old programs leave a volume with a feature alone"
make_image fresh 256M
assert_refused "need a later shoal" "$old/mount.shoal" fresh m
make_image bare 256M -O ^xattr,^reflink
assert_refused "need a later shoal" "$old/mount.shoal" bare m
make_image later 256M -O LOCK-V2,^reflink
assert_match "$(shoalctl info later)" "features +lock_v2"
before=$(cksum <later)
assert_refused "need a later shoal" "$old/mount.shoal" later m
assert_refused "need a later shoal" "$old/fsck.shoal" -y later
assert_refused "need a later shoal" "$old/shoalctl" tune --label x later
assert_equal "$(cksum <later)" "$before" "the image's checksum"

step "a repair keeps the feature, and tune takes it away"
dd if=/dev/zero of=later bs=4K count=1 conv=notrunc status=none
assert_status 1 fsck.shoal -y later
assert_equal "$(shoalctl tune --disable lock_v2 later)" "lock_v2: disabled"
assert_status 0 "$old/fsck.shoal" -n -f later
assert_refused "unknown feature 'lock'.*knows lock_v2" mkfs.shoal -O lock none 256M
assert_refused "unknown feature 'lock'" shoalctl tune --enable lock later

lab_up 3 --bare --size 512M
lab run 1 "$old/mkfs.shoal" -q "$device"

step "an old node mounts first, which makes it the one that recovers the others"
mount_old 1
lab mount 2,3 -o rejoin=no
start_work 1 2 3
assert status_is 2 "[.protocol, [.members[] | .version, .protocol]] ==
                    [1, [\"0.1.0\", 1, \"$version\", 2, \"$version\", 2]]"
assert_match "$(shoalctl status "${mnt[2]}")" "protocol +1, while an older.* 1 +0 +mounted .* 0\.1\.0"
assert_match "$(lab run 2 shoalctl info "$device")" "features +xattr.*shoal 0\.1\.0.*shoal $version"
assert locks_are 1 2 held
assert locks_are 2 1 held

step "both releases compute the same grants under contention"
for scenario in counter_under_flock counter_under_fcntl waiting_for_a_lock closing_during_a_wait; do
    SCENARIO=$scenario within 120 coherence "${mnt[@]}"
done
within 120 stress 1 0 "${mnt[@]}"

step "each shoalctl works with the other release's daemon"
assert_match "$(shoalctl status "${mnt[1]}")" "daemon is of shoal 0.1.0"
assert has_members 1 1,2,3
for command in stats locks scrub; do
    shoalctl "$command" "${mnt[1]}" >/dev/null
    "$old/shoalctl" "$command" "${mnt[2]}" >/dev/null
done
assert_match "$("$old/shoalctl" status "${mnt[2]}")" "quorum +yes"
assert_match "$(shoalctl tune --label one "${mnt[1]}")" "label: 'one'"
assert_match "$("$old/shoalctl" tune --label two "${mnt[2]}")" "label: 'two' .was 'one'"
assert_refused "daemon .* is of shoal 0.1.0" shoalctl tune --enable lock_v2 "${mnt[1]}"
assert_refused "node 1 .* runs shoal 0.1.0, which cannot hold its changes" shoalctl freeze "${mnt[2]}"
assert_refused "node 1 .* runs shoal 0.1.0, which lacks lock_v2" \
    shoalctl tune --enable lock_v2 "${mnt[2]}"

step "the old node recovers a new one that is killed, and fences one that is frozen"
crash 3
takes_over 1 3
has_died 3
lab freeze 2
shoalctl evict 2 "${mnt[1]}"
takes_over 1 2
lab thaw 2
has_stopped 2 "fenced|evicted this one"
assert has_logged 1 "recovered slot . of .*node 2"
assert has_logged 1 "recovered slot . of .*node 3"
nothing_is_lost 1

step "new nodes mount first, and an old one joins them at work"
lab mount 1,2
start_work 1 2
assert uses_protocol 1 2
freeze=$(shoalctl freeze --timeout 400 "${mnt[1]}")
mount_old 3
start_work 3
assert_refused "older shoal began to mount" shoalctl thaw --id "$freeze" "${mnt[1]}"
assert uses_protocol 1 1
assert has_logged 2 "node 3 runs an older shoal"
assert locks_are 3 1 held

step "SQLite in WAL mode is refused on whichever of the two comes second"
sqlite3 "${mnt[1]}/wal" "pragma journal_mode = wal; create table t (x)" >/dev/null
assert_match "$(insert_on_both 3 1)" "disk I/O error"
assert_match "$(insert_on_both 1 3)" "locking protocol"
assert_equal "$(sqlite3 "${mnt[3]}/wal" "select count(*) from t")" 2
rm "${mnt[1]}"/wal*

step "an upgrade ends when the last old node has gone, and can be rolled back"
stop_work 3
lab umount 3
lab mount 3
assert uses_protocol 3 2
lab umount 3
mount_old 3
assert uses_protocol 2 1
start_work 3

step "a new node fences an old one that is cut off, and the protocol rises"
lab partition 3
takes_over 1 3
eventually "$PATIENCE" uses_protocol 2 2
has_stopped 3 fenced
lab heal
assert_match "$(lab umount 3 2>&1)" "stopped after an error"
eventually "$PATIENCE" is_gone 3
eventually "$PATIENCE" has_quorum 3

step "a feature keeps the old node out, and the others do not notice"
assert status_is 1 '.feature_names == ["xattr"]'
assert_equal "$(shoalctl tune --enable lock_v2 "${mnt[2]}")" "lock_v2: enabled"
assert status_is 1 '.feature_names == ["lock_v2", "xattr"]'
: >"$(lab log 1)"
assert_refused "unknown incompat features.*need a later shoal" mount_old 3
makes_progress 1 2
assert_equal "$(<"$(lab log 1)")" "" "the log of node 1"

step "without it the old node mounts again, and is recovered when it is killed"
shoalctl tune --disable lock_v2 "${mnt[1]}"
mount_old 3
start_work 3
crash 3
takes_over 2 3
has_died 3
nothing_is_lost 1
assert_status 0 lab run 1 "$old/fsck.shoal" -n -f "$device"

step "the old release takes a parked slot for a crashed one, and finds all its writes"
lab mount 2 -o commit=3600
cp /bin/bash "${mnt[2]}/unsynced"
lab kill 2 corosync
eventually "$PATIENCE" has_parked_slot
eventually "$PATIENCE" has_quorum 3
mount_old 3
assert cmp /bin/bash "${mnt[3]}/unsynced"
lab start 2
assert within "$PATIENCE" cmp /bin/bash "${mnt[2]}/unsynced"

step "and beside it a node that loses corosync stops, as in that release"
assert uses_protocol 2 1
lab kill 2 corosync
eventually "$PATIENCE" has_logged 2 "has stopped"
assert_refused "input/output error" within "$PATIENCE" ls "${mnt[2]}"
lab start 2
within "$PATIENCE" touch "${mnt[3]}/unsynced"
lab umount 2 --force
