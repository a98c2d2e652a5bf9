#!/bin/bash
# mkfs.shoal's command line and bad input, on images, loop devices and an iSCSI LUN.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# untouched FILE REGEX COMMAND...: it is refused, and the file is not written to.
untouched() {
    local before
    touch --date 2001-01-01 "$1"
    before=$(stat --format '%s %b %Y' "$1")
    assert_refused "${@:2}"
    assert_equal "$(stat --format '%s %b %Y' "$1")" "$before" "the state of $1"
}

signatures() {
    wipefs --noheadings --output TYPE "$1" | sort -u | xargs
}

step "help and version"
assert_match "$(mkfs.shoal --help)" '^Usage: mkfs.shoal'
assert_match "$(mkfs.shoal --version)" '^mkfs.shoal [0-9]'

step "bad input creates nothing"
assert_refused 'no device' mkfs.shoal
assert_refused 'invalid option' mkfs.shoal -Z new 1G
assert_refused 'requires an argument' mkfs.shoal new 1G -N
assert_refused 'too many arguments' mkfs.shoal new 1G 2G
assert_refused 'does not exist: give a size' mkfs.shoal new
for size in 0 1X 1.G '' 99999999999999999999G; do
    assert_refused 'bad size' mkfs.shoal new "$size"
done
assert_refused 'at least 256 MiB' mkfs.shoal new 255M
assert_refused 'at most 1 PiB' mkfs.shoal new 2P
for slots in 0 129 -1 four; do
    assert_refused 'number of slots' mkfs.shoal -N "$slots" new 1G
done
assert_refused 'fewer slots' mkfs.shoal -N 128 new 256M
for bytes in 0 256 1000 8192 x; do
    assert_refused 'inode size' mkfs.shoal -I "$bytes" new 1G
done
for size in 0 3M 513M x; do
    assert_refused 'journal size' mkfs.shoal -J "$size" new 8G
done
assert_refused 'cluster or local' mkfs.shoal -M both new 1G
assert_refused 'bad UUID' mkfs.shoal -U 1234 new 1G
assert_refused 'label is too long' mkfs.shoal -L "$(printf %064d 0)" new 1G
assert_refused 'cannot create' mkfs.shoal nowhere/new 1G
assert_refused 'is a directory' mkfs.shoal . 1G
mkfifo fifo
assert_refused 'neither a block device' within 10 mkfs.shoal fifo
(
    trap '' XFSZ
    ulimit -f 1000
    assert_refused 'cannot extend' mkfs.shoal new 1G
)
assert_match "$(mkfs.shoal -n new 1G)" 'Would make a local'
assert_absent new

step "sizes, and the summary"
uuid=01234567-89ab-cdef-0123-456789abcdef
summary=$(mkfs.shoal -N 32 -L $'a\033b' -U $uuid -I 1024 -J 4m -M cluster small 256m)
assert_match "$summary" "cluster.*a.x1bb.*$uuid.*256 MiB.*32, .* 4 MiB.*1024 bytes"
check_image small
for size in 512M:536870912 8gb:8589934592 1.5TiB:1649267441664 268435456:268435456; do
    assert_silent mkfs.shoal -q sized "${size%:*}"
    assert_equal "$(stat --format %s:%a sized)" "${size#*:}:600"
    check_image sized
    rm sized
done
touch empty
untouched empty 'is empty' mkfs.shoal empty
make_image empty 256M

step "what a device holds is kept without -f, and wiped with it"
untouched small 'already holds a shoal volume' mkfs.shoal small
untouched small 'too small for a volume of 1 GiB' mkfs.shoal -f small 1G
truncate --size 300M other
mkfs.ext4 -q other
untouched other 'filesystem \(ext4\).*-f' mkfs.shoal other
untouched other 'ext4' mkfs.shoal -n other
mkfs.shoal -n -f other
assert_equal "$(signatures other)" ext4
make_image other 256M -f
assert_equal "$(signatures other)" dos # only the protective MBR
truncate --size 300M parted
sfdisk --quiet parted <<<'label: gpt'
untouched parted 'partition table \(gpt\)' mkfs.shoal parted
make_image parted 256M -f
assert_equal "$(signatures parted)" dos # only the protective MBR

step "only the given part of a device is formatted"
truncate --size 300M part
echo precious | dd of=part bs=1M seek=256 conv=notrunc status=none
make_image part 256M
assert_equal "$(dd if=part bs=8 skip=$((32 << 20)) count=1 status=none)" precious

for sector in 512 4096; do
    step "a loop device with sectors of $sector bytes"
    truncate --size 300M "loop$sector"
    loop=$(make_loop "loop$sector" --sector-size "$sector")
    assert_match "$(mkfs.shoal "$loop")" "cluster.*slots: +4.*inodes: $sector"
    check_image "$loop"
    assert_refused 'shoal volume' mkfs.shoal "$loop"
    assert_refused 'too small' mkfs.shoal -f "$loop" 301M
done
assert_refused 'at least the sector' mkfs.shoal -f -I 512 "$loop"
assert_refused 'write-protected' mkfs.shoal -f "$(make_loop small --read-only)"

step "a device that the kernel has mounted"
mkfs.ext4 -qF "$loop"
mkdir ext4
mount "$loop" ext4
assert_refused 'mounted or in use' mkfs.shoal -f "$loop"
assert_refused "mounted or in use.*$loop" mkfs.shoal -f loop4096
umount ext4
e2fsck -fn "$loop"

step "an iSCSI LUN"
assert_refused 'refused' mkfs.shoal iscsi://127.0.0.1:1/iqn.2025-01.invalid.shoal:none/1
lab_up 1 --bare --size 300M
assert_refused 'LUN' lab run 1 mkfs.shoal "${device%/*}/7"
sfdisk --quiet "$(lab image)" <<<'label: gpt'
untouched "$(lab image)" 'gpt' lab run 1 mkfs.shoal "$device"
assert_match "$(lab run 1 mkfs.shoal -f "$device")" cluster
assert_equal "$(signatures "$(lab image)")" dos
lab check
