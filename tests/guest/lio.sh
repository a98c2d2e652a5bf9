# shellcheck shell=bash
# In a small guest: two nodes on one LIO LUN, by URL and through the kernel's paths. Each case has
# a new LUN, which must pass the checker at the end and be left with no key.

export NETWORK=192.0.2

# ---- The nodes

format() {
    within "$PATIENCE" mkfs.shoal -q "$(url)"
}

# mount_node NODE DEVICE [OPTIONS]: on /mnt/NODE.
mount_node() {
    on_node "$1" timeout "$PATIENCE" mount.shoal "$2" "/mnt/$1" \
        -o "rejoin=no,log=/tmp/node$1.log,initiator=iqn.2025-01.test.shoal:node$1${3:+,$3}"
}

# put NODE FILE TEXT: overwrites in place, and syncs.
put() {
    within "$PATIENCE" dd of="/mnt/$1/$2" conv=notrunc,fsync status=none <<<"$3"
}

# has NODE FILE TEXT
has() {
    assert_equal "$(within "$PATIENCE" head --lines 1 "/mnt/$1/$2")" "$3" "$2 on node $1"
}

# works NODE...: each can write and sync, and the last reads that.
works() {
    local node token
    for node; do
        token=$EPOCHREALTIME
        put "$node" token "$token"
        has "${@: -1}" token "$token"
    done
}

# status_is NODE JQ_CONDITION
status_is() {
    within "$PATIENCE" shoalctl status --json "/mnt/$1" | jq --exit-status "$2" >/dev/null
}

# has_stopped_for NODE CAUSE
has_stopped_for() {
    [[ $(within "$PATIENCE" shoalctl status "/mnt/$1" 2>&1) == *"has stopped: $2"* ]]
}

# ---- The LUN

# Each of a host's paths is a line in `paths`.
paths_of_node() {
    mapfile -t paths < <(path_add 1 "node$1" && path_add 2 "node$1")
    multipath_set "multi$1" "${paths[@]}"
}

# Prints a disk of a host that takes no part in the cluster, behind a portal that stays open.
outsider() {
    path_disk 9 outsider || path_add 9 outsider
}

has_keys() {
    [[ $(keys "$(outsider)" | wc -l) == "$1" ]]
}

# The LUN's last sector holds nothing, so the attempt does no harm.
shuts_out_outsider() {
    local status=0
    sg_turs --number 4 "$1" &>/dev/null || true
    sg_write_same --10 --lba $(($(blockdev --getsz "$1") - 1)) --num 1 "$1" &>/dev/null || status=$?
    ((status == 24)) # reservation conflict
}

# Formats the LUN, and sets `sector` to where the one block of `file` lies.
format_with_file() {
    format
    mount_node 1 "$(url)" trace=/tmp/trace
    put_block 1 file before
    unmount_node 1
    sector=$(awk '$2 == "W" && $5 == "data" { print $3 / 512 }' trace)
    assert_equal "$(landed)" before "sector $sector"
}

landed() {
    dd if="$MEDIUM" skip="$sector" count=1 iflag=direct status=none | sed -n 1p
}

# put_block NODE FILE TEXT: too much to lie in the inode.
put_block() {
    put "$1" "$2" "$3"$'\n'"$(printf %4000s .)"
}

# ---- Faults that can damage data

# late_write DELAY_SECONDS OPTIONS: a write of node 2's is still in the target when it dies. Node 1
# holds the reservation, so LIO aborts nothing. What node 1 reads after the recovery must stay.
late_write() {
    local seen
    format_with_file
    mount_node 1 "$(url)" "$2"
    mount_node 2 "$(url)" "$2"
    backing_delay $(($1 * 1000)) "$sector" 8
    put_block 2 file behind 2>/dev/null &
    eventually "$PATIENCE" is_delaying
    crash 2
    seen=$(within "$PATIENCE" head --lines 1 /mnt/1/file)
    backing_heal
    assert_equal "$(landed)" "$seen" "what the disk has once the dead node's write is over"
    mount_node 2 "$(url)" # until which the reservation stays
    unmount_node 1 2
}

is_delaying() {
    [[ $(dmsetup status backing) =~ delay\ [0-9]+\ [1-9] ]]
}

case_late_write_drained() {
    late_write 9 drain=10
}

case_late_write_reset() {
    late_write 20 lun_reset
}

# As Pacemaker's fence_scsi leaves a LUN: a key for each host, and a reservation of type 5.
case_foreign_keys() {
    local disk other device
    disk=$(path_add 1) other=$(outsider)
    format
    keys "$disk"
    keys "$other"
    sg_persist --no-inquiry --out --register-ignore --param-sark 7a3c0000 "$disk"
    sg_persist --no-inquiry --out --register-ignore --param-sark 7a3c0001 "$other"
    sg_persist --no-inquiry --out --reserve --param-rk 7a3c0001 --prout-type 5 "$other"
    for device in "$disk" "$(url)"; do
        assert_refused "0x7a3c000[01]" mount_node 1 "$device"
        assert_equal "$(keys "$other" | sort | xargs) $(holder "$other")" \
            "0x7a3c0000 0x7a3c0001 0x7a3c0001" "the keys and the holder"
    done
    sg_persist --no-inquiry --out --clear --param-rk 7a3c0001 "$other"
}

