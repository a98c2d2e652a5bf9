#!/bin/bash
# File locks that no other node contends for, or that all share, cost no message once they are warm,
# and go on while another node is frozen.
# shellcheck source=tests/faults.sh
source "$(dirname "$0")/../faults.sh"

# selects DATABASE NODE: each is a transaction of its own. As root, SQLite would change the owner of
# every journal that it opens, which is a write.
selects() {
    within "$PATIENCE" env -C "${mnt[$2]}" setpriv --reuid 65534 \
        sqlite3 -init /dev/null -bail "$1" <selects.sql >"rows$2"
    assert_equal "$(grep -cx 7 "rows$2")" 200
}

# share_files NODE
share_files() {
    within "$PATIENCE" flock_files -s 2 "${mnt[$1]}"/files/{1..50} >/dev/null
    within "$PATIENCE" flock -s "${mnt[$1]}/files/1" true
}

# take_turns NODE: its own processes wait for each other.
take_turns() {
    local pids=()
    for _ in {1..4}; do
        within "$PATIENCE" flock_files -x 200 "${mnt[$1]}/files/own$1" >/dev/null &
        pids+=($!)
    done
    wait_all "${pids[@]}"
}

# messages NODE...
messages() {
    local node
    for node; do
        shoalctl stats --json "${mnt[node]}"
    done | jq -s 'map(.locks.messages_sent) | add'
}

# sends_nothing COMMAND...
sends_nothing() {
    local before
    before=$(messages "${!mnt[@]}")
    "$@"
    (($(messages "${!mnt[@]}") == before))
}

# is_free_once_warm COMMAND...: one sample would not do, because background work sends messages too.
is_free_once_warm() {
    for _ in {1..5}; do
        ! sends_nothing "$@" || return 0
    done
    fail "'$*' still costs messages"
}

lab_up 3 --size 512M
printf 'select x from t;\n%.0s' {1..200} >selects.sql
mkdir "${mnt[1]}/files"
touch "${mnt[1]}"/files/{{1..50},own{1..3}}
for mode in delete persist wal; do
    sqlite3 "${mnt[1]}/$mode" \
        "pragma journal_mode = $mode; create table t (x); insert into t values (7)" >/dev/null
    chown 65534 "${mnt[1]}/$mode"
done

step "SQLite's selects on one node"
is_free_once_warm selects delete 1
is_free_once_warm selects persist 1

step "in WAL mode, while a connection keeps the index from being deleted"
exec {connection}> >(sqlite3 "${mnt[1]}/wal" >answer)
echo "select x from t;" >&"$connection"
eventually "$PATIENCE" test -s answer
is_free_once_warm selects wal 1
exec {connection}>&-
wait $!

step "on all nodes at once, also where each select tests for a writer's lock"
is_free_once_warm on_each_node selects delete
assert test -s "${mnt[1]}/persist-journal"
is_free_once_warm on_each_node selects persist

step "a writer still gets its turn, and the readers then settle again"
sqlite3 "${mnt[2]}/delete" "create table u (y)"
is_free_once_warm on_each_node selects delete

step "shared flocks on all nodes, and exclusive ones among each node's own processes"
is_free_once_warm on_each_node share_files
is_free_once_warm on_each_node take_turns

step "a lock that was granted without a message is as good as any"
exec {held}<"${mnt[1]}/files/1"
lock_anew() {
    flock -u "$held"
    flock -s "$held"
}
is_free_once_warm lock_anew
assert_status 1 flock -n -x "${mnt[2]}/files/1" true
flock -x "${mnt[2]}/files/1" true {held}<&- &
is_listed() {
    [[ $(shoalctl locks "${mnt[3]}") == *files/1* ]]
}
eventually "$PATIENCE" is_listed
exec {held}<&-
wait $!

step "a frozen node holds none of that up"
work_on_two() {
    local node
    for node in 1 2; do
        selects delete "$node"
        selects persist "$node"
        share_files "$node"
    done
}
is_free_once_warm work_on_two
fault freeze 3
work_on_two
refute has_logged 1 "node 3 is unreachable"
longest=0
until has_logged 1 "node 3 has been recovered"; do
    began=${EPOCHREALTIME/./}
    selects delete 1
    took=$(((${EPOCHREALTIME/./} - began) / 1000))
    longest=$((took > longest ? took : longest))
    assert_at_most $(((began - fault_began) / 1000000)) "$PATIENCE" "seconds until the recovery"
    sleep 0.1
done
report "the longest that 200 selects took until the frozen node was recovered" "$longest" 1
lab kill 3
