#!/bin/bash
# shoal-bench in a lab of its own: three workloads, with shoal's counts and trace.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

shoal-bench --nodes 3 --generate 300 --workload cycle,readback,relay --rounds 1 --repeat 1 \
    --json --report report.html >result.json
assert jq -e '[.series[].phases | length] == [3, 2, 3]' result.json
assert jq -e 'all(.series[0].phases[]; .commands.min > 0 and .model_seconds.min > 0)' result.json
assert jq -e '.series[1].phases[0].bytes_read.min > 2 * .tree.bytes' result.json
assert jq -e '.series[2].phases[1].lock_revocations.min > 0' result.json
plots=$(xmllint --xpath 'count(//*[@class = "plots"]//*[. = "ls 1, default"])' report.html)
assert_equal "$plots" 2 "the number of plots of ls, in cycle and relay"
