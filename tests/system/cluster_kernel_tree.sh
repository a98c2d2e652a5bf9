#!/bin/bash
# One node extracts the whole kernel tree, verifies it, lists it cold and removes it, twice.
# Too slow for CI.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

lab_up 1
shoal-bench --lab "$SHOAL_LAB" --workload cycle --tree kernel --repeat 1 --json >result.json
assert jq -e '.tree.files > 70000 and (.series[0].phases | length) == 6' result.json
assert jq -e '.series[0].phases[3].bytes_written.min >= .tree.bytes' result.json
