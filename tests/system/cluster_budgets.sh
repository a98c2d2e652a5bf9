#!/bin/bash
# What the standard tree may cost one node, in both rounds, unmount included.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

declare -A most_commands=([tar]=1000 [ls]=300 [rm]=500)

lab_up 1
shoal-bench --lab "$SHOAL_LAB" --repeat 1 --json --report report.html >result.json
jq -r '.series[0].phases[] | [.name, .round, .files, .commands.max, .lock_requests.max] | @tsv' \
    result.json | tee phases
assert_equal "$(wc -l <phases)" 6 "the number of phases"
while read -r name round files commands requests; do
    assert_at_most "$commands" "${most_commands[$name]}" "disk commands of $name $round"
    assert_at_most "$requests" $((files / 50)) "lock requests of $name $round"
done <phases
assert jq -e '.series[0].phases[0].bytes_written.min >= .tree.bytes' result.json
assert xmllint --noout report.html

step "the daemon's counts, on which the budgets rest, are the target's"
cat >balance.jq <<'END'
.[0] as $before | .[2] as $after | .[1].disk | [., .heartbeat, .atime] as $parts
| all("writes", "bytes_written"; . as $key | ([$parts[][$key]] | add) as $own
      | $before[$key] <= $own and $own <= $after[$key])
END
counts_agree() {
    {
        lab counters 1
        lab run 1 shoalctl stats --json "${mnt[1]}"
        lab counters 1
    } >readings.log
    jq -es -f balance.jq readings.log >/dev/null
}
head -c 20M /dev/urandom >"${mnt[1]}/file"
sync "${mnt[1]}/file"
eventually 10 counts_agree
