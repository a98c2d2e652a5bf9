#!/bin/bash
# shoalctl locks, top and stats --prometheus: seeing who blocks whom, and what a mount is doing.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
usual_options=rejoin=no

# locks NODE FILTER
locks() {
    within 30 shoalctl locks --json "${mnt[$1]}" | jq --compact-output --raw-output "$2"
}

# shows NODE CONDITION
shows() {
    [[ $(locks "$@") == true ]]
}

# The build folder may be closed to other users.
cp "$(type -P shoalctl)" .
as_user() {
    ASAN_OPTIONS=detect_leaks=0 setpriv --reuid 5001 --regid 5001 --clear-groups ./shoalctl "$@"
}

lab_up 3 --size 512M -o fence=manual
chmod o+x "${mnt[1]%/*/*}"
assert_match "$(shoalctl locks "${mnt[1]}")" "nobody is waiting"
assert_equal "$(locks 2 '[.quorum, .waiting, (.nodes | map(.state) | unique)]')" '[true,0,["answered"]]'

step "a third node sees a wait for a program's lock, by a path that has been renamed"
secret=$'secret\n\e[31m"\xff'
shown='/private/secret\x0a\x1b[31m"\xff'
mkdir -m 700 "${mnt[1]}/private"
exec 3>"${mnt[1]}/private/lock" 4<"${mnt[2]}/private/lock"
mv "${mnt[2]}/private/lock" "${mnt[2]}/private/$secret"
mkdir "${mnt[2]}/many" # more names than a node remembers of files that are not open
(cd "${mnt[2]}/many" && seq 9000 | xargs touch)
flock 3
sleep 1
flock --shared 4 3>&- &
waiter=$!
eventually 20 shows 3 '.waiting == 1'
assert_equal "$(locks 3 '.waits[0] | [.kind, .node, .pid, .mode, .holders[0].node, .holders[0].mode]')" \
    "[\"flock\",2,$waiter,\"shared\",1,\"exclusive\"]"
assert_equal "$(locks 3 '.waits[0].path')" "$shown"
assert grep -qxF "flock of $shown" <(shoalctl locks "${mnt[3]}")

step "the holder's time outlasts a change of members"
lab umount 3 3>&- 4<&-
lab mount 3 3>&- 4<&-
eventually 20 shows 3 '.waits[0] | .holders[0].seconds > .seconds + 0.5'

step "another user sees the wait, but no name"
inode=$(stat --format %i "${mnt[1]}/private/$secret")
assert_equal "$(as_user locks --json "${mnt[3]}" | jq -c '.waits[0] | [.number, .path]')" "[$inode,null]"
as_user locks "${mnt[3]}" >shown
assert grep -q "flock of" shown
refute grep -E 'secret|private' shown
exec 3>&-
wait_all "$waiter"
exec 4<&-

step "the most contended path comes first"
append() {
    local deadline=$((SECONDS + 2))
    while ((SECONDS < deadline)); do
        echo line >>"${mnt[$1]}/private/hot"
    done
}
is_hottest() {
    on_each_node append
    shows 1 '.contended[0] | .path == "/private/hot" and .waits >= 3'
}
eventually 60 is_hottest
assert shows 1 '.contended | map(.seconds) | . == (sort | reverse)'
assert_equal "$(as_user locks --json "${mnt[1]}" | jq -c '.contended | map(.path) | unique')" '[null]'

step "a stall behind a node that awaits fencing is explained"
held=$'held\a'
echo old >"${mnt[1]}/private/$held"
ls "${mnt[2]}/private/$held" >/dev/null
echo new >"${mnt[3]}/private/$held"
sync "${mnt[3]}/private/$held"
lab freeze 3
cat "${mnt[2]}/private/$held" >seen &
reader=$!
eventually 20 shows 1 '.nodes[] | select(.node == 3) | .state != "answered"'
eventually 20 shows 1 \
    'any(.waits[]; .path == "/private/held\\x07" and .node == 2 and .holders[0].node == 3)'
eventually 60 shows 1 '.nodes[] | select(.node == 3) | .state == "failed"'
assert_match "$(shoalctl locks "${mnt[1]}")" "node 3 has failed.*/private/held.*held .* by node 3"
assert_equal "$(shoalctl top --json "${mnt[2]}" | jq ".running[0] | .pid == $reader and .seconds > 1")" true
assert_match "$(shoalctl top "${mnt[2]}")" "UNDER WAY.*$reader +/private"
as_user top "${mnt[2]}" >shown
assert grep -q "UNDER WAY" shown
refute grep private shown

step "and gets one line in the log"
eventually 60 grep -q "kept this one waiting" "$(lab log 2)"
assert_equal "$(grep -c 'node 3 has kept this one waiting .* /private/held\\x07$' "$(lab log 2)")" 1
lab kill 3
lab umount 3 --force
confirm() {
    shoalctl fence --confirm "${mnt[1]}" &>/dev/null || shoalctl fence --confirm "${mnt[2]}" &>/dev/null
}
eventually 30 confirm
wait_all "$reader"
assert_equal "$(<seen)" new

step "top counts what happens in its intervals, and nothing from before"
assert_equal "$(shoalctl top --json --count 2 "${mnt[1]}" | jq --slurp length)" 2
shoalctl top --json --count 600 "${mnt[1]}" >reports &
top=$!
eventually 20 test -s reports
mkdir "${mnt[1]}"/made{1..20}
eventually 20 jq --exit-status --slurp 'map(.operations.mkdir.count) | add == 20' reports >/dev/null
kill "$top"
assert_status 143 wait "$top"
assert_equal "$(jq --slurp 'all(.[].operations[]; 0 <= .p50 and .p50 <= .p90 and .p99 <= .max)' reports)" true
assert_status 2 shoalctl top --interval 0 "${mnt[1]}"

step "the metrics agree with the statistics"
shoalctl stats --prometheus "${mnt[1]}" >metrics
metric() {
    awk -v name="shoal_$1{mount=\"${mnt[1]}\"${2:+,$2}}" '$1 == name { print $2 }' metrics
}
assert_equal "$(metric members)" 2
assert_equal "$(metric operation_duration_seconds_count 'operation="mkdir"')" 21
assert_equal "$(metric operation_duration_seconds_bucket 'operation="mkdir",le="+Inf"')" 21
refute grep -Ev '^(# (HELP|TYPE) shoal_[a-z_]+ .+|shoal_[a-z_]+\{[^ ]+\} [0-9.e+-]+)$' metrics
assert_status 2 shoalctl stats --json --prometheus "${mnt[1]}"
