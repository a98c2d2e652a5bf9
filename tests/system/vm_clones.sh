#!/bin/bash
# The templates and snapshots of docs/virtual-machines.md, with a real QEMU. A machine whose disks
# are clones of a template migrates, and is itself cloned from another node while it works.
# shellcheck source=tests/vms.sh
source "$(dirname "$0")/../vms.sh"

# use_disks DIRECTORY
use_disks() {
    disks=("$1"/{root.raw,data.qcow2}",cache=none,aio=native")
}

# snapshot NODE NAME: the clone has all that the guest had flushed. Both of its disks are of one
# instant, except that a qcow2 image may lack what the guest has written since its last flush.
snapshot() {
    local clone=${mnt[$1]}/$2 flushed newest
    flushed=$(rounds)
    within "$PATIENCE" shoalctl clone --consistent "${mnt[$1]}/web" "$clone"
    keeps_working
    newest=$(check_vm_disk "$clone/root.raw")
    assert_at_most "$flushed" $((newest + 1)) "the rounds that were flushed before the clone"
    check_disk "$clone/root.raw" "$newest" $((newest + 2))
    assert_status '0|3' qemu-img check -q "$clone/data.qcow2" # 3 is for leaked clusters only
    check_disk "$clone/data.qcow2" $((flushed > newest / 4 * 4 ? flushed : newest / 4 * 4)) $((newest + 2))
}

lab_up 3 --size 2G
shoalctl tune --enable inode_flags "${mnt[1]}"
mkdir "${mnt[1]}/template"

step "a template"
use_disks template
create_disks 1
boot 1
keeps_working
shut_down
template_rounds=$(rounds)
chattr +i "${mnt[1]}"/template/*

step "a machine runs on clones of it"
shoalctl clone "${mnt[2]}"/{template,web}
use_disks web
boot 2 "$template_rounds"
snapshot 3 monday

step "it migrates"
migrate 1
snapshot 1 tuesday
migrate 3
shut_down
check_disks 2

step "it goes back to a snapshot"
rm -r "${mnt[2]}"/{web,tuesday}
shoalctl clone "${mnt[2]}"/{monday,web}
assert diff --recursive "${mnt[1]}"/{monday,web}

step "the template has not changed"
check_disk "${mnt[3]}/template/root.raw" "$template_rounds"
check_disk "${mnt[3]}/template/data.qcow2" "$template_rounds"
