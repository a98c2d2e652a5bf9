#!/bin/bash
# Usage: tests/system/nfs.sh [stable|new]
# The kernel's NFS server and client, in a small guest. tests/guest/nfs.sh has the steps.
# Too slow for CI.
TEST_SECONDS=${TEST_SECONDS:-1500} # it gets only its share of a busy machine
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

cat "$root"/tests/guest/{nodes,nfs}.sh >script
TMPDIR=$scratch "$root/bench/rig/rig" once --kernel "${1:-stable}" script
