#!/bin/bash
# What the standard tree may cost one node, in both rounds, unmount included.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

declare -A most_commands=([tar]=500 [ls]=100 [rm]=200
    [unpack]=300 [list]=100 [du]=100 [pack]=500 [copy]=800 [remove]=200)
declare -A most_requests=([unpack]=260 [list]=50 [du]=50 [pack]=260 [copy]=520 [remove]=80)

lab_up 1
shoal-bench --lab "$SHOAL_LAB" --repeat 1 --json --report report.html >result.json
jq -r '.series[0].phases[] | [.name, .round, .files, .commands.max, .lock_requests.max] | @tsv' \
    result.json | tee phases
assert_equal "$(wc -l <phases)" 6 "the number of phases"
while read -r name round files commands requests; do
    assert_at_most "$commands" "${most_commands[$name]}" "disk commands of $name $round"
    assert_at_most "$requests" $((files / 100)) "lock requests of $name $round"
done <phases
assert jq -e '.series[0].phases[0].bytes_written.min >= .tree.bytes' result.json
assert_at_most "$(jq '[.series[0].phases[].bytes_written.max] | max' result.json)" \
    $((175 * 1024 * 1024)) "bytes written by tar"
assert xmllint --noout report.html

step "the bulk commands need a FUSE request for many files, and few disk commands"
jq -r '.series[1].phases[] | select(.files > 0) | [.name, .commands.max, .fuse_requests.max] | @tsv' \
    result.json | tee phases
assert_equal "$(wc -l <phases)" 6 "the number of phases"
while read -r name commands requests; do
    assert_at_most "$commands" "${most_commands[$name]}" "disk commands of $name"
    assert_at_most "$requests" "${most_requests[$name]}" "FUSE requests of $name"
done <phases

step "the daemon's counts, on which the budgets rest, are the target's"
# Differences are compared, since the target counts a mount's reservation commands as writes.
cat >balance.jq <<'END'
def own($key): .disk | [., .heartbeat, .atime] | map(.[$key]) | add;
. as $r | all("writes", "bytes_written"; . as $key
    | (($r[4] | own($key)) - ($r[1] | own($key))) as $own
    | $own > 0 and $r[3][$key] - $r[2][$key] <= $own and $own <= $r[5][$key] - $r[0][$key])
END
take_readings() {
    lab counters 1
    lab run 1 shoalctl stats --json "${mnt[1]}"
    lab counters 1
}
counts_agree() {
    {
        take_readings
        dd if=/dev/urandom of="${mnt[1]}/file" bs=1M count=20 conv=fsync status=none
        take_readings
    } >readings.log
    jq -es -f balance.jq readings.log >/dev/null
}
eventually 10 counts_agree
