#!/bin/bash
# Nodes that share a tree without sharing its files do not pass locks to and fro.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# total FILTER: of all nodes' statistics.
total() {
    local directory
    for directory in "${mnt[@]}"; do
        shoalctl stats --json "$directory"
    done | jq --slurp "map($1) | add"
}

# cost_of FILTER COMMAND...: sets $cost to how much that total grows. The output goes to a file.
cost_of() {
    local before
    before=$(total "$1")
    "${@:2}" >output
    cost=$(($(total "$1") - before))
}

read_tree() {
    within 60 tar --create --directory "${mnt[$1]}" site | cksum
}

lab_up 4 --size 4G

step "nodes that only read a tree ask for no lock once they are warm"
mkdir "${mnt[1]}/site"
cp -r "$root"/{daemon,dlm,fs} "${mnt[1]}/site"
read_tree 2 >/dev/null
on_each_node read_tree >/dev/null
sleep 3 # the kernel's caches run out, as does the memory of contention
cost_of .locks.requests on_each_node read_tree
assert_equal "$cost" 0 "the number of lock requests"
assert_equal "$(sort -u output | wc -l)" 1 "the number of different trees"

step "the same when they all start at once"
rm -r "${mnt[1]}/site"
mkdir "${mnt[1]}/site"
cp -r "$root"/{daemon,dlm,fs} "${mnt[1]}/site"
for _ in 1 2; do
    on_each_node read_tree >/dev/null
    sleep 3
done
cost_of .locks.requests on_each_node read_tree
assert_equal "$cost" 0 "the number of lock requests"

step "two nodes that write neighbouring files settle to no lock traffic"
mkdir "${mnt[1]}/pair"
fallocate --length 256M "${mnt[1]}/pair/a"
fallocate --length 256M "${mnt[1]}/pair/b"
within 60 workload stream 1 "${mnt[1]}/pair/a" "${mnt[2]}/pair/b" >/dev/null
cost_of .locks.revocations within 60 workload stream 2 "${mnt[1]}/pair/a" "${mnt[2]}/pair/b"
assert_equal "$cost" 0 "the number of handovers"

step "a file that never rests does not hold up its neighbours"
mkdir "${mnt[3]}/logs"
touch "${mnt[3]}/logs/busy"
while [[ ! -e stop ]]; do echo line; done >>"${mnt[3]}/logs/busy" &
for round in 1 2 3; do
    touch "${mnt[3]}/logs/$round"
    within 30 stat "${mnt[4]}/logs/$round" >/dev/null
done
touch stop
wait_all $!

step "four nodes that create in one directory all get on, and many times for each handover"
mkdir "${mnt[1]}/spool"
cost_of .locks.revocations within 60 workload create 2 "${mnt[@]/%//spool}"
read -r one two three four <output
echo "$one, $two, $three and $four files for $cost handovers"
assert_equal "$(find "${mnt[2]}/spool" -type f | wc -l)" $((one + two + three + four))
assert test $((one && two && three && four)) -eq 1
assert_at_most "$cost" $((100 + (one + two + three + four) / 4)) "the number of handovers"
