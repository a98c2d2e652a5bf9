#!/bin/bash
# A batch does and shows only what its caller's system calls could, and this node's kernel sees its
# changes at once.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

make_image image 256M
mount_image image mnt
within 300 batches mnt
