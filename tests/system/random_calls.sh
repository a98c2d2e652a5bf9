#!/bin/bash
# Random calls on four nodes: one at a time against ext4, and then all at once. For a long run:
#
#     SHOAL_SEED=$RANDOM SHOAL_SECONDS=1800 TEST_SECONDS=4000 tests/system/random_calls.sh
#
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

seed=${SHOAL_SEED:-1}
seconds=${SHOAL_SECONDS:-0}
rest=$((seconds ? 3000 : 0))

lab_up 4 --size 4G

step "each call has the result that it has on ext4"
truncate --size 2G reference.img
mkfs.ext4 -q -b 4096 -O ea_inode,^has_journal reference.img
mkdir reference
mount "$(make_loop reference.img)" reference
differential "$seed" "$seconds" "$rest" "$scratch/reference" "${mnt[@]}" ||
    fail "the last calls were: $(tail --lines 30 reference/calls)"
umount reference

step "calls that race keep their invariants, and all make progress"
stress "$seed" "$seconds" "${mnt[@]}"
