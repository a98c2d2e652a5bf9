#!/bin/bash
# Sparse images and shoalctl defrag on a real mount: layout, content, times, and bad input.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

defrag() {
    within 120 shoalctl defrag "$@"
}

runs() {
    defrag --dry-run --json "$1" | jq .runs_before
}

# Everything about the tree but where its data lies.
describe() {
    find mnt/tree -type f -printf '%p %i %s %A@ %T@ %C@\n' | sort
}

make_image image 512M
mount_image image mnt noatime

step "a sparse image that random direct writes fill"
truncate --size 16M mnt/raw
within 120 fio --name fill --filename mnt/raw --size 16M --rw randwrite --bs 4k --direct 1 \
    --ioengine libaio --iodepth 8 --verify crc32c --verify_state_save 0 --fallocate none >/dev/null
assert_at_most "$(runs mnt/raw)" 64 "runs of the raw image"

step "a qcow2 image that grows"
qemu-img create -q -f qcow2 mnt/qcow2 1G
within 120 qemu-img bench -q -w -t none -f qcow2 -d 16 -s 4k -S 8256k -c 512 --pattern 7 mnt/qcow2 >/dev/null
qemu-img check -q mnt/qcow2
assert_at_most "$(runs mnt/qcow2)" $((4 * $(stat -c %s mnt/qcow2) >> 20)) "runs of the qcow2 image"

step "a tree whose files have been rewritten"
mkdir -p mnt/tree/sub
head -c 2M /dev/urandom | split --bytes 10000 - mnt/tree/
head -c 1M /dev/urandom | split --bytes 10000 - mnt/tree/sub/
cp -r mnt/tree copy
sync mnt
(cd copy && find . -type f | shuf | xargs cp --parents --target-directory ../mnt/tree)
before=$(describe)
plan=$(defrag --dry-run --json mnt/tree)
assert_at_most 200 "$(jq .runs_before <<<"$plan")" "runs before"
assert_equal "$(runs mnt/tree)" "$(jq .runs_before <<<"$plan")"
result=$(defrag --json --rate 8m mnt/tree)
assert_equal "$(jq .moved_bytes <<<"$result")" "$(jq .moved_bytes <<<"$plan")"
assert_at_most "$(runs mnt/tree)" 3 "runs afterwards"
assert_match "$(within 120 script --quiet --return --command 'shoalctl defrag mnt' /dev/null)" \
    'free space: [0-9.]+%.*runs on the disk'
unmount mnt
mount_image image mnt noatime
assert_equal "$(describe)" "$before"
diff -r copy mnt/tree

step "refusals"
mkfifo mnt/fifo
cp "$(command -v shoalctl)" .
assert_refused "only root" setpriv --reuid 65534 --regid 65534 --clear-groups ./shoalctl defrag mnt/tree
assert_refused "regular file or a directory" defrag mnt/fifo
assert_refused "No such file" defrag mnt/missing
assert_refused "not on a shoal mount" defrag copy
assert_refused "at least 64K" defrag --rate fast mnt
unmount mnt
mount_image image mnt ro
assert_refused "read-only" defrag mnt
defrag --dry-run mnt
unmount mnt
