#!/bin/bash
# mount -o snapshot: of a crashed volume, from a read-only device, beside its original, and of a LUN.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
usual_options=rejoin=no

# Each kind of command that could change the disk, heartbeats included.
changes_by() {
    shoalctl stats --json "$1" | jq '[.disk | .., .heartbeat | objects | .writes + .flushes] | add'
}

count_keys() {
    lab run 1 device_shell "$device" initiator=iqn.other <<<keys
}

has_stopped() {
    [[ $(shoalctl status "$1" 2>&1) == *"has stopped: the volume has been mounted"* ]]
}

mkdir tree
for directory in a b c; do
    mkdir "tree/$directory"
    for size in 0 10 5000 300000; do
        head -c "$size" /dev/urandom >"tree/$directory/$size"
    done
done

step "a live volume is refused"
make_image image 256M
mount_image image live commit=3600
cp -a tree live/
shoalctl sync live
used=$(df --output=used live | tail -1)
assert_refused 'in use by .*mounted nowhere' mount_image image m snapshot

step "a copy whose changes are only in its journal, on a read-only device beside its original"
cp --sparse=always image copy
before=$(cksum <copy)
loop=$(make_loop copy --read-only)
assert_refused 'option snapshot' mount_image "$loop" m ro
mount_image "$loop" m rw,snapshot
assert_match "$(<daemon.log)" 'replayed [1-9][0-9]* commits of slot 0 in memory'
diff -r tree m/tree
assert_equal "$(df --output=used m | tail -1)" "$used" "the space in use"
rm -r live/tree/a
assert_equal "$(shoalctl status --json live | jq .snapshot)" false
assert_equal "$(shoalctl status --json "$loop" | jq -c '[.snapshot, .fencing]')" '[true,"none"]'

step "the bulk commands that read"
assert_equal "$(shoalctl list --null m/tree | tr -cd '\0' | wc -c)" "$(find tree | wc -l)"
assert_equal "$(shoalctl du m/tree)" "$(du -s m/tree)"
mkdir unpacked
shoalctl pack m/tree | tar -x -C unpacked
diff -r tree unpacked

step "nothing changes it"
assert_refused 'read-only' touch m/new
assert_refused 'always read-only' mount.shoal "$loop" m -o remount,rw
mount.shoal "$loop" m -o remount,ro,snapshot,noatime
assert_refused 'cannot change .snapshot' mount.shoal image live -o remount,snapshot
assert_refused 'read-only' shoalctl tune --label other m
assert_refused 'read-only' shoalctl trim m
assert_refused 'snapshot mount' shoalctl freeze m
assert_refused 'snapshot mount' shoalctl restart m
assert_equal "$(shoalctl scrub --json m | jq .damaged)" 0
assert_equal "$(changes_by m)" 0 "the writes and flushes"
unmount m
assert_equal "$(cksum <copy)" "$before" "the copy's checksum"

step "a volume that comes alive stops the mount before it shows new data"
unmount live
mount_image image m snapshot
exec 3<m/tree/b/300000
mount_image image live
dd if=/dev/zero of=live/tree/b/300000 bs=300000 count=1 conv=notrunc,fsync status=none
assert_refused 'input/output error' cmp - tree/b/300000 <&3
exec 3<&-
eventually 60 has_stopped m
assert_refused 'stopped after an error' unmount m

step "a crashed cluster volume on a LUN, without corosync or a reservation key"
lab_up 1 --size 300M --mkfs '-N 2 -J 8M' -o commit=3600
cp -a tree "${mnt[1]}"
shoalctl sync "${mnt[1]}"
lab kill 1 node
lab umount 1 --force
before=$(cksum <"$(lab image)")
assert_equal "$(count_keys)" 1 "the number of keys"
lab run 1 mount.shoal "$device" "$scratch/m" -o "snapshot,log=$scratch/daemon.log"
diff -r tree m/tree
assert_equal "$(count_keys)" 1 "the number of keys"
assert_equal "$(changes_by m)" 0 "the writes and flushes"
unmount m
assert_equal "$(cksum <"$(lab image)")" "$before" "the LUN's checksum"
