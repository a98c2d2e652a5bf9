#!/bin/bash
# A batch does and shows only what its caller's system calls could, and this node's kernel sees its
# changes at once.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

make_image image 256M
mount_image image mnt
within 300 batches mnt

step "a walk goes on after a restart of the daemon"
mkdir mnt/tree
head --bytes 24M /dev/urandom | split --bytes 100K - mnt/tree/
shoalctl pack mnt/tree | {
    dd bs=1M count=1 iflag=fullblock status=none
    within 60 shoalctl restart mnt >&2
    cat
} >tree.tar
assert tar --compare --file tree.tar --directory mnt/tree
assert_equal "$(tar --list --file tree.tar | wc --lines)" "$(find mnt/tree | wc --lines)"
