#!/bin/bash
# What one node has done, the next call on another sees.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# figure NODE FILTER
figure() {
    shoalctl stats --json "${mnt[$1]}" | jq "$2"
}

free_mib() {
    echo $(($(stat --file-system --format %f "${mnt[1]}") / 256))
}

has_free_mib() {
    (($(free_mib) >= $1))
}

lab_up 4 --size 2G

step "nodes that take turns never wait for a cache to time out"
for scenario in cached_names cached_missing_names missing_name_made_here taking_turns; do
    mkdir "${mnt[1]}/$scenario.alone"
    SCENARIO=$scenario within 120 coherence "${mnt[@]/%//$scenario.alone}"
done
for node in 1 2; do
    assert_equal "$(figure "$node" .cache.kernel_timeouts_awaited)" 0 "timeouts on node $node"
done

step "data, attributes, names and locks"
within 400 coherence "${mnt[@]}"

step "a program that one node has replaced runs on another"
declare -A asserts=([true]=assert [false]=refute)
for program in true false; do
    cp "$(type -P $program)" "${mnt[1]}/program"
    "${asserts[$program]}" "${mnt[2]}/program"
done

step "a file that is open on one node outlives its unlinking on another"
head --bytes 100M /dev/urandom >data
dd if=data of="${mnt[1]}/doomed" bs=1M conv=fsync status=none
exec 3<"${mnt[2]}/doomed"
rm "${mnt[1]}/doomed"
assert_absent "${mnt[2]}/doomed"
sleep 4 # longer than a mere lookup keeps it
dd if=/dev/zero of="${mnt[1]}/filler" bs=1M count=100 conv=fsync status=none
before=$(free_mib)
assert cmp data - <&3
exec 3<&-
eventually 15 has_free_mib $((before + 95))

step "a name that the kernel still has for it does not keep a file's space"
before=$(free_mib)
stat "${mnt[2]}/filler" >/dev/null
mv "${mnt[1]}/filler" "${mnt[1]}/renamed"
rm "${mnt[2]}/renamed"
eventually 15 has_free_mib $((before + 95))

step "a lock goes with its node, even one that is waited for"
exec 3>"${mnt[3]}/lock"
flock 3
assert_status 75 flock --nonblock --conflict-exit-code 75 "${mnt[4]}/lock" true
within 60 flock "${mnt[4]}/lock" true 3>&- &
kill -TERM "$(lab pid 3)"
wait_all $!
exec 3>&-
lab mount 3
