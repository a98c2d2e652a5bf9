#!/bin/bash
# The ways to name a volume to shoal's tools, and what other tools make of its device.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

bytes_of() {
    shoalctl info --json "$1" | jq .bytes
}

uuid=0a1b2c3d-0000-4000-8000-00000000abcd
truncate --size 1G volume
make_image volume 256Mi -L 'my data' -U $uuid

step "other tools see that the device is in use, and find nothing to mount"
assert_equal "$(blkid --probe --output value --match-tag TYPE --match-tag PTTYPE volume)" dos
assert_match "$(wipefs --noheadings --output TYPE volume)" '^dos$'
assert_equal "$(sfdisk --json volume | jq .partitiontable.partitions)" null
assert_refused "found a dos partition table" script -qec "mkfs.ext4 volume" /dev/null <<<n
assert_refused "partition table" mkfs.xfs volume
assert_refused "already holds a shoal volume" mkfs.shoal volume

step "the checker undoes wipefs, and damage to the magic number"
wipefs --quiet --force --all volume
assert_refused "run fsck.shoal" shoalctl info volume
assert_status 1 fsck.shoal -y volume
printf XX | dd of=volume conv=notrunc status=none
assert_status 1 fsck.shoal -y volume
assert_match "$(wipefs --noheadings --output TYPE volume)" '^dos$'

step "status and info each take a device or a directory"
assert_refused "not mounted on this host: 'shoalctl info'" shoalctl status volume
assert_refused "neither a device nor on a shoal mount" shoalctl info .
mount_image volume $'odd\n\\x41'
mount_point=$(echo odd*)
ln -s volume link
assert_equal "$(shoalctl status --json link | jq -r .uuid)" $uuid
assert_equal "$(shoalctl info --json "$mount_point" | jq -r '.mounts[0].state')" mounted
touch "$mount_point/file"
assert_equal "$(shoalctl status --json "$mount_point/file" | jq -r .uuid)" $uuid

step "growing by an amount"
shoalctl grow "$mount_point" +100M
unmount "$mount_point"
shoalctl grow volume +0.25Gi
assert_equal "$(bytes_of volume)" $(((256 + 100 + 256) << 20))
assert_refused "the device has only" shoalctl grow volume +1G
assert_status 2 shoalctl grow volume +0

step "LABEL= and UUID=, by the links that udev would make"
mkdir -p dev/{shm,disk/by-{label,uuid}} m
cp -a /dev/fuse /dev/null dev
ln -s "$scratch/volume" 'dev/disk/by-label/my\x20data'
ln -s "$scratch/volume" dev/disk/by-uuid/$uuid
with_links() {
    # shellcheck disable=SC2016 # the inner shell expands it
    within 60 unshare --mount \
        sh -c 'mount --bind /dev/shm dev/shm && mount --rbind dev /dev && exec "$@"' sh "$@"
}
assert_equal "$(with_links shoalctl info --json 'LABEL="my data"' | jq -r .uuid)" $uuid
with_links fsck.shoal -n -f "UUID=${uuid^^}"
with_links shoalctl tune --slots 2 'LABEL=my data'
assert_refused "already holds a shoal volume" with_links mkfs.shoal UUID=$uuid
assert_refused "no device /dev/disk/by-label/other" with_links mkfs.shoal LABEL=other 256M
assert_refused "by-label/other: No such file" with_links mount.shoal LABEL=other m
mount_image volume m
assert_equal "$(with_links shoalctl status --json UUID=$uuid | jq .slots)" 2
