#!/bin/bash
# A real QEMU is live-migrated from node to node, while its guest reads, writes, discards and
# flushes raw and qcow2 disks. The guest checks what it reads, and the test checks every block.
# shellcheck source=tests/vms.sh
source "$(dirname "$0")/../vms.sh"

lab_up 3 --size 1G
# shellcheck disable=SC2054 # the commas are QEMU's
disks=(
    direct.raw,cache=none,aio=native
    direct.qcow2,cache=none,aio=io_uring
    cached.raw,cache=writeback,aio=threads
    cached.qcow2,cache=writeback,aio=threads
)
create_disks 3
boot 1

# The machine returns to nodes that have cached its disks before.
for node in 2 1 3 2; do
    step "from node $host to node $node, after $(rounds) rounds"
    migrate "$node"
    for disk in direct.raw direct.qcow2; do
        assert_refused 'Failed to get "write" lock' within "$PATIENCE" \
            qemu-io --format "${disk##*.}" --cmd 'write 0 4k' "${mnt[node % 3 + 1]}/$disk"
    done
done

step "the disks hold what the guest wrote"
shut_down
check_disks 1

step "the checks notice lost writes"
assert_refused "holds write" check_vm_disk "${mnt[1]}/direct.raw" $(($(rounds) + 4))
fallocate --punch-hole --length 64M "${mnt[1]}/direct.raw"
start_qemu 2 -append "$(rounds)"
eventually "$PATIENCE" has_exited "${qemu[2]}"
assert_status 3 wait "${qemu[2]}"
assert grep -q "wrong data" guest.log