# ---- By URL

case_url_pause() {
    format
    mount_node 1 "$(url)"
    works 1
    kill -STOP "$(daemon_of 1)"
    sleep 7
    kill -CONT "$(daemon_of 1)"
    works 1
    unmount_node 1
}

case_url_crash_mount() {
    format
    mount_node 1 "$(url)"
    put 1 file synced
    crash 1
    mount_node 1 "$(url)"
    has 1 file synced
    works 1
    unmount_node 1
}

case_url_crash_fsck() {
    format
    mount_node 1 "$(url)"
    works 1
    crash 1
    assert_status '0|1' within "$PATIENCE" fsck.shoal -y "$(url)" &>repair.log
    assert has_keys 1 # a spare one, since the crashed mount might only have been frozen
    mount_node 1 "$(url)"
    works 1
    unmount_node 1
}

case_url_crash_mkfs() {
    format
    mount_node 1 "$(url)"
    crash 1
    within "$PATIENCE" mkfs.shoal -q -f "$(url)"
}

case_url_holder_returns() {
    format
    mount_node 1 "$(url)"
    mount_node 2 "$(url)"
    unmount_node 1
    mount_node 1 "$(url)"
    works 1 2
    unmount_node 1 2
}

# With TAS=0, the commands that the reset aborts get no answer at all.
case_url_lun_reset() {
    local other writer
    lio_set emulate_tas 0
    other=$(outsider)
    format_with_file
    mount_node 1 "$(url)"
    backing_delay 3000 "$sector" 8
    put_block 1 file behind &
    writer=$!
    eventually "$PATIENCE" is_delaying
    lun_reset "$other"
    backing_heal
    wait_all "$writer"
    assert_equal "$(landed)" behind
    unmount_node 1
}

case_url_keeps_aptpl() {
    format
    mount_node 1 "$(path_add 1)"
    mount_node 2 "$(url)"
    keys "$(outsider)" >/dev/null
    assert_match "$(sg_persist --no-inquiry --report-capabilities "$(outsider)")" 'PTPL_A\): 1'
    unmount_node 2 1
}

# The target may have lost its cache, although it has kept its keys.
case_url_target_restart() {
    local key
    format
    mount_node 1 "$(url)"
    put 1 file synced
    key=$(keys "$(outsider)")
    paths_remove
    lio_restart
    assert_refused "input/output error" put 1 file lost
    eventually "$PATIENCE" has_stopped_for 1 "the target has restarted"
    refute grep -q fenced node1.log
    assert_equal "$(keys "$(outsider)")" "$key" "the key that the target has restored"
    mount_node 1 "$(url)"
    has 1 file synced
    unmount_node 1
}

# LIO would let either host write for as long as the other had a key.
case_one_name_for_two_hosts() {
    format
    mount_node 1 "$(path_add 1 twin)"
    assert_refused "initiator name" mount_node 2 "$(path_add 2 twin)"
    works 1
    unmount_node 1
}

case_no_pr_folder() {
    local device
    format
    rm -r /var/target/pr /etc/target/pr
    for device in "$(url)" "$(path_add 1)"; do
        assert_refused "target/pr" mount_node 1 "$device"
    done
}

# ---- Through multipath

case_mkfs_on_two_paths() {
    paths_of_node 1
    within "$PATIENCE" mkfs.shoal -q /dev/mapper/multi1
    mount_node 1 /dev/mapper/multi1
    crash 1
    within "$PATIENCE" mkfs.shoal -q -f /dev/mapper/multi1
}

case_mount_with_a_path_down() {
    format
    paths_of_node 1
    path_pull 1
    mount_node 1 /dev/mapper/multi1
    works 1
    assert path_is 1 "${paths[0]}" down
    assert path_is 1 "${paths[1]}" registered

    path_restore 1
    eventually "$PATIENCE" path_is 1 "${paths[0]}" registered
    path_pull 2
    works 1
    path_restore 2
    unmount_node 1
}

# path_is NODE DISK STATE
path_is() {
    status_is "$1" "any(.paths[]; .name == \"${2##*/}\" and .state == \"$3\")"
}

# The failover follows at once, so the first write may well find the path without a key. The path
# has an initiator name of its own, because LIO lets any session of a registered name write.
case_added_path() {
    local first second
    format
    first=$(path_add 1) second=$(path_add 2 node1b)
    multipath_set multi1 "$first"
    mount_node 1 /dev/mapper/multi1
    works 1
    multipath_set multi1 "$second" "$first"
    works 1
    path_pull 1
    works 1
    assert has_keys 2
    path_restore 1
    unmount_node 1
}

