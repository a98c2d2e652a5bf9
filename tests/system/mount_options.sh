#!/bin/bash
# What mount(8), fstab and configuration tools ask of any filesystem: remount, nofail and the
# options sync, dirsync, strictatime, discard and errors=. Also fstrim.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# The real mount(8), which finds its helpers only in /sbin and below. It runs in a namespace of its
# own, and the wrappers there take the helper back to this one.
mount8() {
    local type
    mkdir -p helpers
    for type in shoal fuse.shoal; do
        printf '#!/bin/sh\nexec %s --mount=/proc/%s/ns/mnt %s "$@"\n' "$(command -v nsenter)" $$ \
            "$(command -v mount.shoal)" >"helpers/mount.$type"
    done
    chmod +x helpers/*
    # shellcheck disable=SC2016 # the inner shell expands it
    within 60 unshare --mount sh -c 'mount --bind helpers /sbin && exec mount -T fstab "$@"' sh "$@"
}

options() {
    findmnt --noheadings --raw --output OPTIONS m | sed 's/,user_id.*//'
}

kib_on_disk() {
    du -k volume | cut -f1
}

takes_under() {
    (($(kib_on_disk) < $1))
}

make_image volume 256M -J 4M
mkdir m
touch fstab

step "nofail passes over a missing device, and nothing else"
assert_silent mount8 -t shoal -o nofail "$scratch/missing" m
assert_silent mount.shoal LABEL="missing-$$" m -o nofail
assert_status 32 mount.shoal missing m
assert_status 32 mount.shoal fstab m -o nofail
assert_status 32 mount.shoal volume m -o remount

step "remount, by fstab's line"
echo "$scratch/volume $scratch/m shoal nosuid,cache=32M,commit=3600,log=\"$scratch/daemon.log\"" >fstab
mount8 m
echo unsynced >m/file
mount8 -o remount m
assert_equal "$(options)" rw,nosuid,relatime
assert_refused busy mount8 -o remount,ro m 3>>m/file
assert_refused "cannot change 'cache'" mount8 -o remount,ro,cache=64M m
echo more >>m/file
mount8 -o remount,ro m
assert_equal "$(options)" ro,nosuid,relatime
assert_refused "read-only" touch m/new
assert_refused "read-only" shoalctl tune --label new m
cp --sparse=always volume stopped
mount8 -o remount,rw,noatime m
assert_equal "$(options)" rw,nosuid,noatime
touch --date 2001-01-01 m/file
assert_equal "$(<m/file)" $'unsynced\nmore'
assert_match "$(stat --format %x m/file)" ^2001

step "remount, by the mount table"
: >fstab
mount8 -o remount,strictatime m
assert_equal "$(options)" rw,nosuid
cat m/file >/dev/null
first=$(stat --cached never --format %x m/file)
dd if=m/file iflag=direct of=/dev/null status=none
assert test "$(stat --cached never --format %x m/file)" \> "$first"

step "the mount table's own line mounts again, and a mount that began read-only can write"
read -r source _ type line _ < <(grep -F " $scratch/m " /proc/mounts)
unmount m
mount8 -t "$type" -o "$line,ro,commit=3600,context=system_u:object_r:nfs_t:s0" "$source" m
assert_refused "read-only" touch m/new
mount8 -o remount,rw m
head --bytes 1M /dev/zero >m/new
rm m/new

step "a new daemon keeps what a remount has changed"
within 60 shoalctl restart m
touch m/new
rm m/new

step "sync and dirsync need no fsync, and nor did the remount to ro"
mount8 -o remount,sync m
echo content >m/synced
chmod 700 m/synced
cp --sparse=always volume synced
unmount m
mount_image volume m dirsync,commit=3600
mkdir m/made
mv m/made m/moved
cp --sparse=always volume named
unmount m
for copy in stopped synced named; do
    within 60 mount.shoal "$copy" "$(mktemp -d "$copy.XXX")" -o log=daemon.log &
    copies+=($!)
done
wait_all "${copies[@]}"
assert_equal "$(cat stopped.*/file)" $'unsynced\nmore'
assert_equal "$(cat synced.*/synced) $(stat --format %a synced.*/synced)" "content 700"
assert test -d named.*/moved

step "fstrim, of a range and of all"
mount_image volume m commit=1
head --bytes 40M /dev/urandom >m/large
sync m
full=$(kib_on_disk)
assert_match "$(fstrim --verbose --offset 240M --length 1M --minimum 4K m)" "\(1048576 bytes\)"
assert_refused "invalid argument" fstrim --offset 1G m
assert_refused "not permitted" setpriv --bounding-set -sys_admin fstrim m
rm m/large
trim_frees() {
    fstrim m && takes_under $((full - 39000))
}
POLL_SECONDS=0.5 eventually 30 trim_frees

step "discard"
mount8 -o remount,discard m
head --bytes 40M /dev/urandom >m/large
sync m
full=$(kib_on_disk)
rm m/large
eventually 30 takes_under $((full - 39000))
inode=$(stat --format %i m/file)
unmount m

step "errors=remount-ro"
forget_image volume
check_image volume
printf damage | dd of=volume bs=1 seek=$(((inode >> 10) * 4096 + (inode & 1023) * 512 + 100)) \
    conv=notrunc status=none
mount_image volume m errors=remount-ro
touch m/before
assert_refused "input/output error" cat m/file
assert_refused "read-only" touch m/after
assert grep -q "read-only from now on" daemon.log
mount8 -o remount,rw,errors=continue m
assert_refused "input/output error" cat m/file
touch m/after
