#!/bin/bash
# grow, tune, trim and scrub on the lab while its nodes work, and a new UUID for a cloned LUN.
# Also runs under sanitizers.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# ctl NODE COMMAND ARGUMENT...: on that node's mount.
ctl() {
    lab run "$1" timeout 120 shoalctl "$2" "${mnt[$1]}" "${@:3}"
}

# Until told to stop, adds files, checks them from the other node, and removes every second one.
work() {
    local count=0 here=${mnt[$1]}/work$1 there=${mnt[3 - $1]}/work$1
    mkdir "$here"
    until [[ -e stop ]]; do
        count=$((count + 1))
        cp sample "$here/$count"
        cmp sample "$there/$count"
        ((count % 2)) || rm "$here/$count"
        sleep 0.2
    done
    ((count > 2))
}

size_on() {
    df --output=size --block-size=1 "${mnt[$1]}" | tail -1
}

allocated_mib() {
    echo $(($(stat --format '%b * %B' "$(lab image)") >> 20))
}

head -c 100000 /dev/urandom >sample
lab_up 3 --size 300M --bare
lab format -N 2
lab mount 1,2
work 1 &
workers=($!)
work 2 &
workers+=($!)

step "grow"
assert_equal "$(ctl 1 grow --json | jq .changed)" false
assert_refused 'device has only 300 MiB' ctl 1 grow 1G
before=$(size_on 2)
lab enlarge 1G
assert_equal "$(ctl 1 grow 400M)" 'size: 400 MiB (was 300 MiB)'
assert_refused 'cannot shrink' ctl 2 grow 300M
assert_equal "$(ctl 2 grow --json | jq -c '[.before.bytes, .after.bytes]')" "[$((400 << 20)),$((1 << 30))]"
assert_equal "$(($(size_on 1) - before))" $((724 << 20)) "the growth that node 1 sees"
fallocate --length 700M "${mnt[1]}/large"
rm "${mnt[2]}/large"

step "tune"
assert_refused 'no free slot' lab mount 3
assert_refused 'cannot be removed' ctl 2 tune --slots 1
ctl 2 tune --slots 3 --label $'new\tlabel' --expected-files 20 --expected-file-size 1M
lab mount 3
cp sample "${mnt[3]}/from3"
cmp sample "${mnt[1]}/from3"
assert_equal "$(ctl 1 status --json | jq -c '[.slots, .label]')" '[3,"new\\x09label"]'

step "info"
lab run 3 shoalctl info "$device"
assert_equal "$(lab run 3 shoalctl info --json "$device" |
    jq -c '[.bytes, .expected_files, (.mounts | map([.node, .state]) | sort)]')" \
    "[$((1 << 30)),20,"'[[1,"mounted"],[2,"mounted"],[3,"mounted"]]]'
assert_refused 'in use by' lab run 3 shoalctl tune --label other "$device"

step "trim"
dd if=/dev/urandom of="${mnt[3]}/doomed" bs=1M count=24 conv=fsync status=none
rm "${mnt[3]}/doomed"
lab umount 3
before=$(allocated_mib)
assert test "$(ctl 1 trim --json | jq .bytes)" -gt $((500 << 20))
assert_at_most "$(allocated_mib)" $((before - 16)) "the LUN's allocation in MiB"

step "scrub"
assert_equal "$(ctl 2 scrub --json | jq -c '[.damaged, .damage, .inodes > 3]')" '[0,[],true]'

step "a copy of the mounted LUN gets a UUID of its own, and its crashed mounts are recovered"
touch stop
wait_all "${workers[@]}"
cp sample "${mnt[1]}/last"
sync "${mnt[1]}/last"
copy=$(lab clone)
assert_status 2 ctl 1 tune --new-uuid
assert_equal "$(lab run 3 shoalctl tune --new-uuid --json "$copy" | jq '.before.uuid != .after.uuid')" true
assert_equal "$(lab run 3 shoalctl info --json "$copy" | jq -c .mounts)" '[]'
mkdir copy
lab run 1 mount.shoal "$copy" "$scratch/copy" -o "log=$scratch/copy.log"
cmp sample copy/last
rm copy/last
unmount copy
lab run 3 fsck.shoal -n -f "$copy"

step "all that was written meanwhile is on the disk"
lab umount all
lab mount 1
for file in "${mnt[1]}"/{last,from3,work?/*}; do
    cmp sample "$file"
done
lab_check