case_added_path_after_fence() {
    local first second
    format
    first=$(path_add 1) second=$(path_add 2 node1b)
    multipath_set multi1 "$first"
    mount_node 1 /dev/mapper/multi1
    mount_node 2 "$(url)"
    put 1 file before
    kill -STOP "$(daemon_of 1)"
    put 2 file behind
    multipath_set multi1 "$second" "$first"
    kill -CONT "$(daemon_of 1)"
    assert_refused "input/output error" put 1 file fenced
    sleep 15 # in which a live mount would register the path
    assert has_keys 1
    assert shuts_out_outsider "$second"
    has 2 file behind
    mount_node 1 /dev/mapper/multi1
    works 1 2
    sleep 5 # in which node 2 reads that node 1 is back, so that it leaves no reservation behind
    unmount_node 1 2
}

case_holder_leaves_with_a_path_down() {
    local other before watcher
    format
    other=$(outsider)
    paths_of_node 1
    mount_node 1 /dev/mapper/multi1
    before=$(holder "$other")
    mount_node 2 "$(path_add 3 node2)"
    path_pull 2
    (while [[ ! -e left ]]; do assert shuts_out_outsider "$other"; done) &
    watcher=$!
    unmount_node 1
    touch left
    wait_all "$watcher"
    assert shuts_out_outsider "$other"
    works 2
    eventually "$PATIENCE" has_keys 1
    assert test "$(holder "$other")" != "$before"
    assert shuts_out_outsider "$other"
    unmount_node 2
}

# ---- The storage behind the target

case_stall_with_a_full_queue() {
    local disk file writers=()
    format
    disk=$(path_add 1)
    echo 2 >"/sys/block/${disk##*/}/device/queue_depth"
    echo 4 >"/sys/block/${disk##*/}/queue/nr_requests"
    echo 64 >"/sys/block/${disk##*/}/queue/max_sectors_kb"
    mount_node 1 "$disk"
    mount_node 2 "$(path_add 2 node2)"
    for file in /mnt/1/{a,b,c,d}; do
        head --bytes 1M /dev/zero >"$file"
    done
    backing_stall
    for file in /mnt/1/{a,b,c,d}; do
        sync "$file" &
        writers+=($!)
    done
    sleep 25
    assert status_is 1 'any(.members[]; .node == 1 and .state == "stalled")'
    backing_heal
    wait_all "${writers[@]}"
    works 1 2
    unmount_node 1 2
}

# failed_write DEVICE
failed_write() {
    format_with_file
    mount_node 1 "$1"
    backing_fail "$sector" 8
    assert_refused "input/output error" put_block 1 file behind
    works 1
    backing_heal
    put_block 1 file healed
    unmount_node 1
}

case_failed_write_by_url() {
    failed_write "$(url)"
}

case_failed_write_by_disk() {
    failed_write "$(path_add 1)"
}

# The journal and the first files have their space by the time that the pool is full.
case_thin_lun() {
    lio_stop
    lio_start 256 24
    format
    mount_node 1 "$(path_add 1)"
    works 1
    assert_refused "input/output error|no space" \
        dd if=/dev/zero of=/mnt/1/large bs=1M count=28 conv=fsync
    works 1
    backing_grow 64
    dd if=/dev/zero of=/mnt/1/large bs=1M count=28 conv=fsync status=none
    unmount_node 1
}

# ---- Running them

run_case() {
    lio_start
    "case_$1"
    assert_equal "$(keys "$(outsider)")" "" "the list of keys at the end"
    within "$PATIENCE" fsck.shoal -n -f "$(url)" &>fsck.log || fail "the checker says: $(<fsck.log)"
}

# Copes with whatever a failed case has left.
clean_up() {
    local node
    backing_heal
    for node in 1 2; do
        ! grep -q " /mnt/$node " /proc/mounts || crash $node || true
        [[ ! -e /dev/mapper/multi$node ]] || dmsetup remove --retry "multi$node"
    done
    paths_remove 2>/dev/null || true
    lio_stop
    rm -f ./*
}

# shellcheck disable=SC2046 # each is a word
(($#)) || set -- $(compgen -A function case_ | cut -c 6-)
mkdir -p /mnt/{1,2}
has_quorum || cluster_start_pair
iscsid_start # which also gives mkfs.shoal and fsck.shoal the initiator name of node 1
failed=()
for name; do
    step "$name"
    run_case "$name" &
    if ! wait $!; then
        failed+=("$name")
        tail --verbose --lines 15 node?.log || true
    fi
    clean_up
done
((${#failed[@]} == 0)) || fail "${failed[*]}"
