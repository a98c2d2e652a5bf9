#!/bin/bash
# fsck.shoal's command line, on volumes that the real daemon has written, crashed on or mounted.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
usual_options=rejoin=no

# fsck_says STATUS REGEX ARGUMENT...
fsck_says() {
    local output status=0
    output=$(within 100 fsck.shoal "${@:3}" 2>&1) || status=$?
    assert_equal "$status" "$1" "the status of 'fsck.shoal ${*:3}', which said '$output',"
    assert_match "$output" "$2"
}

# unwritten FILE COMMAND...
unwritten() {
    touch --date @1000000000 "$1"
    "${@:2}"
    assert_equal "$(stat --format %Y "$1")" 1000000000 "the time of $1"
}

# wipe DEVICE BLOCK COUNT
wipe() {
    dd if=/dev/zero of="$1" bs=4096 seek="$2" count="$3" conv=notrunc,fsync status=none
}

# start_daemon DEVICE: mounts it on mnt, and sets $daemon.
start_daemon() {
    shoald -f "$1" mnt -o rejoin=no 2>>daemon.log &
    daemon=$!
    eventually 30 mountpoint -q mnt
}

step "help, version and bad usage"
fsck_says 0 '^Usage: fsck.shoal' --help
fsck_says 0 '^fsck.shoal [0-9]' --version
fsck_says 16 'no device' -n
fsck_says 16 'invalid option' -Z image
fsck_says 16 'only one of' -n -y image
fsck_says 16 'too many' image image

step "what is no volume"
fsck_says 8 'cannot open missing' -n missing
fsck_says 8 'is a directory' -y .
touch blank
fsck_says 8 'not a shoal volume' -y blank
truncate --size 300M blank
unwritten blank fsck_says 8 'not a shoal volume' -y blank
mkfs.shoal -q short 300M
truncate --size 299M short
unwritten short fsck_says 8 'truncated' -y short
mkfs.shoal -q reused 300M
mkfs.ext4 -qF -E nodiscard reused
unwritten reused fsck_says 8 'not a shoal volume.*ext4' -y reused

mkdir -p mnt tree/{small,wide}
seq 100000 >tree/long
ln -s long tree/link
ln tree/long tree/small/hard
for number in {1..1200}; do
    echo "$number" >"tree/wide/$number"
done

for sector in 512 4096; do
    step "damage, on a loop device with sectors of $sector bytes"
    truncate --size 300M "image$sector"
    loop=$(make_loop "image$sector" --sector-size "$sector")
    mkfs.shoal -q -M local "$loop"
    mount_image "$loop" mnt
    within 60 cp -a tree mnt/
    group=$(($(stat --format %i mnt/tree/wide/1200) >> 10))
    unmount mnt
    unwritten "image$sector" fsck_says 0 'clean; inodes: 1206, directories: 4' -y "$loop"

    wipe "$loop" 0 257 # the superblock and the bitmaps
    dd if=/dev/zero of="$loop" bs=1 seek=$((group * 4096)) count=64 conv=fsync status=none
    unwritten "image$sector" fsck_says 4 'superblock 0 is damaged.*header.*-y repairs' -nf "$loop"
    fsck_says 1 'repaired 5 problems' -y "$loop"
    fsck_says 0 clean -y "$loop"
    mount_image "$loop" mnt
    within 60 diff --recursive --no-dereference tree mnt/tree
    within 60 rm -r mnt/tree
    unmount mnt
    fsck_says 0 'clean; inodes: 1,' "$loop"
done

step "progress shows only on a terminal"
make_image image 300M
assert_match "$(script --quiet --command 'fsck.shoal -n image' /dev/null)" 'journals: 0%'
assert_silent sh -c 'fsck.shoal -n image 2>&1 >/dev/null'

step "a volume that is mounted"
start_daemon image
fsck_says 8 'in use by' -n image &
jobs=($!)
fsck_says 8 'in use by' -y image &
jobs+=($!)
fsck_says 0 'in use by.*not checking' -p image &
jobs+=($!)
assert_refused 'in use by' mkfs.shoal -f image
wait_all "${jobs[@]}"

step "a check waits for a daemon that is leaving"
within 60 cp -a tree mnt/
within 60 umount --internal-only mnt
fsck_says 0 '^image: clean; inodes: 1206' -n image
wait_all "$daemon"

step "a crash"
start_daemon image
within 60 dd if=tree/long of=mnt/synced conv=fsync status=none
kill -KILL "$daemon"
assert_status 137 wait "$daemon"
abandon_mounts "$scratch"
unwritten image fsck_says 0 'note: slot 0 was not unmounted.*clean; inodes: 1207' -n image
cp --sparse=always image crashed
fsck_says 0 'replaying.*clean; inodes: 1207' -a image
unwritten image fsck_says 0 'clean; inodes: 1207' -a image
mount_image image mnt
within 60 cmp tree/long mnt/synced
unmount mnt
make_image crashed 300M -f

step "a LUN that another node has mounted, and then left reserved"
lab_up 2 --size 512M
within 60 dd if=tree/long of="${mnt[2]}/synced" conv=fsync status=none
lab umount 1
assert_refused 'in use by' lab run 1 mkfs.shoal -f "$device"
lab kill 2
lab umount 2 --force
assert_match "$(lab run 1 fsck.shoal -p "$device")" 'replaying.*clean; inodes: 2'
lab mount 1
within 60 cmp tree/long "${mnt[1]}/synced"
lab kill 1
lab umount 1 --force
lab format -f
