#!/bin/bash
# A daemon that dies or is restarted has a successor on Debian 12's own kernel too.
# Too slow for CI.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

cat "$root"/tests/{outliving,guest/successor}.sh >script
TMPDIR=$scratch "$root/bench/rig/rig" once script
