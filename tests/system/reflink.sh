#!/bin/bash
# Shared blocks through stock programs: cp, writes of every kind, two nodes, and a full volume.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

MIB=$((1 << 20))

used() {
    echo $(($(stat -fc '%S * (%b - %f)' "$1")))
}

uses_at_most() {
    (($(used "$1") <= $2))
}

bytes_written() {
    shoalctl sync "$1"
    shoalctl stats --json "$1" | jq .disk.bytes_written
}

# copies_cheaply MOUNT COMMAND...
copies_cheaply() {
    local written space
    written=$(bytes_written "$1") space=$(used "$1")
    "${@:2}"
    assert_at_most $(($(bytes_written "$1") - written)) "$MIB" "the bytes written by ${*:2}"
    assert uses_at_most "$1" $((space + MIB))
}

# patch FILE OFFSET [DD_ARGUMENT...]: writes the file `piece` there.
patch() {
    dd if=piece of="$1" bs=8K seek="$2" oflag=seek_bytes conv=notrunc status=none "${@:3}"
}

# copy_range SOURCE DESTINATION FROM TO LENGTH
copy_range() {
    within 60 xfs_io -c "copy_range -s $3 -d $4 -l $5 $1" "$2"
}

change_in_every_way() {
    patch "$1" 1000
    patch "$1" $((2 * MIB)) oflag=direct
    xfs_io -c 'mmap -w 0 8m' -c 'mwrite 6000000 5' -c 'msync -s' "$1"
    fallocate --punch-hole --offset 3000000 --length 100000 "$1"
    fallocate --zero-range --offset 4000000 --length 100000 "$1"
    truncate --size 7000000 "$1"
    truncate --size 7100000 "$1"
    cat piece >>"$1"
}

head -c $((8 * MIB + 123)) /dev/urandom >data
head -c 8K /dev/urandom >piece
cp data changed
change_in_every_way changed

step "cp shares, and the files part on every kind of write"
make_image volume 256M
mount_image volume m commit=1
cp data m/source
copies_cheaply m within 60 cp m/source m/clone
change_in_every_way m/clone
assert_refused "not supported" cp --reflink=always m/source m/always
unmount m
assert_equal "$(for chunk in 0 1 2; do shoalctl inspect --json volume bitmap "$chunk"; done |
    jq --slurp -c '[.[].planes[] | [.plane, .fault]] | unique')" '[[0,null]]'
mount_image volume m commit=1
cmp data m/source
cmp changed m/clone

step "ranges: the ends that do not fill a block are copied"
cp changed expected
copies_cheaply m copy_range m/source m/clone 5000 $((4096 + 5000)) $((4 * MIB))
copy_range data expected 5000 $((4096 + 5000)) $((4 * MIB))
copy_range m/source m/clone 1 $((9 * MIB)) $((9 * MIB))
copy_range data expected 1 $((9 * MIB)) $((9 * MIB))
cmp expected m/clone

step "a file with holes, and longer than a reply can count"
truncate --size 5G m/thin
cat data >>m/thin
copies_cheaply m within 60 sh -c 'cat m/thin >m/thin-clone'
cmp --ignore-initial 5G:0 m/thin-clone data
assert_equal "$(stat -c '%s %b' m/thin-clone)" "$(stat -c '%s %b' m/thin)"
rm m/thin m/thin-clone m/clone

step "on a full volume the write fails, and deleting works"
cp m/source m/clone
assert_refused "no space" fallocate --length 1G m/filler
assert_refused "no space" dd if=/dev/zero of=m/clone bs=1M count=8 conv=notrunc
sync m/clone
cmp --ignore-initial 4M data m/clone
rm m/clone m/filler m/source
eventually 60 uses_at_most m $((4 * MIB))

step "the feature is enabled while two nodes have the volume"
lab_up 2 --bare --size 512M
lab run 1 mkfs.shoal -q -O ^reflink "$device"
lab mount 1,2 -o commit=1
one=${mnt[1]} two=${mnt[2]}
cp data "$one/source"
cp "$one/source" "$one/copy"
assert test "$(used "$one")" -gt $((16 * MIB))
rm "$one/copy"
shoalctl sync "$one"
assert_equal "$(shoalctl tune --enable reflink "$one")" "reflink: enabled"
copies_cheaply "$two" within 60 cp "$two/source" "$two/clone"
change_in_every_way "$one/clone"
cmp changed "$two/clone"
cmp data "$two/source"
rm "$two/source"
cmp changed "$one/clone"
assert_status 0 shoalctl scrub "$one"
lab_check
