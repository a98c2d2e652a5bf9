# shellcheck shell=bash
# In a small guest with the new kernel: nodes on one NVMe/TCP namespace.

# mount_node NODE DEVICE: on /mnt/NODE.
mount_node() {
    on_node "$1" timeout "$PATIENCE" mount.shoal "$2" "/mnt/$1" -o "rejoin=no,log=/tmp/node$1.log"
}

# put NODE TEXT
put() {
    within "$PATIENCE" dd of="/mnt/$1/file" conv=notrunc,fsync status=none <<<"$2"
}

# has NODE TEXT
has() {
    assert_equal "$(within "$PATIENCE" head --lines 1 "/mnt/$1/file")" "$2" "the file on node $1"
}

paths_are() {
    [[ $(shoalctl status --json /mnt/1 | jq --raw-output '[.paths[].state] | join(" ")') == "$1" ]]
}

# reservations DISK: prints the type and the number of keys.
reservations() {
    nvme resv-report "$1" --eds --numd 1023 --output-format json |
        jq --raw-output '"\(.rtype) \(.regctl)"'
}

# Writes the last sector, which holds nothing.
write_directly() {
    dd if=/dev/zero of="$1" seek=$(($(blockdev --getsz "$1") - 1)) count=1 oflag=direct status=none
}

# connect PORT HOST: prints the disk of the new controller, without native multipath.
connect() {
    local address
    nvme_path_add "$@" >/dev/null
    address=$(grep --files-with-matches "traddr=$(address "$1")," /sys/class/nvme/*/address)
    eventually "$PATIENCE" compgen -G "/dev/$(basename "${address%/*}")n1"
}

is_clean() {
    assert_equal "$(reservations "$1")" "0 0" "what is left of the reservations"
    within "$PATIENCE" fsck.shoal -n -f "$1" >fsck.log || fail "the checker says: $(<fsck.log)"
}

mkdir -p /mnt/{1,2}
cluster_start_pair

step "native multipath: paths go and come"
nvmet_start
disk=$(nvme_path_add 1)
nvme_path_add 2 >/dev/null
mkfs.shoal -q "$disk"
mount_node 1 "$disk"
assert_equal "$(reservations "$disk")" "5 1"
assert paths_are "registered registered"
nvme_path_add 3 >/dev/null
nvmet_close 1
put 1 one
eventually "$PATIENCE" paths_are "down registered registered"
nvmet_close 2
put 1 two
nvmet_open 1
nvmet_open 2
eventually "$PATIENCE" paths_are "registered registered registered"

step "the same host mounts and repairs after a crash"
crash 1
mount_node 1 "$disk"
has 1 two
crash 1
assert_status "0|1" within "$PATIENCE" fsck.shoal -y "$disk" &>repair.log
assert_equal "$(reservations "$disk")" "5 1" # a spare key, since the mount might have been frozen
mount_node 1 "$disk"
unmount_node 1
is_clean "$disk"

step "a partition, and paths with different host identifiers, are refused"
addpart "$disk" 1 0 "$(blockdev --getsz "$disk")"
assert_refused "no safe fencing" mount_node 1 "${disk}p1"
delpart "$disk" 1
nvme_path_add 4 other >/dev/null
assert_refused "different NVMe host identifiers" mount_node 1 "$disk"

step "a namespace without reservations serves only a local volume"
nvme disconnect-all
namespace=$NVMET/subsystems/$NQN/namespaces/1
echo 0 >"$namespace/enable"
echo 0 >"$namespace/resv_enable"
echo 1 >"$namespace/enable"
disk=$(nvme_path_add 1)
assert_refused "no safe fencing" mount_node 1 "$disk"
mkfs.shoal -q -f -M local "$disk"
mount_node 1 "$disk"
unmount_node 1

# Without native multipath each connection has a disk, so one kernel can be several hosts.
nvme disconnect-all
nvmet_stop
modprobe --remove nvmet-tcp nvme-tcp nvmet nvme-fabrics nvme-core
modprobe nvme-core multipath=N
nvmet_start
disks=("$(connect 1 outsider)" "$(connect 2 node1)" "$(connect 3 node2)")
second_path=$(connect 4 node1)
mkfs.shoal -q "${disks[1]}"

step "a node with another's host identifier is refused, and harms nothing"
mount_node 1 "${disks[1]}"
assert_refused "same .*NVMe host identifier as node1" mount_node 2 "$second_path"
put 1 three

step "the node that took the reservation fences another"
mount_node 2 "${disks[2]}"
assert_refused "Invalid exchange" write_directly "${disks[0]}"
put 2 four
kill -STOP "$(daemon_of 2)"
shoalctl evict 2 /mnt/1
has 1 four
assert_refused "Invalid exchange" write_directly "${disks[2]}"
kill -CONT "$(daemon_of 2)"
assert_refused "Input/output|not connected" put 2 stale
umount --internal-only --lazy /mnt/2

step "it leaves, and the reservation stays"
mount_node 2 "${disks[2]}"
# Until node 1 reads the slot table, it must leave a spare key against the mount that it fenced.
shoalctl status /mnt/1 >/dev/null
unmount_node 1
assert_equal "$(reservations "${disks[0]}")" "5 1"
has 2 four

step "dm-multipath, whose paths share the registration"
multipath_set multi "${disks[1]}" "$second_path"
mount_node 1 /dev/mapper/multi
put 2 five
crash 2
has 1 five
mount_node 2 "${disks[2]}"
unmount_node 1
unmount_node 2
is_clean "${disks[0]}"

step "another program's reservation is left alone"
nvme resv-register "${disks[0]}" --nrkey 0x1234 --rrega 0
nvme resv-acquire "${disks[0]}" --crkey 0x1234 --rtype 3 --racqa 0
assert_refused "not shoal's|other software" mount_node 2 "${disks[2]}"
assert_equal "$(reservations "${disks[0]}")" "3 1"
