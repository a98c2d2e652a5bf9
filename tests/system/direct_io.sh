#!/bin/bash
# Direct I/O runs in parallel, within a node and between nodes, costs no commits, and stays coherent.
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# count K FILTER
count() {
    shoalctl stats --json "${mnt[$1]}" | jq "$2"
}

has_reached() {
    (($(count "$1" "$2") >= $3))
}

handovers() {
    echo $(($(count 1 .locks.revocations) + $(count 2 .locks.revocations)))
}

# load FILE FIO_ARGUMENT...
load() {
    within 120 fio --name=load --filename="$1" --direct=1 --bs=4k --size=16M --thread --rw=randwrite \
        --allow_file_create=0 --invalidate=0 --fallocate=none --verify_state_save=0 "${@:2}" >/dev/null
}

# settles COMMAND...: at some point, it runs without a handover. Load can pause a writer for so long
# that it has to take the lock again.
settles() {
    local before
    before=$(handovers)
    "$@"
    (($(handovers) == before))
}

# writes_go_on K...
writes_go_on() {
    local node
    for node; do
        eventually 30 has_reached "$node" .operations.write $(($(count "$node" .operations.write) + 200))
    done
}

lab_up 2 --size 1G -o commit=300
one=${mnt[1]}/image two=${mnt[2]}/image
dd if=/dev/urandom of="$one" bs=1M count=16 conv=fsync status=none

# Before 6.6, the kernel cannot map a descriptor that bypasses its cache, so only O_WRONLY ones do.
can_bypass=yes
printf '%s\n' 6.6 "$(uname -r)" | sort --version-sort --check=quiet || can_bypass=

step "a mix of reads and writes costs one request and one command each, and reads what was written"
for engine in libaio io_uring; do
    requests=$(count 1 .operations.total) commands=$(count 1 .disk.commands)
    load "$one" --ioengine=$engine --iodepth=32 --rw=randrw --number_ios=2000
    [[ ! $can_bypass ]] || assert_at_most $(($(count 1 .operations.total) - requests)) 2100 "requests"
    assert_at_most $(($(count 1 .disk.commands) - commands)) 2100 "commands"
    load "$one" --ioengine=$engine --iodepth=32 --bsrange=512-128k --size=4M --verify=crc32c
done

step "twelve threads have twelve writes in flight"
within 60 direct_io threads "$one" &
eventually 30 test -e ready
writes=$(count 1 .operations.write)
lab stall
touch go
eventually 10 has_reached 1 .operations.write $((writes + 12))
lab resume
wait_all $!

step "fdatasync after an overwrite is one flush, and fsync commits the times"
commits=$(count 1 .cache.commits)
load "$one" --number_ios=1 --fsync=1 --end_fsync=1
assert has_reached 1 .cache.commits $((commits + 1))
for sync in --fdatasync=1 --sync=dsync; do
    commits=$(count 1 .cache.commits) flushes=$(count 1 .disk.flushes)
    load "$one" --number_ios=50 $sync
    assert_at_most $(($(count 1 .cache.commits) - commits)) 1 "commits"
    assert has_reached 1 .disk.flushes $((flushes + 49))
    assert_at_most $(($(count 1 .disk.flushes) - flushes)) 53 "flushes"
done

step "the kernel passes on all the requests of a deep queue"
mkdir "${mnt[1]}/many"
for image in {1..8}; do
    dd if=/dev/zero of="${mnt[1]}/many/$image" bs=1M count=1 conv=fsync status=none
done
unsent=".operations.read - .disk.reads"
before=$(count 1 "$unsent")
load "$(printf '%s:' "${mnt[1]}"/many/*)" --size=8M --rw=randread --ioengine=libaio --iodepth=256 \
    --time_based --runtime=100 --trigger-file=stop --trigger=true &
eventually 30 has_reached 1 .operations.read $(($(count 1 .operations.read) + 1000))
lab stall
eventually 10 has_reached 1 "$unsent" $((before + 150))
lab resume
touch stop
wait_all $!
rm -f stop

step "two nodes write one file without handovers"
within 120 direct_io writer "$one" 0 &
first=$!
within 120 direct_io writer "$two" 1 &
second=$!
eventually 60 settles writes_go_on 1 2

step "they go on through a restart of a daemon"
within 60 shoalctl restart "${mnt[1]}" >/dev/null
eventually 60 settles writes_go_on 1 2
touch stop
wait_all $first $second
rm stop
assert cmp "$one" "$two"

step "a backup on another node reads and stats a file that is being written, without handovers"
back_up() {
    local before=${EPOCHREALTIME%.*}
    writes_go_on 1
    assert test "$(stat --format %Y "$two")" -ge "$before"
    dd if="$two" of=/dev/null bs=1M iflag=direct status=none
    [[ ! $can_bypass ]] || cat "$two" >/dev/null
}
within 120 direct_io writer "$one" 0 &
eventually 60 settles back_up
touch stop
wait_all $!
rm stop
assert_equal "$(stat --format %y "$two")" "$(stat --format %y "$one")" "the other node's mtime"

step "no kind of reader sees old bytes after a direct write"
within 120 direct_io readers "$one" "$two"

step "a direct overwrite clears the set-ID bits"
chown nobody "$one"
chmod 6777 "$one"
setpriv --reuid nobody --regid nogroup --clear-groups \
    dd if=/dev/zero of="$one" bs=4k count=1 oflag=direct conv=notrunc status=none
assert_equal "$(stat --format %a "$two")" 777

step "a writer is told when its daemon dies before its writes are durable"
within 120 direct_io writer "$one" 0 2>writer.err &
writes_go_on 1
lab kill 1
assert_status 1 wait $!
assert grep --quiet "Input/output error" writer.err
eventually 60 cmp "$one" "$two"
